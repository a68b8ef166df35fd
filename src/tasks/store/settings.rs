//! What the journal keeps of where and how each task runs.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::SandboxMode;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;

/// Where and how a task runs, as the journal keeps it. Paths are text, as JSON has no other form.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct TaskSettings {
    /// The task's own working directory, as it was written.
    own_directory: Option<String>,
    /// The working directory in effect, with links resolved.
    pub(crate) directory: String,
    /// The task's own base, as it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) base: Option<String>,
    model: Option<String>,
    sandbox: Option<String>,
    /// Its conversation has had no sandbox at some time, by a flag or by the config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_had_full_access: bool,
}

impl TaskSettings {
    pub(crate) fn of(task: &Task, run: &RunOptions) -> Self {
        let options = run.thread_options_for(task);
        let directory = run.directory_of(task);
        let directory = directory.canonicalize().unwrap_or(directory);
        Self {
            own_directory: task.keys.working_directory.as_deref().map(without_dots),
            directory: directory.to_string_lossy().into_owned(),
            base: task.keys.base.clone(),
            model: options.model,
            sandbox: options.sandbox_mode.map(|mode| mode.to_string()),
            has_had_full_access: false,
        }
    }

    pub(crate) fn shows_full_access(&self) -> bool {
        let mode = self.sandbox.as_deref().and_then(SandboxMode::named);
        self.has_had_full_access || mode == Some(SandboxMode::DangerFullAccess)
    }

    /// The same folder under another name is no change, and neither is a project that has moved.
    pub(crate) fn is_another_task(&self, earlier: &Self) -> bool {
        self.own_directory != earlier.own_directory && self.directory != earlier.directory
    }

    /// The names of the settings that differ, each with its earlier value.
    pub(crate) fn differences(&self, earlier: &Self) -> Vec<(&'static str, String)> {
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
