//! Runs a task's candidates at once, and keeps the first that passes.

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;

use super::candidate::Candidate;
use super::shared::{Job, Permission, TaskEnd};
use crate::Error;
use crate::journal::Failure;
use crate::tasks::git::{Change, Repository, changed_by_another};
use crate::tasks::store::{Progress, TaskResult, TaskStatus, TaskThread};
use crate::tasks::workspace::Site;

struct Race<'a> {
    job: &'a Job,
    permission: Permission,
    /// It is the task's own, and has no turns.
    thread: TaskThread,
    progress: Progress,
    has_new_commands: bool,
}

/// Runs a task on this machine, whether it has one candidate or several.
pub(crate) async fn run_here(job: &Job, permission: Permission) -> Result<TaskEnd> {
    if job.task.candidate_count() > 1 {
        return run_candidates(job, permission).await;
    }
    let candidate = Candidate::new(job, &job.task.name, permission, job.stop.clone()).await?;
    Ok(candidate.run().await?.0)
}

async fn run_candidates(job: &Job, permission: Permission) -> Result<TaskEnd> {
    let task = &job.task;
    let thread = job.run.record_of(&task.name);
    let progress = thread.progress().await?;
    let mut race = Race {
        job,
        permission,
        thread,
        progress,
        has_new_commands: false,
    };
    if race.progress.candidates.is_none() {
        if permission != Permission::Run {
            return Ok(TaskEnd::pending(&task.name));
        }
        race.progress.candidates = Some(task.candidate_count());
        race.thread.store_progress(&race.progress).await?;
    }

    let repository = job.site.as_ref().map(|site| &site.repository);
    let mut outcome = race.take_commands().await;
    if outcome.is_ok() {
        outcome = race.follow_branch().await;
    }
    if outcome.is_err() {
        race.permission = Permission::LookUp;
    }

    let mut ends = race.run().await?;
    let results: Vec<_> = ends.iter().map(|(end, _)| end.result.clone()).collect();
    let (mut end, kept) = ends.swap_remove(race.position_to_keep(&ends));
    if end.taken_commands > race.progress.taken_commands {
        race.progress.taken_commands = end.taken_commands;
        race.thread.store_progress(&race.progress).await?;
    }
    let result = &mut end.result;
    result.name.clone_from(&task.name);
    result.is_from_this_run |=
        race.progress.winner.is_none() && results.iter().any(|result| result.is_from_this_run);
    result.set_totals(&results);
    result.commit = None;
    result.files_changed = None;

    if outcome.is_ok()
        && let (Some(change), Some(repository), Some(branch)) =
            (kept.change, repository, task.branch_name())
    {
        outcome = race.publish(repository, branch, change).await;
    }
    if let Err(error) = outcome {
        result.set_failure(Failure::from(&error.downcast::<Error>()?));
    }
    result.set_change(&race.progress);
    if result.status != TaskStatus::Pending {
        race.thread.store_result(result).await?;
    }
    Ok(end)
}

impl Race<'_> {
    /// The candidates carry them out. A prompt is for the winner if there is one, and a redo for all.
    async fn take_commands(&mut self) -> Result<()> {
        let commands = self.job.commands.lock().clone();
        if self.permission != Permission::Run
            || !commands.are_ahead_of(self.progress.taken_commands)
        {
            return Ok(());
        }
        self.has_new_commands = true;
        if commands.redos > self.progress.taken_commands.redos {
            if let (Some(site), Some(branch)) = (&self.job.site, &self.progress.branch) {
                site.repository.prepare_to_set_back(branch).await?;
            }
            self.progress.winner = None;
        }
        self.progress.taken_commands = commands.all();
        self.thread
            .store_result(&TaskResult::pending(&self.job.task.name))
            .await?;
        self.thread.store_progress(&self.progress).await
    }

    /// Has candidates go on from the task's branch if the user has added to that, or if Git has
    /// pruned their own commits, which no branch keeps.
    async fn follow_branch(&mut self) -> Result<()> {
        let run = &self.job.run;
        let (Some(Site { repository, .. }), Some(branch), Some(published)) = (
            &self.job.site,
            &self.progress.branch,
            &mut self.progress.change,
        ) else {
            return Ok(());
        };
        if self.permission != Permission::Run
            || (self.progress.winner.is_some() && !self.has_new_commands)
        {
            return Ok(());
        }
        let Some(tip) = repository.tip_of(branch).await? else {
            return Ok(());
        };
        let has_moved = tip != published.commit;
        published.files = repository.files_changed(&published.start, &tip).await?;
        published.commit = tip;

        for name in self.job.task.thread_names() {
            let thread = run.record_of(&name);
            let mut progress = thread.progress().await?;
            // One that was killed still has its worktree, which keeps its commit.
            if !progress.is_busy
                && !progress.has_edits
                && let Some(change) = &progress.change
                && (has_moved || !repository.has_commit(&change.commit).await?)
            {
                progress.change = Some(published.clone());
                thread.store_progress(&progress).await?;
            }
        }
        self.thread.store_progress(&self.progress).await
    }

    /// Returns once all candidates have ended, in their order.
    async fn run(&mut self) -> Result<Vec<(TaskEnd, Progress)>> {
        let stop = self.job.stop.child();
        let mut running = FuturesUnordered::new();
        for (position, name) in self.job.task.thread_names().iter().enumerate() {
            let permission = match self.progress.winner {
                // One that lost in an earlier run may still have a worktree to remove.
                Some(winner) if winner != position => Permission::LookUp,
                _ => self.permission,
            };
            let candidate = Candidate::new(self.job, name, permission, stop.clone()).await?;
            running.push(async move { anyhow::Ok((position, candidate.run().await?)) });
        }

        let mut ends = Vec::new();
        while let Some((position, (end, progress))) = running.try_next().await? {
            if end.result.status == TaskStatus::Completed && self.progress.winner.is_none() {
                self.progress.winner = Some(position);
                self.thread.store_progress(&self.progress).await?;
                stop.trigger();
            }
            ends.push((position, (end, progress)));
        }
        ends.sort_by_key(|(position, _)| *position);
        Ok(ends.into_iter().map(|(_, end)| end).collect())
    }

    /// With no winner, one that may yet pass speaks for the task, or else the first.
    fn position_to_keep(&self, ends: &[(TaskEnd, Progress)]) -> usize {
        let is_unfinished = |(end, _): &(TaskEnd, _)| end.result.status != TaskStatus::Failed;
        self.progress
            .winner
            .or_else(|| ends.iter().position(is_unfinished))
            .unwrap_or(0)
    }

    /// Has the task's branch point at a candidate's commit.
    async fn publish(
        &mut self,
        repository: &Repository,
        branch: String,
        change: Change,
    ) -> Result<()> {
        let published = self.progress.change.as_ref().map(|change| &change.commit);
        if published == Some(&change.commit) {
            return Ok(());
        }
        if self.progress.branch.is_some() {
            repository.unlock_branch(&branch);
            let tip = repository.tip_of(&branch).await?;
            if published.is_some()
                && tip.is_some_and(|tip| Some(&tip) != published && tip != change.commit)
            {
                return Err(changed_by_another(&branch, &change.commit).into());
            }
        }
        self.thread
            .set_branch(&mut self.progress, repository, branch, &change.commit)
            .await?;
        self.progress.change = Some(change);
        self.thread.store_progress(&self.progress).await
    }
}
