//! One task, from its record to its result.

mod candidate;
mod fault;
mod race;
mod shared;

#[cfg(feature = "cluster")]
pub(super) use candidate::STEP_TARGET;
pub(super) use candidate::steps;
pub(super) use fault::{SharedFault, signature_of};
pub(super) use race::run_here;
#[cfg(feature = "cluster")]
pub(super) use shared::OnWorker;
pub(super) use shared::{Job, Permission, RunShared, Stop, TaskEnd};
