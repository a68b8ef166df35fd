//! A conversation: one turn at a time, with its id, usage, retries and subscribers.

mod actor;
mod attempts;
mod conversation;
mod fleet;
mod handle;
mod history;
mod job;
mod registry;

pub(crate) use conversation::Conversations;
pub(crate) use fleet::Fleet;
pub use handle::Thread;
