//! One try at a task, from its set-up to its result. Most tasks have only one.
//!
//! Every run takes all the steps from the first. One that the journal has costs only a look-up, and
//! the worktree is opened by the first step that really runs.
//!
//! In these files, a [`crate::Error`] fails the task. Any other error means that the journal is
//! unusable, and ends the run.

mod branch;
mod checks;
mod commands;
mod sandbox;
mod turns;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::SemaphorePermit;

use super::fault::{Circumstances, SharedFault, is_dead_thread, is_unmovable, shared_fault};
use super::shared::{Job, Permission, RunShared, Stop, TaskEnd};
use crate::edits::RefusedEdits;
use crate::journal::{Failure, ThreadRecord};
use crate::secrets::Secrets;
use crate::tasks::host::TaskFolder;
use crate::tasks::spec::Task;
use crate::tasks::store::{
    Phase, Progress, Prompt, TaskResult, TaskStatus, TaskThread, was_left_for_next_run,
};
use crate::tasks::workspace::Worktree;
use crate::transport::known_secrets;
use crate::{Error, FailureReason, RetryPolicy, ThreadOptions};

pub(crate) use turns::steps;

/// The logs on set-ups and checks have this target, so that they can be filtered out.
pub(crate) const STEP_TARGET: &str = "codex_supervisor::tasks::step";

pub(crate) struct Candidate<'a> {
    run: &'a RunShared,
    task: &'a Task,
    job: &'a Job,
    may_run: bool,
    stop: Stop,
    thread: TaskThread,
    /// Their working directory is in the worktree, if there is one.
    options: ThreadOptions,
    task_folder: TaskFolder,
    has_tried_sandbox: bool,
    /// The task's, unless it has other candidates too.
    branch: Option<String>,
    worktree: Option<Worktree>,
    is_worktree_open: bool,
    /// A check may have left files in the worktree.
    has_litter: bool,
    /// The turns for the prompts that have been sent to the task, as far as it knows of them.
    messages: Vec<Prompt>,
    /// `None` until a step really runs.
    phase: Option<Phase>,

    /// What the journal had at the start.
    earlier: Option<ThreadRecord>,
    retries_failure: bool,
    progress: Progress,
    result: TaskResult,
    /// How the latest step failed in an earlier run.
    earlier_failure: Option<Failure>,
    /// How the latest step failed in this run.
    error: Option<Error>,
    needs_new_thread: bool,
    /// For each completed turn, which of its edits were refused.
    refused_edits: Vec<Option<RefusedEdits>>,
    /// One has really run to its end, and was not just looked up.
    has_completed_turn: bool,
}

impl<'a> Candidate<'a> {
    /// `name` is that of its thread.
    pub(crate) async fn new(
        job: &'a Job,
        name: &str,
        permission: Permission,
        stop: Stop,
    ) -> Result<Self> {
        let run = &*job.run;
        let task = &*job.task;
        let branch = if task.candidate_count() == 1 {
            task.branch_name()
        } else {
            None
        };
        let worktree = job
            .site
            .as_ref()
            .map(|site| site.worktree_for(name, branch.clone()));
        let mut options = run.options.thread_options_for(task);
        if let Some(worktree) = &worktree {
            options = options.working_directory(&worktree.directory);
            options.copy_of_checkout = worktree.as_copy_of_checkout().map(Arc::new);
        }
        let mut thread = run.thread(name, options.clone());
        let earlier = thread.record().await?;
        if let Some(narrowed) = sandbox::take_back_full_access(job, earlier.as_ref(), &options) {
            thread = run.thread(name, narrowed);
        }
        Ok(Self {
            run,
            task,
            job,
            may_run: permission == Permission::Run,
            stop,
            thread,
            options,
            task_folder: sandbox::task_folder_of(job),
            has_tried_sandbox: false,
            branch,
            worktree,
            is_worktree_open: false,
            has_litter: false,
            messages: Vec::new(),
            phase: None,
            retries_failure: run.options.retry_failed
                || earlier.as_ref().is_some_and(was_left_for_next_run),
            progress: earlier.as_ref().map(Progress::of).unwrap_or_default(),
            earlier,
            result: TaskResult::pending(name),
            earlier_failure: None,
            error: None,
            needs_new_thread: false,
            refused_edits: Vec::new(),
            has_completed_turn: false,
        })
    }

    pub(crate) async fn run(mut self) -> Result<(TaskEnd, Progress)> {
        let started = Instant::now();
        let stored_progress = self.progress.clone();
        self.unlock_after_crash();

        let worked = self.work().await;
        self.note_failure(worked)?;
        let closed = self.close_worktree().await;
        self.note_failure(closed)?;
        if self.phase.is_some() {
            self.progress.timeline.mark(None);
            self.run.activities.lock().remove(&self.result.name);
        }

        self.fill_in_result(started).await?;
        if self.result.status != TaskStatus::Pending {
            self.store_result().await?;
        }
        if self.progress != stored_progress || self.progress.is_busy {
            self.progress.is_busy = false;
            self.store_progress().await?;
        }
        let end = TaskEnd {
            fault: self.shared_fault(),
            result: self.result,
            taken_commands: self.progress.taken_commands,
        };
        Ok((end, self.progress))
    }

