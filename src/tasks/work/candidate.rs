//! What the steps of one try at a task work with. Most tasks have only one try.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;

use tokio::sync::watch;

use super::job::{Job, Permission, Stop};
use super::situation::{Situation, WorktreeState};
use crate::journal::{self, Failure};
use crate::secrets::Secrets;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Change, git_error};
use crate::tasks::host::{Sandbox, Script, TaskFolder, known_secrets};
use crate::tasks::store::{Fact, Phase, Progress, Round, TaskRecord, TaskResult, TaskStore};
use crate::tasks::workspace::{Site, Worktree};
use crate::{Error, ThreadOptions};

pub(super) struct Candidate<'a> {
    pub(super) job: &'a Job,
    pub(super) stop: Stop,
    pub(super) store: TaskStore,
    pub(super) situation: Situation,
    pub(super) worktree: Option<Worktree>,
    /// The options of its thread. They have it work in the worktree, if there is one.
    pub(super) options: ThreadOptions,
    /// It gathers the last answer and the warnings as the steps go.
    pub(super) result: TaskResult,
    /// The round in progress.
    pub(super) round: Round,
    pub(super) notes: Notes,
    /// A shared server keeps the thread loaded for as long as this lives, so that a repair need not load it again.
    pub(super) task_ended: watch::Sender<()>,
    phase: Option<Phase>,
    task_folder: TaskFolder,
}

/// What one step notes for a later one. Unlike the [`Situation`], none of it decides the next step.
#[derive(Default)]
pub(super) struct Notes {
    /// The present conversation began in an earlier run, or on another worker.
    pub(super) resumes_conversation: bool,
    /// That conversation has had no sandbox at some time.
    pub(super) resumes_full_access: bool,
    pub(super) has_tried_sandbox: bool,
    /// A command of the round in progress has been killed from outside once.
    pub(super) has_killed_round: bool,
    /// How often this run has found the branch moved.
    pub(super) moves_of_branch: u32,
    /// How the latest turn of this run had failed in an earlier run.
    pub(super) earlier_failure: Option<Failure>,
    /// The step that has failed in this run has left this error.
    pub(super) error: Option<Error>,
    /// That step was a turn, whose failure the journal keeps by itself.
    pub(super) has_turn_failed: bool,
}

impl<'a> Candidate<'a> {
    /// `name` is that of its thread.
    pub(super) async fn open(
        job: &'a Job,
        name: &str,
        permission: Permission,
        stop: Stop,
    ) -> journal::Result<Self> {
        let (task, run) = (&job.task, &job.run.options);
        let mut store = match task.is_repair() {
            true => job.run.store.open_repair(name).await?,
            false => job.run.store.open(name).await?,
        };
        store.set_commands(job.commands.lock().clone());
        let record = store.record();

        let find = |site| Worktree::find(site, name, task);
        let worktree = job.site.as_ref().and_then(find);
        let options = run.thread_options_for(task);
        let situation = Situation {
            may_run: permission == Permission::Run,
            retries_failed: run.retry_failed,
            takes_up_failure: run.retry_failed || record.last_end.is_left_for_next_run,
            is_ephemeral: options.is_ephemeral(),
            token_budget: run
                .task_budget
                .map(|all| all / task.candidate_count() as u64),
            after: job.sources.iter().map(|it| it.branch.clone()).collect(),
            worktree: match &job.site {
                Some(_) => state_of(worktree.as_ref(), &record.progress),
                None => WorktreeState::NotUsed,
            },
            is_worktree_outdated: worktree.as_ref().is_some_and(Worktree::is_of_format_2),
            ..Situation::default()
        };
        let notes = Notes {
            resumes_conversation: record.thread_id.is_some(),
            resumes_full_access: record.has_had_full_access(),
            ..Notes::default()
        };
        let mut candidate = Self {
            job,
            stop,
            store,
            situation,
            worktree: None,
            options,
            result: TaskResult::pending(name),
            round: Round::default(),
            notes,
            task_ended: watch::Sender::new(()),
            phase: None,
            task_folder: task_folder_of(job),
        };
        if let Some(worktree) = worktree {
            candidate.move_into(worktree);
        }
        Ok(candidate)
    }

