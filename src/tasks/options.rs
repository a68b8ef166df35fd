//! What holds for all tasks of a run.

#[cfg(feature = "cluster")]
mod cluster;
mod landing;

use std::path::PathBuf;

use super::host::known_secrets;
use super::list::ListReader;
use super::spec::Task;
use crate::secrets::Secrets;
use crate::{CodexOptions, ThreadOptions, TurnOptions};

#[cfg(feature = "cluster")]
pub use cluster::Cluster;
#[cfg(feature = "cluster")]
pub(super) use cluster::{LEASE_RANGE, SentOverrides};
pub use landing::Landing;

const DEFAULT_JOBS: usize = 8;

/// How a list of tasks is run.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunOptions {
    pub(crate) codex: CodexOptions,
    pub(crate) thread: ThreadOptions,
    pub(crate) turn: TurnOptions,
    pub(crate) state: Option<PathBuf>,
    pub(crate) jobs: Option<usize>,
    pub(crate) check_jobs: Option<usize>,
    pub(crate) base: Option<String>,
    pub(crate) task_budget: Option<u64>,
    pub(crate) retry_failed: bool,
    pub(crate) redo_changed: bool,
    pub(crate) is_fresh: bool,
    pub(crate) waits_for_reset: bool,
    pub(crate) limit: Option<usize>,
    pub(crate) selection: Vec<String>,
    pub(crate) title: Option<String>,
    /// The thread has a sandbox mode only because a worker needs one, and the user has named none.
    pub(crate) is_sandbox_a_default: bool,
    pub(crate) reader: ListReader,
    pub(crate) landing: Option<Landing>,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: Option<Cluster>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            codex: CodexOptions::new(),
            thread: ThreadOptions::new(),
            turn: TurnOptions::new(),
            state: None,
            jobs: None,
            check_jobs: None,
            base: None,
            task_budget: None,
            retry_failed: false,
            redo_changed: false,
            is_fresh: false,
            waits_for_reset: false,
            limit: None,
            selection: Vec::new(),
            title: None,
            is_sandbox_a_default: false,
            reader: ListReader::new(),
            landing: None,
            #[cfg(feature = "cluster")]
            cluster: None,
        }
    }
}

impl RunOptions {
    /// Eight tasks at once, with no state folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// The options of the run's client.
    pub fn codex(mut self, options: CodexOptions) -> Self {
        self.codex = options;
        self
    }

    /// The options of each task's thread, as far as the task does not replace them.
    pub fn thread(mut self, options: ThreadOptions) -> Self {
        self.thread = options;
        self
    }

    /// The options of each turn, as far as the task does not replace them.
    pub fn turn(mut self, options: TurnOptions) -> Self {
        self.turn = options;
        self
    }

