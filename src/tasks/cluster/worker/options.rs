//! What a worker has, and what it lets a task ask for.

use std::path::PathBuf;

use crate::tasks::cluster::brief::Terms;
use crate::{CodexOptions, SandboxMode};

const DEFAULT_JOBS: usize = 8;

/// These config keys change what the model is asked, and nothing of what an agent can reach.
const HARMLESS_KEYS: [&str; 11] = [
    "developer_instructions",
    "hide_agent_reasoning",
    "model",
    "model_auto_compact_token_limit",
    "model_context_window",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "personality",
    "project_doc_max_bytes",
    "service_tier",
];

/// How a [`Worker`](super::Worker) runs tasks, and which it refuses.
///
/// Each of the `allow_` settings lets whoever can reach the queue run any program as the worker's user.
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerOptions {
    pub(super) codex: CodexOptions,
    pub(super) name: Option<String>,
    pub(super) state: Option<PathBuf>,
    pub(super) jobs: usize,
    pub(super) check_jobs: Option<usize>,
    sandbox_mode: SandboxMode,
    allows_setup: bool,
    allows_env: bool,
    allows_config: bool,
    allows_extra_args: bool,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            codex: CodexOptions::new(),
            name: None,
            state: None,
            jobs: DEFAULT_JOBS,
            check_jobs: None,
            sandbox_mode: SandboxMode::WorkspaceWrite,
            allows_setup: false,
            allows_env: false,
            allows_config: false,
            allows_extra_args: false,
        }
    }
}

impl WorkerOptions {
    /// Eight tasks at once, none of which may leave its sandbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// The worker's own CLI, provider and credentials. The transport is each run's.
    pub fn codex(mut self, options: CodexOptions) -> Self {
        self.codex = options;
        self
    }

    /// What results call it. The default is `PID@HOST`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The folder for its clone and its worktrees. The default is under `~/.local/state`.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state = Some(folder.into());
        self
    }

    /// How many tasks run at once. The default is 8.
    pub fn jobs(mut self, count: usize) -> Self {
        self.jobs = count;
        self
    }

    /// How many checks and set-ups run at once. The default is the number of [`jobs`](Self::jobs).
    pub fn check_jobs(mut self, count: usize) -> Self {
        self.check_jobs = Some(count);
        self
    }

    /// The widest that a task may ask for. The default is [`SandboxMode::WorkspaceWrite`].
    pub fn sandbox_mode(mut self, mode: SandboxMode) -> Self {
        self.sandbox_mode = mode;
        self
    }

    /// Takes tasks with a [set-up](crate::tasks::Task::setup), which has no sandbox.
    pub fn allow_setup(mut self, allows: bool) -> Self {
        self.allows_setup = allows;
        self
    }

    /// Takes tasks that set variables for the CLI, or that ask for the worker's own.
    pub fn allow_env(mut self, allows: bool) -> Self {
        self.allows_env = allows;
        self
    }

    /// Takes tasks with any config entries, or with another profile or provider. Entries that only
    /// concern the model need no leave.
    pub fn allow_config(mut self, allows: bool) -> Self {
        self.allows_config = allows;
        self
    }

    /// Takes tasks with extra arguments for the CLI.
    pub fn allow_extra_args(mut self, allows: bool) -> Self {
        self.allows_extra_args = allows;
        self
    }

    /// What the task asks for that it may not have, with the option that would allow it.
    pub(super) fn objection_to(&self, terms: &Terms) -> Option<String> {
        if width_of(terms.sandbox.0) > width_of(self.sandbox_mode) {
            let (asked, own) = (terms.sandbox.0, self.sandbox_mode);
            return Some(format!(
                "it asks for the sandbox {asked}, and the worker's widest sandbox is {own}"
            ));
        }
        let (asked, flag) = self.missing_leave_for(terms)?;
        Some(format!(
            "it has {asked}, which could widen the sandbox, and the worker has no {flag}"
        ))
    }

    fn missing_leave_for(&self, terms: &Terms) -> Option<(String, &'static str)> {
        if !self.allows_setup && terms.keys.setup.is_some() {
            return Some(("a setup".to_owned(), "WorkerOptions::allow_setup"));
        }
        if !self.allows_env
            && let Some((name, _)) = terms.overrides.env.first()
        {
            return Some((format!("the env {name:?}"), "WorkerOptions::allow_env"));
        }
        let own_names = &self.codex.overrides.pass_env;
        if !self.allows_env
            && let Some(name) = terms
                .overrides
                .pass_env
                .iter()
                .find(|it| !own_names.contains(it))
        {
            return Some((format!("pass_env {name:?}"), "WorkerOptions::allow_env"));
        }
        if !self.allows_extra_args && !terms.overrides.extra_args.is_empty() {
            return Some((
                "extra arguments".to_owned(),
                "WorkerOptions::allow_extra_args",
            ));
        }
        if !self.allows_config
            && let Some(key) = first_risky_key(&terms.overrides.config)
        {
            return Some((format!("the config {key:?}"), "WorkerOptions::allow_config"));
        }
        if !self.allows_config && (terms.profile.is_some() || terms.oss || terms.ignore_user_config)
        {
            return Some((
                "a profile, oss or ignore_user_config".to_owned(),
                "WorkerOptions::allow_config",
            ));
        }
        None
    }
}

fn first_risky_key(entries: &[String]) -> Option<&str> {
    let mut keys = entries.iter().filter_map(|entry| entry.split('=').next());
    keys.find(|key| !HARMLESS_KEYS.contains(&key.trim()))
}

fn width_of(mode: SandboxMode) -> u8 {
    match mode {
        SandboxMode::ReadOnly => 0,
        SandboxMode::WorkspaceWrite => 1,
        SandboxMode::DangerFullAccess => 2,
    }
}
