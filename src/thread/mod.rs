//! A thread: one turn at a time, with its id, usage, retries and subscribers.

mod accepted_turn;
mod actor;
mod client;
mod failures;
mod group;
mod handle;
pub(crate) mod mailbox;
mod new_turn;
mod runner;
mod session;
mod shared;

pub(crate) use client::ClientShared;
pub use group::Group;
pub use handle::Thread;
pub(crate) use shared::ThreadRegistry;
#[cfg(feature = "journal")]
pub(crate) use {new_turn::NewTurn, session::Session};
