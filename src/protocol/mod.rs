//! The normalized events, items and usage, which are the same whatever the transport.

mod event;
pub mod item;
mod thread_id;
mod usage;

pub use event::Event;
pub use item::Item;
pub use thread_id::ThreadId;
pub use usage::Usage;
