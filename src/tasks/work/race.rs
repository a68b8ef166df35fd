//! Runs a task's candidates at once, and keeps the first that passes.

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;

use super::branch_tip::{MAX_MOVES, advance_branch, files_of_others, keeps_moving};
use super::candidate::Candidate;
use super::condition::pass_over;
use super::job::{Job, Permission, TaskEnd, source_of};
use super::perform::run_to_end;
use super::repair::run_repair;
use crate::journal::{self, Failure};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Branch, BranchState, Change, Repository};
use crate::tasks::store::{
    Ending, Fact, Progress, TaskRecord, TaskResult, TaskStatus, TaskStore, show_branch,
};
use crate::tasks::workspace::{Site, Worktree};

/// Runs a task on this machine, whether it has one candidate or several.
pub(crate) async fn run_here(job: &Job, permission: Permission) -> journal::Result<TaskEnd> {
    let task = &job.task;
    if job.is_repair {
        return run_repair(job, permission).await;
    }
    if let Some(end) = pass_over(job, permission).await? {
        return Ok(end);
    }
    if task.candidate_count() == 1 {
        let candidate = Candidate::open(job, &task.name, permission, job.stop.clone()).await?;
        return Ok(run_to_end(candidate).await?.0);
    }

    let (mut end, mut has_moved) = race_once(job, permission).await?;
    for _ in 0..MAX_MOVES {
        if !has_moved {
            return Ok(end);
        }
        let has_worked = end.result.is_from_this_run;
        (end, has_moved) = race_once(job, permission).await?;
        end.result.is_from_this_run |= has_worked;
    }
    if has_moved {
        Ending::Failed(Failure::from(&keeps_moving())).write_to(&mut end.result);
    }
    Ok(end)
}

/// Also returns whether the winner has passed on another commit than the tip, which is then to be
/// taken in and checked.
async fn race_once(job: &Job, permission: Permission) -> journal::Result<(TaskEnd, bool)> {
    let task = &job.task;
    let mut store = job.run.store.open(&task.name).await?;
    store.set_commands(job.commands.lock().clone());
    if store.record().progress.candidates.is_none() {
        if permission != Permission::Run {
            return Ok((TaskEnd::pending(&task.name), false));
        }
        store.apply(Fact::BeganRace(task.candidate_count())).await?;
    }
    let mut race = Race {
        job,
        permission,
        store,
        branch: BranchState::InPlace,
        has_straggler: false,
    };
    let end = race.run().await?;
    let has_moved = matches!(race.branch, BranchState::Moved(_));
    let is_completed = end.result.status == TaskStatus::Completed;
    Ok((end, has_moved && is_completed))
}

struct Race<'a> {
    job: &'a Job,
    permission: Permission,
    /// The task's own record has no turns. It has the branch, and the work that is on it.
    store: TaskStore,
    branch: BranchState,
    /// A candidate could not go on from what someone has added to the branch.
    has_straggler: bool,
}

