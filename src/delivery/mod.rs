//! How events reach subscribers, and how far a turn may run ahead of them.

mod callbacks;
mod events;
mod flow;
mod json;
mod message;
#[cfg(feature = "journal")]
mod recording;
mod subscribers;

pub use callbacks::Callbacks;
pub(crate) use callbacks::{CallbackQueue, in_callback};
pub use events::Events;
pub use flow::WhenSlow;
pub(crate) use flow::{Backlog, Identity};
pub use message::Delivery;
pub(crate) use message::Payload;
#[cfg(feature = "journal")]
pub(crate) use recording::{Recorder, Recording, Unwritten};
pub(crate) use subscribers::Subscribers;
pub use subscribers::Subscription;
