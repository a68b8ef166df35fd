//! One task, from its record to its result.
//!
//! [`next_step`] decides what a task does next, and [`perform`] is the loop that does it.

mod branch_tip;
mod candidate;
mod commit_message;
mod condition;
mod fault;
mod gates;
mod inert;
mod job;
mod next_step;
mod perform;
mod prompts;
mod race;
mod repair;
mod sandbox;
mod situation;
mod steps;
mod trial;

#[cfg(feature = "cluster")]
pub(super) use branch_tip::advance_branch;
pub(super) use commit_message::for_landing as message_for_landing;
#[cfg(feature = "forge")]
pub(super) use commit_message::{subject_of, wrapped};
pub(super) use fault::SharedFault;
#[cfg(feature = "cluster")]
pub(super) use fault::signature_of;
pub(super) use gates::ci_files::is_ci_file;
pub(super) use gates::guards::guarded_scripts;
pub(super) use gates::install_inputs::is_install_input;
pub(super) use gates::test_files::is_test;
#[cfg(feature = "forge")]
pub(super) use inert::{inert, without_controls, without_mentions};
#[cfg(feature = "cluster")]
pub(super) use job::OnWorker;
pub(super) use job::{Job, Permission, RunShared, STEP_TARGET, Stop, TaskEnd};
pub(super) use prompts::prompt_for;
pub(super) use race::run_here;
pub(super) use trial::check_commit;
