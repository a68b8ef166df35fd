//! One try at a task, from its set-up to its result. Most tasks have only one.
//!
//! Every run takes all the steps from the first. One that the journal has costs only a look-up, and
//! the worktree is opened by the first step that really runs.
//!
//! In these files, a [`crate::Error`] fails the task. Any other error means that the journal is
//! unusable, and ends the run.

mod branch;
mod checks;
mod turns;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::checkpoint::Checkpoint;
use super::fault::{self, Circumstances, SharedFault};
use super::git::{Source, Worktree};
use super::result::{TaskResult, TaskStatus};
use super::scheduler::{Permission, TaskEnd};
use super::shared::{Assignment, RunShared};
use super::task::Task;
use super::thread::{TaskThread, was_left_for_next_run};
use crate::journal::{Failure, ThreadRecord};
use crate::{Error, RetryPolicy, ThreadOptions};

pub(super) use turns::steps;

pub(super) struct Candidate<'a> {
    run: &'a RunShared,
    task: &'a Task,
    sources: &'a [Source],
    may_run: bool,
    /// It ends a set-up or a check.
    stop: CancellationToken,
    thread: TaskThread,
    /// Their working directory is in the worktree, if there is one.
    options: ThreadOptions,
    /// The task's, unless it has other candidates too.
    branch: Option<String>,
    worktree: Option<Worktree>,
    is_worktree_open: bool,
    /// A check may have left files in the worktree.
    has_litter: bool,

    /// What the journal had at the start.
    earlier: Option<ThreadRecord>,
    retries_failure: bool,
    checkpoint: Checkpoint,
    result: TaskResult,
    /// How the latest step failed in an earlier run.
    earlier_failure: Option<Failure>,
    /// How the latest step failed in this run.
    error: Option<Error>,
    needs_new_thread: bool,
}

impl<'a> Candidate<'a> {
    /// `name` is that of its thread.
    pub(super) async fn new(
        assignment: Assignment<'a>,
        name: &str,
        stop: CancellationToken,
    ) -> Result<Self> {
        let Assignment { run, index, .. } = assignment;
        let task = &run.tasks[index];
        let branch = if task.candidates == 1 {
            task.branch_name()
        } else {
            None
        };
        let worktree = run.worktree_for(index, name, branch.clone());
        let mut options = run.options.thread_options_for(task);
        if let Some(worktree) = &worktree {
            options = options.working_directory(&worktree.directory);
        }
        let thread = run.thread(name, options.clone());
        let earlier = thread.record().await?;
        Ok(Self {
            run,
            task,
            sources: assignment.sources,
            may_run: assignment.permission == Permission::Run,
            stop,
            thread,
            options,
            branch,
            worktree,
            is_worktree_open: false,
            has_litter: false,
            retries_failure: run.options.retry_failed
                || earlier.as_ref().is_some_and(was_left_for_next_run),
            checkpoint: earlier.as_ref().map(Checkpoint::of).unwrap_or_default(),
            earlier,
            result: TaskResult::pending(name),
            earlier_failure: None,
            error: None,
            needs_new_thread: false,
        })
    }

    pub(super) async fn run(mut self) -> Result<(TaskEnd, Checkpoint)> {
        let started = Instant::now();
        let stored_checkpoint = self.checkpoint.clone();
        self.unlock_after_crash();

        let worked = self.work().await;
        self.note_failure(worked)?;
        let closed = self.close_worktree().await;
        self.note_failure(closed)?;

        self.fill_in_result(started).await?;
        if self.result.status != TaskStatus::Pending {
            self.store_result().await?;
        }
        if self.checkpoint != stored_checkpoint || self.checkpoint.is_busy {
            self.checkpoint.is_busy = false;
            self.store_checkpoint().await?;
        }
        let end = TaskEnd {
            fault: self.shared_fault(),
            result: self.result,
        };
        Ok((end, self.checkpoint))
    }