    async fn work(&mut self) -> Result<()> {
        if self.is_to_be_redone() {
            if !self.may_run {
                return Ok(());
            }
            self.begin_redo().await?;
        }
        self.take_messages()?;
        if self.retries_failure && self.may_run {
            self.earlier_failure = self.progress.failure.take();
        }
        // Its turns have completed and done nothing, so only a new conversation would do the work.
        let earlier_reason = self.earlier_failure.as_ref().and_then(|it| it.reason);
        if earlier_reason == Some(FailureReason::EditsRefused) {
            self.progress.turns_before_redo = self.leave_conversation().await?;
            self.store_progress().await?;
        }
        // Where a failure stands, the finished turns are still looked up, for their answer and warnings.
        self.may_run &= self.progress.failure.is_none();

        self.take_steps().await?;
        if (self.run.options.retry_failed && self.has_dead_thread()) || self.has_unmovable_thread()
        {
            self.start_over().await?;
        }
        match &self.progress.failure {
            Some(_) if self.retries_failure => self.result.clear_ending(),
            Some(failure) => self.result.set_failure(failure.clone()),
            None => {}
        }
        Ok(())
    }

    async fn take_steps(&mut self) -> Result<()> {
        loop {
            self.take_prompts().await?;
            if self.is_on_course() {
                self.check_for_refused_edits().await?;
                self.take_rounds().await?;
            }
            if !self.has_new_messages() {
                return Ok(());
            }
            self.take_messages()?;
        }
    }

    fn is_on_course(&self) -> bool {
        self.result.status == TaskStatus::Completed
    }

    fn has_dead_thread(&self) -> bool {
        let Some(earlier) = &self.earlier else {
            return false;
        };
        let is_dead = |error| is_dead_thread(error, self.earlier_failure.as_ref(), &earlier.turns);
        earlier.thread_id.is_some()
            && (self.needs_new_thread || self.error.as_ref().is_some_and(is_dead))
    }

    /// Whether a worker could not resume a conversation that began elsewhere.
    fn has_unmovable_thread(&self) -> bool {
        let has_moved = self.job.worker.is_some()
            && self
                .earlier
                .as_ref()
                .is_some_and(|earlier| earlier.thread_id.is_some());
        has_moved && !self.has_completed_turn && self.error.as_ref().is_some_and(is_unmovable)
    }

    /// The new conversation finds the files as the old one left them.
    async fn start_over(&mut self) -> Result<()> {
        if !self.progress.rounds.is_empty() {
            for round in &mut self.progress.rounds {
                round.feedback = None;
            }
            self.progress.count_rounds_anew();
            self.store_progress().await?;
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
            self.progress.failure = Some(Failure::from(&error));
        }
        self.error = Some(error);
        Ok(())
    }

    /// From the first call on, `status` shows the task as running, even between its turns.
    async fn enter(&mut self, phase: Phase) -> Result<()> {
        match self.phase.replace(phase) {
            None => {
                self.progress.timeline.begin_run(self.job.queued_at_ms);
                self.note_machine().await?;
            }
            Some(present) if present == phase => return Ok(()),
            Some(_) => {}
        }
        self.progress.timeline.mark(Some(phase));
        self.progress.is_busy = true;
        self.run
            .activities
            .lock()
            .entry(self.result.name.clone())
            .and_modify(|(shown, _)| *shown = phase)
            .or_insert((phase, Instant::now()));
        self.store_progress().await
    }

    async fn note_machine(&mut self) -> Result<()> {
        let worker = self.job.worker.as_ref().map(|worker| worker.name.clone());
        if worker.is_none() && self.progress.worker.is_some() {
            self.thread
                .bring_conversation_here(&self.run.options.codex)
                .await?;
        }
        self.progress.worker = worker;
        Ok(())
    }

    /// Waits until a set-up or a check may run, and enters its phase.
    async fn begin_script(&mut self, phase: Phase) -> Result<SemaphorePermit<'a>> {
        let scripts = &self.run.scripts;
        if !scripts.has_free_slot() {
            self.enter(Phase::Waiting).await?;
        }
        let slot = scripts.wait_for_slot(&self.stop.scripts).await?;
        self.enter(phase).await?;
        Ok(slot)
    }

    async fn store_progress(&self) -> Result<()> {
        self.thread.store_progress(&self.progress).await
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
        self.result.set_change(&self.progress);
        if self.task.is_checked() {
            self.result.set_check(&self.progress);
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
        if self.was_left() && was_not_tried && self.progress.failure.is_none() {
            self.thread.leave_for_next_run().await?;
        }
        Ok(())
    }

    fn was_left(&self) -> bool {
        self.earlier.as_ref().is_some_and(was_left_for_next_run)
    }

    fn secrets(&self) -> crate::Result<Secrets> {
        known_secrets(&self.run.options.codex, &self.options)
    }

    fn shared_fault(&self) -> Option<SharedFault> {
        let retry = self.run.options.turn.retry.as_ref();
        let circumstances = Circumstances {
            has_own_settings: self.task.keys.model.is_some() || self.task.has_overrides(),
            waited_out_outages: retry.is_some_and(RetryPolicy::waits_out_outages),
            earlier_failure: self.earlier_failure.as_ref().filter(|_| self.was_left()),
        };
        shared_fault(self.error.as_ref()?, &circumstances)
    }
}