impl Race<'_> {
    async fn run(&mut self) -> journal::Result<TaskEnd> {
        let mut outcome = self.take_commands().await;
        if outcome.is_ok() {
            outcome = self.follow_branch().await;
        }
        if outcome.is_err() {
            self.permission = Permission::LookUp;
        }

        let (mut ends, stores): (Vec<_>, Vec<_>) = self.run_candidates().await?.into_iter().unzip();
        let results: Vec<_> = ends.iter().map(|end| end.result.clone()).collect();
        let winner = self.store.record().progress.winner;
        let (speaker, deliverer) = winner.map_or_else(|| best_losers(&results), |it| (it, it));
        let mut end = ends.swap_remove(speaker);
        if let Some(winner) = winner {
            self.discard_held_back_edits(&stores, winner).await;
        }
        if end.taken_commands > self.store.record().progress.taken_commands {
            self.store.apply(Fact::TookUp(end.taken_commands)).await?;
        }
        if outcome.is_ok() {
            outcome = self.publish(stores[deliverer].record()).await;
        }
        if outcome.is_ok() && results.iter().any(|result| result.is_from_this_run) {
            outcome = self.look_at_branch().await;
        }

        let result = &mut end.result;
        match outcome {
            Ok(()) => {}
            Err(StepError::Task(error)) => Ending::Failed(Failure::from(&error)).write_to(result),
            Err(StepError::Journal(error)) => return Err(error),
        }
        result.name.clone_from(&self.job.task.name);
        result.is_from_this_run |= winner.is_none() && results.iter().any(|it| it.is_from_this_run);
        result.set_totals(&results);
        result.commit = None;
        result.files_changed = None;
        result.set_change(&self.store.record().progress);
        if result.status != TaskStatus::Pending {
            self.store.store_end(result, false).await?;
        }
        show_branch(&self.branch, result);
        end.source = source_of(&self.store.record().progress);
        Ok(end)
    }

    /// The candidates carry them out. A prompt is for the winner if there is one, and a redo for all.
    async fn take_commands(&mut self) -> StepResult {
        let record = self.store.record();
        let (commands, is_redone) = (record.commands.all(), record.is_to_be_redone());
        if self.permission != Permission::Run || commands <= record.progress.taken_commands {
            return Ok(());
        }
        if let (true, Some(site), Some(name)) = (is_redone, &self.job.site, &record.progress.branch)
        {
            Branch::new(&site.repository, name)
                .check_can_be_set_back()
                .await?;
        }
        self.store
            .store_end(&TaskResult::pending(&self.job.task.name), false)
            .await?;
        if is_redone {
            self.store.apply(Fact::Redone).await?;
        }
        Ok(self.store.apply(Fact::TookUp(commands)).await?)
    }

    async fn look_at_branch(&mut self) -> StepResult {
        let Progress { branch, change, .. } = &self.store.record().progress;
        if let (Some(site), Some(name), Some(published)) = (&self.job.site, branch, change) {
            self.branch = Branch::new(&site.repository, name).state(published).await?;
        }
        Ok(())
    }

    /// Has candidates go on from the task's branch if someone has added to that, or if Git has pruned
    /// their own commits, which no branch keeps.
    async fn follow_branch(&mut self) -> StepResult {
        self.look_at_branch().await?;
        let record = self.store.record();
        let Progress { change, winner, .. } = &record.progress;
        let (Some(Site { repository, .. }), Some(published)) = (&self.job.site, change) else {
            return Ok(());
        };
        if record.is_to_be_redone() {
            return Ok(());
        }

        for (position, name) in record.candidate_names().iter().enumerate() {
            if winner.is_some_and(|winner| winner != position) {
                continue;
            }
            let mut candidate = self.job.run.store.open(name).await?;
            let progress = &candidate.record().progress;
            let Some(own) = &progress.change else {
                self.has_straggler |= matches!(self.branch, BranchState::Moved(_));
                continue;
            };
            let is_pruned =
                own.commit != published.commit && !repository.has_commit(&own.commit).await?;
            // One that was killed still has its worktree, and a winner may have work that the branch lacks.
            let must_keep_own = progress.is_busy
                || progress.has_edits
                || (winner.is_some()
                    && !is_pruned
                    && !has_all_of(repository, &self.branch, published, own).await?);
            match &self.branch {
                BranchState::Moved(moved)
                    if !is_pruned && goes_on_from(repository, own, published, moved).await? => {}
                BranchState::Moved(_) if must_keep_own => self.has_straggler = true,
                BranchState::Moved(moved) => {
                    let files = files_of_others(repository, &published.commit, moved).await;
                    candidate.apply(Fact::OthersChanged(files)).await?;
                    candidate.apply(Fact::TookIn(moved.clone())).await?;
                }
                _ if is_pruned => candidate.apply(Fact::Placed(published.clone())).await?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns once all candidates have ended, in their order.
    async fn run_candidates(&mut self) -> journal::Result<Vec<(TaskEnd, TaskStore)>> {
        let stop = self.job.stop.child();
        let mut running = FuturesUnordered::new();
        for (position, name) in self.job.task.thread_names().iter().enumerate() {
            let permission = match self.store.record().progress.winner {
                // One that lost in an earlier run may still have a worktree to remove.
                Some(winner) if winner != position => Permission::LookUp,
                _ => self.permission,
            };
            let mut candidate = Candidate::open(self.job, name, permission, stop.clone()).await?;
            if self.branch == BranchState::Lost {
                candidate.situation.branch = Some(BranchState::Lost);
            }
            running.push(async move { run_to_end(candidate).await.map(|end| (position, end)) });
        }

        let mut ends = Vec::new();
        while let Some((position, (end, store))) = running.try_next().await? {
            if end.result.status == TaskStatus::Completed
                && self.store.record().progress.winner.is_none()
            {
                self.store.apply(Fact::Won(position)).await?;
                stop.trigger();
            }
            ends.push((position, (end, store)));
        }
        ends.sort_by_key(|(position, _)| *position);
        Ok(ends.into_iter().map(|(_, end)| end).collect())
    }

    /// Nobody wants what was held back of a loser's work.
    async fn discard_held_back_edits(&self, candidates: &[TaskStore], winner: usize) {
        let Some(site) = &self.job.site else {
            return;
        };
        for (position, record) in candidates.iter().map(TaskStore::record).enumerate() {
            if position != winner
                && !record.progress.held_back.is_empty()
                && let Some(worktree) = Worktree::find(site, &record.name, &self.job.task)
            {
                // What is left of it goes when the run ends.
                let _ = worktree.remove().await;
            }
        }
    }

    /// Has the task's branch point at that candidate's commit.
    async fn publish(&mut self, kept: &TaskRecord) -> StepResult {
        let job = self.job;
        let (Some(site), Some(name), Some(change)) =
            (&job.site, job.task.branch_name(), &kept.progress.change)
        else {
            return Ok(());
        };
        let progress = &self.store.record().progress;
        // Once the branch had another candidate's work, a straggler could replace that unchecked.
        if kept.is_to_be_redone() || (self.has_straggler && progress.winner.is_none()) {
            return Ok(());
        }
        let change = Change {
            git_dir: site.repository.git_dir_as_text(),
            ..change.clone()
        };
        let known = progress.change.as_ref().map(|known| known.commit.clone());
        if known.as_ref() != Some(&change.commit) {
            advance_branch(
                &mut self.store,
                &site.repository,
                &name,
                known.as_ref(),
                &change.commit,
            )
            .await?;
            self.branch = BranchState::InPlace;
        }
        if self.store.record().progress.change.as_ref() != Some(&change) {
            self.store.apply(Fact::Placed(change)).await?;
        }
        Ok(())
    }
}

/// Whether the branch has been given all of a candidate's work, by the run or by the user.
async fn has_all_of(
    repository: &Repository,
    branch: &BranchState,
    published: &Change,
    own: &Change,
) -> crate::Result<bool> {
    match branch {
        _ if own.commit == published.commit => Ok(true),
        BranchState::Moved(moved) => repository.is_ancestor(&own.commit, &moved.commit).await,
        _ => Ok(false),
    }
}

/// Whether a candidate has taken in the moved branch already, in a run that was cut short.
async fn goes_on_from(
    repository: &Repository,
    own: &Change,
    published: &Change,
    moved: &Change,
) -> crate::Result<bool> {
    // A branch that was set back is at an ancestor of what the candidate had.
    Ok(
        own.commit != published.commit
            && repository.is_ancestor(&moved.commit, &own.commit).await?,
    )
}

/// With no winner, the position of the candidate whose result is the task's, and of the one whose
/// commit the branch gets. The first is one that may yet pass, and the second one that did some work.
fn best_losers(results: &[TaskResult]) -> (usize, usize) {
    let has_failed = |position: usize| results[position].status == TaskStatus::Failed;
    let is_empty = |position: usize| {
        results[position]
            .files_changed
            .as_ref()
            .is_none_or(Vec::is_empty)
    };
    let speaker = (0..results.len()).min_by_key(|&it| (has_failed(it), is_empty(it)));
    let deliverer = (0..results.len()).min_by_key(|&it| (is_empty(it), has_failed(it)));
    (speaker.unwrap_or(0), deliverer.unwrap_or(0))
}
