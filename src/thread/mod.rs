//! A conversation: one turn at a time, with its id, usage, retries and subscribers.

mod accepted;
mod actor;
mod client;
mod handle;
mod history;
mod registry;
mod runner;
mod shared;

pub(crate) use client::ClientShared;
pub use handle::Thread;
pub(crate) use shared::ThreadRegistry;
