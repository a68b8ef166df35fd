//! A thread: one turn at a time, with its id, usage, retries and subscribers.

mod actor;
mod client;
mod handle;
mod runner;
mod shared;

pub(crate) use client::ClientShared;
pub use handle::Thread;
pub(crate) use shared::ThreadRegistry;