    /// Has its agent and its scripts work in that worktree from now on.
    pub(super) fn move_into(&mut self, worktree: Worktree) {
        self.options.working_directory = Some(worktree.directory.clone());
        self.options.copy_of_checkout = worktree.as_copy_of_checkout().map(Arc::new);
        self.worktree = Some(worktree);
    }

    /// Where its worktrees come from. It fails for a task that has none.
    pub(super) fn site(&self) -> crate::Result<&'a Site> {
        let site = self.job.site.as_ref();
        site.ok_or_else(|| git_error("the task has no repository"))
    }

    /// What it has committed. It fails for a task that has not got so far.
    pub(super) fn change(&self) -> crate::Result<Change> {
        let change = self.record().progress.change.clone();
        change.ok_or_else(|| git_error("the task has no commit"))
    }

    /// The task's branch, unless this is only one of its candidates.
    pub(super) fn branch_name(&self) -> Option<String> {
        let task = &self.job.task;
        task.branch_name().filter(|_| task.candidate_count() == 1)
    }

    pub(super) fn record(&self) -> &TaskRecord {
        self.store.record()
    }

    pub(super) async fn apply(&mut self, fact: Fact) -> StepResult {
        Ok(self.store.apply(fact).await?)
    }

    /// The worktree and what has been committed in it. It fails for a task that has not got so far.
    pub(super) fn worktree_and_change(&self) -> crate::Result<(Worktree, Change)> {
        let both = self
            .worktree
            .clone()
            .zip(self.record().progress.change.clone());
        both.ok_or_else(|| git_error("the task has no worktree"))
    }

    pub(super) async fn enter(&mut self, phase: Phase) -> StepResult {
        if self.phase.replace(phase) == Some(phase) {
            return Ok(());
        }
        self.apply(Fact::Entered(phase)).await
    }

    /// Waits until a set-up or a check may run, and enters its phase.
    pub(super) async fn begin_script(&mut self, phase: Phase) -> StepResult<SemaphorePermit<'a>> {
        if let Some(worktree) = &self.worktree {
            worktree.expect_changes();
        }
        let scripts = &self.job.run.scripts;
        if !scripts.has_free_slot() {
            self.enter(Phase::Waiting).await?;
        }
        let slot = scripts.wait_for_slot(&self.stop.scripts).await?;
        self.enter(phase).await?;
        Ok(slot)
    }

    pub(super) fn script<'b>(&'b self, text: &'b str, timeout: Duration) -> Script<'b> {
        Script {
            text,
            options: &self.options,
            task_folder: &self.task_folder,
            timeout,
            stop: &self.stop.scripts,
        }
    }

    pub(super) fn secrets(&self) -> crate::Result<Secrets> {
        known_secrets(&self.job.run.options.codex, &self.options)
    }

    /// The agent's sandbox as the options and the config files have it. It is `None` if they cannot
    /// be read, which the agent's turn then reports.
    pub(super) fn sandbox(&self) -> Option<Sandbox> {
        Sandbox::new(&self.job.run.options.codex, &self.options, None).ok()
    }

    /// Whether the agent has no sandbox, or has had none on this conversation.
    pub(super) fn has_had_full_access(&self) -> bool {
        self.record().has_had_full_access()
            || self
                .sandbox()
                .is_some_and(|it| it.permissions.is_full_access())
    }
}

fn state_of(worktree: Option<&Worktree>, progress: &Progress) -> WorktreeState {
    match worktree {
        None => WorktreeState::Absent,
        Some(worktree) if !worktree.is_whole() => WorktreeState::Broken,
        Some(_) if progress.has_edits && progress.failure.is_some() => WorktreeState::Kept,
        Some(_) => WorktreeState::Stale,
    }
}

fn task_folder_of(job: &Job) -> TaskFolder {
    // On a worker, each task is in a copy of its own.
    if job.worker.is_some() {
        return TaskFolder {
            directory: Default::default(),
            is_copied: true,
        };
    }
    TaskFolder {
        directory: job.run.options.directory_of(&job.task),
        is_copied: job.task.has_worktree(),
    }
}
