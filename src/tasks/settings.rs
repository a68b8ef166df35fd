//! What holds for all tasks of a run, and what the journal keeps of that for each.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::list::Task;
use crate::journal::ThreadRecord;
use crate::transport::PreparedTurn;
use crate::{CodexOptions, ThreadOptions, TurnOptions};

#[derive(Debug)]
pub struct RunOptions {
    pub codex: CodexOptions,
    pub thread: ThreadOptions,
    pub turn: TurnOptions,
    /// The journal's folder.
    pub state: Option<PathBuf>,
    pub jobs: usize,
    /// How many tokens each task may use, over all its turns and all runs.
    pub task_budget: Option<u64>,
    pub retry_failed: bool,
}

impl RunOptions {
    /// Fails if no task could run with these settings, or one of the list could not.
    pub fn check(&self, tasks: &[Task]) -> Result<()> {
        let mut turn = self.turn.clone();
        turn.token_limit = self.task_budget;
        PreparedTurn::new(&self.codex, &self.thread, &turn)?;
        if self.thread.is_ephemeral()
            && let Some(task) = tasks.iter().find(|task| task.inputs.len() > 1)
        {
            bail!(
                "line {}: the task {:?} has several prompts, but with --ephemeral a conversation \
                 cannot be resumed",
                task.line,
                task.name
            );
        }
        Ok(())
    }

    /// A task's own model and working directory replace the run's.
    pub(super) fn thread_options_for(&self, task: &Task) -> ThreadOptions {
        let mut options = self.thread.clone();
        if let Some(model) = &task.model {
            options = options.model(model);
        }
        if let Some(directory) = &task.working_directory {
            options = options.working_directory(directory);
        }
        options
    }
}

/// Where and how a task runs, as the journal keeps it. Paths are text, as JSON has no other form.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TaskSettings {
    /// The task's own working directory, as it was written.
    own_directory: Option<String>,
    /// The working directory in effect, with links resolved.
    pub(super) directory: String,
    model: Option<String>,
    sandbox: Option<String>,
}

impl TaskSettings {
    pub(super) fn of(task: &Task, settings: &RunOptions) -> Self {
        let options = settings.thread_options_for(task);
        let directory = options.working_directory.unwrap_or_else(|| ".".into());
        let directory = directory.canonicalize().unwrap_or(directory);
        Self {
            own_directory: task.working_directory.as_deref().map(without_dots),
            directory: directory.to_string_lossy().into_owned(),
            model: options.model,
            sandbox: options.sandbox_mode.map(|mode| mode.to_string()),
        }
    }

    /// `None` if the task has not begun a thread, or if an older release ran it and kept none.
    pub(super) fn recorded(record: &ThreadRecord) -> Option<Self> {
        record.thread_id.as_ref()?;
        Self::deserialize(&record.settings).ok()
    }

    /// The same folder under another name is no change, and neither is a project that has moved.
    pub(super) fn is_another_task(&self, earlier: &Self) -> bool {
        self.own_directory != earlier.own_directory && self.directory != earlier.directory
    }

    /// The names of the settings that differ, each with its earlier value.
    pub(super) fn differences(&self, earlier: &Self) -> Vec<(&'static str, String)> {
        let or_default =
            |value: &Option<String>| value.clone().unwrap_or_else(|| "the default".into());
        let mut differences = Vec::new();
        if self.directory != earlier.directory {
            differences.push(("working directory", earlier.directory.clone()));
        }
        if self.model != earlier.model {
            differences.push(("model", or_default(&earlier.model)));
        }
        if self.sandbox != earlier.sandbox {
            differences.push(("sandbox", or_default(&earlier.sandbox)));
        }
        differences
    }
}

/// Gives `./a/` and `a` the same text.
fn without_dots(path: &Path) -> String {
    let path: PathBuf = path
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    path.to_string_lossy().into_owned()
}
