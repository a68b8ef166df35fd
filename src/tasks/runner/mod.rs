//! Many tasks: starts what the scheduler picks, takes commands, and hands out results and events.
//!
//! A [`Runner`] is only a handle. The run itself is on a thread of its own, in [`driver`].

mod commands;
mod driver;
mod errands;
mod executor;
mod handle;
mod landing;
mod pilot;
mod reset_time;
mod run;
mod run_handle;
mod scheduler;
mod usage_limit;

pub use handle::{Interrupt, RunEvents, Runner};
pub use run_handle::RunHandle;
pub use scheduler::RunOutcome;