    /// Keeps a [journal](crate::journal) in this folder, so that a later run of the same list
    /// repeats nothing. The worktrees are there too, unless it is inside their checkout or a
    /// sandbox may write in it.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state = Some(folder.into());
        self
    }

    /// How many tasks run at once. The default is 8, or on a cluster as many as its workers take.
    pub fn jobs(mut self, count: usize) -> Self {
        self.jobs = Some(count);
        self
    }

    /// How many checks and set-ups run at once. The default is the number of [`jobs`](Self::jobs).
    pub fn check_jobs(mut self, count: usize) -> Self {
        self.check_jobs = Some(count);
        self
    }

    /// Where worktrees start. The default is `HEAD`. It is resolved once, and a state folder keeps
    /// the commit.
    pub fn base(mut self, reference: impl Into<String>) -> Self {
        self.base = Some(reference.into());
        self
    }

    /// How many tokens each task may use, over all its turns and all runs. Its candidates get equal
    /// shares. It needs an app-server [`Transport`](crate::Transport).
    pub fn task_budget(mut self, tokens: u64) -> Self {
        self.task_budget = Some(tokens);
        self
    }

    /// Takes up tasks that failed in an earlier run, instead of reporting them again.
    pub fn retry_failed(mut self, retries: bool) -> Self {
        self.retry_failed = retries;
        self
    }

    /// [Redoes](crate::tasks::Controller::redo) each task whose prompts, images or output schema have changed since
    /// it ran, instead of refusing the list. A cancelled task stays cancelled.
    pub fn redo_changed(mut self, redoes: bool) -> Self {
        self.redo_changed = redoes;
        self
    }

    /// Forgets all earlier runs on the [state](Self::state) folder and removes their branches, so that every task
    /// starts anew from the present base. Work that is not merged is kept below `refs/codex-supervisor/replaced`.
    pub fn fresh(mut self, is_fresh: bool) -> Self {
        self.is_fresh = is_fresh;
        self
    }

    /// Has a task that meets a usage limit sleep until that resets, and then go on. Otherwise the run
    /// [halts](crate::tasks::Runner::halt_cause). It needs a [state](Self::state) folder.
    pub fn wait_for_reset(mut self, waits: bool) -> Self {
        self.waits_for_reset = waits;
        self
    }

    /// Makes the run a pilot that works on at most this many tasks, and leaves the others pending. A task that has
    /// ended in an earlier run, or is not needed, does not count.
    pub fn limit(mut self, tasks: usize) -> Self {
        self.limit = Some(tasks);
        self
    }

    /// Makes the run a pilot that works only on the tasks with such a name, and on those that they come after. It
    /// is a name or else a glob, and may be given more than once.
    pub fn select(mut self, pattern: impl Into<String>) -> Self {
        self.selection.push(pattern.into());
        self
    }

    /// What the heading of the run's [page](crate::tasks::StateReader::write_report) calls it.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = Some(title.into());
        self
    }

    /// Puts the completed tasks on one branch. It needs a [state](Self::state) folder, and can be added to a
    /// run that has finished.
    pub fn land(mut self, landing: Landing) -> Self {
        self.landing = Some(landing);
        self
    }

    /// The templates and defaults for tasks that are [added](crate::tasks::Controller::add) to the run.
    pub fn list_reader(mut self, reader: ListReader) -> Self {
        self.reader = reader;
        self
    }

    /// Has [workers](crate::tasks::Worker) on other machines do the work. It needs a [state](Self::state)
    /// folder, and no CLI unless it is to [land](Self::land). The [client](crate::tasks::Runner::codex) then has the spend, but no deliveries.
    #[cfg(feature = "cluster")]
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }

    pub(crate) fn has_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.cluster.is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }

    /// Whether the task runs on a copy of its repository, and not in the user's own files.
    pub(crate) fn needs_repository(&self, task: &Task) -> bool {
        task.has_worktree() || self.has_cluster()
    }

    pub(crate) fn job_count(&self) -> usize {
        self.jobs.unwrap_or(DEFAULT_JOBS)
    }

    /// The options of the client on this machine.
    pub(crate) fn own_client(&self) -> CodexOptions {
        if self.has_cluster() && self.landing.is_none() {
            // It only supervises Git, so any program can stand for the CLI.
            return self.codex.clone().codex_path("/bin/sh");
        }
        self.codex.clone()
    }

    /// The task's own thread options or else the run's, before its keys are applied.
    pub(crate) fn thread_of<'a>(&'a self, task: &'a Task) -> &'a ThreadOptions {
        task.thread.as_deref().unwrap_or(&self.thread)
    }

    /// The working directory is that in the user's checkout, also for a task with a worktree.
    pub(crate) fn thread_options_for(&self, task: &Task) -> ThreadOptions {
        let mut options = self.thread_of(task).clone();
        if let Some(model) = &task.keys.model {
            options = options.model(model);
        }
        if let Some(directory) = &task.keys.working_directory {
            options = options.working_directory(directory);
        }
        if let Some(mode) = task.own_sandbox_mode() {
            options = options.sandbox_mode(mode);
        }
        options.overrides.env.extend_from_slice(&task.overrides.env);
        options
            .overrides
            .config
            .extend_from_slice(&task.overrides.config);
        options
    }

    /// The secrets that all of its tasks know of. It blocks.
    pub(crate) fn secrets(&self) -> crate::Result<Secrets> {
        known_secrets(&self.codex, &self.thread)
    }

    pub(crate) fn directory_of(&self, task: &Task) -> PathBuf {
        let directory = task
            .keys
            .working_directory
            .as_ref()
            .or(self.thread_of(task).working_directory.as_ref());
        directory.cloned().unwrap_or_else(|| ".".into())
    }
}
