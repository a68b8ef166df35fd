//! What a task is: its keys, the graph of a list, and the names of branches.

mod branch_name;
mod graph;
mod strict_mode;
mod task;

pub(super) use graph::Graph;
pub(super) use strict_mode::schema_warnings;
pub use task::Task;
pub(super) use task::{CheckedSchemas, check_directory, thread_names};
