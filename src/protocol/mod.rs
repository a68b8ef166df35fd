//! What the CLI prints, and how its bytes become events. No I/O.

mod decode;
mod event;
pub mod item;
mod stream;
#[cfg(test)]
mod tests;
mod thread_id;
mod usage;

pub use event::Event;
pub use item::Item;
pub(crate) use stream::{BadLine, Decoder};
pub use thread_id::ThreadId;
pub use usage::Usage;
