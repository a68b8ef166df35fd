//! What the journal keeps of a task, and what its status is.

mod commands;
mod progress;
mod reader;
mod result;
mod settings;
mod thread;
mod timeline;

pub(super) use commands::{Commands, NAME_THE_VARIABLE, TaskCommand};
pub(super) use progress::{Assignment, Progress, Round, RunRecord, TakenCommands};
pub use reader::StateReader;
pub use result::{CheckResult, TaskResult, TaskStatus};
pub(super) use settings::TaskSettings;
pub(super) use thread::{Prompt, TaskThread, was_left_for_next_run};
pub use timeline::{Activity, Phase};
pub(super) use timeline::{Span, now_ms};
