//! What a task is: its keys, the graph of a list, and the names of branches.

mod answers;
mod branch_name;
mod globs;
mod graph;
mod keys;
mod selection;
mod shown;
mod strict_mode;
mod task;
mod validation;
mod values;

pub(super) use answers::Answers;
pub(super) use branch_name::make_valid as valid_branch_name;
pub(super) use globs::{Globs, join_within};
pub(super) use graph::Graph;
pub(super) use keys::{CELLS, Cell, Keys, RowKeys};
pub(super) use selection::select;
pub(super) use strict_mode::schema_warnings;
pub use task::Task;
pub(super) use task::{Role, thread_names};
pub(super) use validation::{CheckedSchemas, MAX_CANDIDATES, check_directory};
#[cfg(feature = "cluster")]
pub(super) use values::SandboxName;
pub(super) use values::{Timeout, in_kebab_case};
