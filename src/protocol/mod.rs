//! The normalized events, items and usage, which are the same whatever the transport.

mod event;
mod ids;
pub mod item;
mod usage;

pub use event::Event;
pub use ids::{HistoryId, ThreadId};
pub use item::Item;
pub use usage::Usage;
