//! Runs tasks on other machines, by way of Temporal and a Git remote.
//!
//! The run keeps the journal, the order of tasks and the budget. For a task that has work to do, its
//! [dispatcher] pushes a [parcel] and starts a [workflow] with one activity. A [worker] loads the
//! parcel into a journal of its own, runs the task as a local run would, and pushes a new parcel
//! after each turn. One counts only once Temporal has accepted a heartbeat or a result that names it,
//! which it does for one worker at a time.

mod brief;
mod dispatcher;
mod messages;
mod parcel;
mod progress;
mod redaction;
mod tags;
mod temporal;
mod thread_files;
mod worker;
mod workflow;

pub(super) use dispatcher::{Dispatcher, dispatch};
pub use worker::{Worker, WorkerOptions};