    async fn work(&mut self) -> Result<()> {
        if self.retries_failure && self.may_run {
            self.earlier_failure = self.checkpoint.failure.take();
        }
        // Where a failure stands, the finished turns are still looked up, for their answer and warnings.
        self.may_run &= self.checkpoint.failure.is_none();

        self.take_steps().await?;
        if self.run.options.retry_failed && self.has_dead_thread() {
            self.start_over().await?;
        }
        if !self.retries_failure
            && let Some(failure) = &self.checkpoint.failure
        {
            self.result.set_failure(failure.clone());
        }
        Ok(())
    }

    async fn take_steps(&mut self) -> Result<()> {
        self.take_prompts().await?;
        if self.is_on_course() {
            self.take_rounds().await?;
        }
        Ok(())
    }

    fn is_on_course(&self) -> bool {
        self.result.status == TaskStatus::Completed
    }

    fn has_dead_thread(&self) -> bool {
        let Some(earlier) = &self.earlier else {
            return false;
        };
        let is_dead =
            |error| fault::is_dead_thread(error, self.earlier_failure.as_ref(), &earlier.turns);
        earlier.thread_id.is_some()
            && (self.needs_new_thread || self.error.as_ref().is_some_and(is_dead))
    }

    /// The new conversation finds the files as the old one left them.
    async fn start_over(&mut self) -> Result<()> {
        if !self.checkpoint.rounds.is_empty() {
            for round in &mut self.checkpoint.rounds {
                round.feedback = None;
            }
            self.checkpoint.count_rounds_anew();
            self.store_checkpoint().await?;
        }
        self.thread.start_over().await?;
        self.result = TaskResult::pending(&self.result.name);
        self.take_steps().await
    }

    /// Makes a result of the failure of a set-up, of Git or of the sandbox.
    fn note_failure(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else {
            return Ok(());
        };
        let error: Error = error.downcast()?;
        self.result.set_failure(Failure::from(&error));
        if self.result.status == TaskStatus::Failed {
            self.checkpoint.failure = Some(Failure::from(&error));
        }
        self.error = Some(error);
        Ok(())
    }

    /// From here on, `status` shows the task as running, even between its turns.
    async fn mark_busy(&mut self) -> Result<()> {
        self.result.is_from_this_run = true;
        self.checkpoint.is_busy = true;
        self.store_checkpoint().await
    }

    async fn store_checkpoint(&self) -> Result<()> {
        self.thread.store_checkpoint(&self.checkpoint).await
    }

    async fn fill_in_result(&mut self, started: Instant) -> Result<()> {
        let earlier_ms = self
            .earlier
            .as_ref()
            .and_then(|record| record.note["duration-ms"].as_u64());
        self.result.duration_ms = earlier_ms;
        if self.result.is_from_this_run {
            let elapsed_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
            self.result.duration_ms = Some(earlier_ms.unwrap_or(0).saturating_add(elapsed_ms));
        }
        self.result.set_change(&self.checkpoint);
        if self.task.is_checked() {
            self.result.set_check(&self.checkpoint);
        }
        self.thread.fill_in(&mut self.result).await
    }

    async fn store_result(&self) -> Result<()> {
        self.thread.store_result(&self.result).await?;
        // A turn that never got a slot has kept its earlier failure.
        let was_not_tried = self
            .error
            .as_ref()
            .is_some_and(|error| error.attempts() == 0);
        if self.was_left() && was_not_tried && self.checkpoint.failure.is_none() {
            self.thread.leave_for_next_run().await?;
        }
        Ok(())
    }

    fn was_left(&self) -> bool {
        self.earlier.as_ref().is_some_and(was_left_for_next_run)
    }

    fn directory(&self) -> PathBuf {
        self.options
            .working_directory
            .clone()
            .unwrap_or_else(|| ".".into())
    }

    fn shared_fault(&self) -> Option<SharedFault> {
        let retry = self.run.options.turn.retry.as_ref();
        let mut circumstances = Circumstances {
            has_own_settings: self.task.model.is_some() || self.task.has_overrides(),
            waited_out_outages: retry.is_some_and(RetryPolicy::waits_out_outages),
            earlier_message: None,
        };
        if self.was_left()
            && let Some(failure) = &self.earlier_failure
        {
            circumstances.earlier_message = Some(&failure.message);
        }
        fault::shared_fault(self.error.as_ref()?, &circumstances)
    }
}
