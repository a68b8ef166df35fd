//! A thread: one turn at a time, with its id, usage, retries and subscribers.

mod actor;
mod client;
mod failures;
mod group;
mod handle;
mod runner;
mod shared;

pub(crate) use client::ClientShared;
pub use group::Group;
pub use handle::Thread;
pub(crate) use shared::ThreadRegistry;
