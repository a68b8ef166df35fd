//! Lists of tasks, as the `codex-supervisor` binary runs them. This is not yet a stable API.

// The docs of these items say when they fail, though not under the heading that a public API needs.
#![allow(clippy::missing_errors_doc)]

mod changes;
mod fault;
mod list;
mod result;
mod runner;
mod scheduler;
mod settings;
mod strict_mode;
mod task;

pub use changes::{EarlierRuns, check_before_migration, compare_with_earlier_runs};
pub use list::{Format, Task, check_directory, parse_list, read_list};
pub use result::{TaskResult, TaskStatus};
pub use runner::{Interrupt, Run, Runner};
pub use scheduler::{RunOutcome, StatusCounts};
pub use settings::RunOptions;
pub use strict_mode::schema_warnings;
