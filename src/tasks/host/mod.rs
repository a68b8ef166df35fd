//! The programs that the host runs by itself, and their sandbox.

mod client;
mod excerpt;
mod failure_signs;
mod probe;
mod programs;
mod script_end;
mod scripts;
mod without_run;

pub(super) use client::{
    Captured, Client, InstructionSources, Permissions, PreparedTurn, Sandbox, Sessions,
    command_without_terminal, is_about_connection, known_secrets, remove_git_places, retry_after,
    writable_folders,
};
#[cfg(feature = "cluster")]
pub(super) use client::{config_entries, raise_usage_of_group};
pub(super) use failure_signs::summary_of;
pub(super) use programs::{Program, Programs, stopped};
pub(super) use script_end::{ScriptEnd, is_no_command, shows_want_of_network};
pub(super) use scripts::{Script, Scripts, TaskFolder};
pub(super) use without_run::with_programs;
