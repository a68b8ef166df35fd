//! Views of a run: a task's log, and one page on all tasks.

mod chart;
mod failures;
mod follow;
mod page;
mod row;

pub use follow::LogEntry;
