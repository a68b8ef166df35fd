//! One task, from its record to its result.
//!
//! [`next_step`] decides what a task does next, and [`perform`] is the loop that does it.

mod branch_tip;
mod candidate;
mod fault;
mod gates;
mod job;
mod next_step;
mod perform;
mod prompts;
mod race;
mod sandbox;
mod situation;
mod steps;

#[cfg(feature = "cluster")]
pub(super) use branch_tip::advance_branch;
pub(super) use fault::{SharedFault, signature_of};
pub(super) use job::{Job, Permission, RunShared, Stop, TaskEnd};
#[cfg(feature = "cluster")]
pub(super) use job::{OnWorker, STEP_TARGET};
pub(super) use prompts::prompt_for;
pub(super) use race::run_here;
