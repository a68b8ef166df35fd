//! How events reach subscribers, and how far a turn may run ahead of them.

mod callbacks;
mod events;
mod message;
mod subscriber;
mod subscribers;
mod window;

pub use callbacks::Callbacks;
pub(crate) use callbacks::{CallbackQueue, in_callback};
pub use events::Events;
pub use message::Delivery;
pub(crate) use message::Payload;
pub use subscriber::WhenSlow;
pub(crate) use subscribers::Subscribers;
pub use subscribers::Subscription;
pub(crate) use window::Backlog;
