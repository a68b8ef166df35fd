//! The loop of one try at a task: asks for the next step, and performs it.

use std::time::Instant;

use super::candidate::Candidate;
use super::fault::{Circumstances, SharedFault, fault_of_script, shared_fault};
use super::gates::Gate;
use super::job::{TaskEnd, source_of};
use super::next_step::{Next, Step, next_step, series_of_rounds};
use super::sandbox::judge_refusals;
use super::steps::branch::{follow_branch, merge_earlier_tasks};
use super::steps::commit::commit;
use super::steps::fix::fix;
use super::steps::restart::{recover, redo, start_over, take_up};
use super::steps::turn::{read_answers, save, take_turn};
use super::steps::verify::verify;
use super::steps::worktree::{close, prepare};
use crate::RetryPolicy;
use crate::journal::{self, Failure, TurnState};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::store::{Ending, Fact, TaskResult, TaskStatus, TaskStore, show_branch};

/// Returns how the try has ended, and its record. An error of the task is a part of its result.
pub(super) async fn run_to_end(
    mut candidate: Candidate<'_>,
) -> journal::Result<(TaskEnd, TaskStore)> {
    let started = Instant::now();
    let outcome = read_answers(&mut candidate).await;
    note_outcome(&mut candidate, outcome)?;
    let ending = loop {
        take_new_prompts(&mut candidate);
        let step = match next_step(
            &candidate.job.task,
            candidate.record(),
            &candidate.situation,
        ) {
            Next::Do(step) => step,
            Next::End(ending) => break ending,
        };
        let outcome = perform(step, &mut candidate).await;
        note_outcome(&mut candidate, outcome)?;
    };
    finish(candidate, ending, started).await
}

async fn perform(step: Step, candidate: &mut Candidate<'_>) -> StepResult {
    if step.is_work() && !candidate.situation.is_at_work {
        begin_work(candidate).await?;
    }
    match step {
        Step::Recover => recover(candidate).await?,
        Step::Redo => redo(candidate).await?,
        Step::TakeUp => take_up(candidate).await?,
        Step::StartOver(cause) => start_over(candidate, cause).await?,
        Step::FollowBranch => follow_branch(candidate).await?,
        Step::Merge => merge_earlier_tasks(candidate).await?,
        Step::Prepare { is_for_turn } => prepare(candidate, is_for_turn).await?,
        Step::Turn(key) => take_turn(candidate, key).await?,
        Step::Commit => commit(candidate).await?,
        Step::Fix => fix(candidate).await?,
        Step::Save => save(candidate).await?,
        Step::JudgeRefusals => judge_refusals(candidate)?,
        Step::Verify(gate) => verify(candidate, gate).await?,
        Step::Close => close(candidate).await,
    }
    Ok(())
}

/// A later error replaces an earlier one, as when the edits of a failed turn cannot be committed.
fn note_outcome(candidate: &mut Candidate<'_>, outcome: StepResult) -> journal::Result<()> {
    match outcome {
        Ok(()) => {}
        Err(StepError::Journal(error)) => return Err(error),
        Err(StepError::Task(error)) => {
            candidate.notes.has_turn_failed &= candidate.notes.error.is_none();
            candidate.situation.failure = Some(Failure::from(&error));
            candidate.notes.error = Some(error);
        }
    }
    Ok(())
}

/// The prompts that follow a redo are not for this try, which that redo has stopped.
fn take_new_prompts(candidate: &mut Candidate<'_>) {
    let commands = candidate.job.commands.lock();
    if commands.redos == candidate.record().commands.redos {
        candidate.store.set_commands(commands.clone());
    }
}

/// From here on, a reader shows the task as running, even between its turns.
async fn begin_work(candidate: &mut Candidate<'_>) -> StepResult {
    let job = candidate.job;
    let worker = job.worker.as_ref().map(|worker| worker.name.clone());
    if worker.is_none() && candidate.record().progress.worker.is_some() {
        candidate
            .store
            .bring_conversation_here(&job.run.options.codex)
            .await?;
    }
    candidate.situation.is_at_work = true;
    let queued_at_ms = job.queued_at_ms;
    candidate
        .apply(Fact::BeganWork {
            queued_at_ms,
            worker,
        })
        .await
}

/// Stores how the try has ended. The result is stored before the task stops being busy, so that no
/// reader sees an earlier result in between.
async fn finish(
    mut candidate: Candidate<'_>,
    ending: Ending,
    started: Instant,
) -> journal::Result<(TaskEnd, TaskStore)> {
    // What has failed in a mere look-up is simply tried again by the next run.
    if let Ending::Failed(failure) = &ending
        && ending.status() == TaskStatus::Failed
        && candidate.situation.is_at_work
        && candidate.notes.error.is_some()
        && !candidate.notes.has_turn_failed
    {
        candidate.store.apply(Fact::Failed(failure.clone())).await?;
    }
    let is_still_left = is_still_left(&candidate);
    let mut result = result_of(&candidate, ending, started);
    let fault = fault_of(&candidate, &result);
    let Candidate {
        mut store,
        situation,
        ..
    } = candidate;
    if result.status != TaskStatus::Pending {
        store.store_end(&result, is_still_left).await?;
    }
    if situation.is_at_work {
        store.apply(Fact::EndedWork).await?;
    }

    if let Some(state) = &situation.branch {
        show_branch(state, &mut result);
    }
    let progress = &store.record().progress;
    let end = TaskEnd {
        result,
        fault,
        taken_commands: progress.taken_commands,
        source: source_of(progress),
    };
    Ok((end, store))
}

fn result_of(candidate: &Candidate<'_>, ending: Ending, started: Instant) -> TaskResult {
    let record = candidate.record();
    let mut result = candidate.result.clone();
    let last_turn = record.turns.present().last();
    let lacks_last_answer = candidate.notes.has_turn_failed
        || ending.status() == TaskStatus::OverBudget
        || last_turn.is_some_and(|(_, turn)| turn.state != TurnState::Completed);
    if lacks_last_answer && ending != Ending::Completed {
        result.final_response = None;
        result.output = None;
    }
    ending.write_to(&mut result);

    result.is_from_this_run = candidate.situation.is_at_work || candidate.notes.error.is_some();
    result.duration_ms = record.last_end.result.duration_ms;
    if result.is_from_this_run {
        let elapsed_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
        result.duration_ms = Some(elapsed_ms.saturating_add(result.duration_ms.unwrap_or(0)));
    }
    result.set_change(&record.progress);
    if Gate::are_asked_for(&candidate.job.task)
        || !series_of_rounds(&candidate.job.task, record).is_empty()
    {
        result.set_check(&record.progress);
    }
    record.write_counts_to(&mut result);
    result
}

/// A turn that never got a slot has kept its earlier failure, which was not the task's own.
fn is_still_left(candidate: &Candidate<'_>) -> bool {
    let record = candidate.record();
    let error = candidate.notes.error.as_ref();
    record.last_end.is_left_for_next_run
        && record.progress.failure.is_none()
        && error.is_some_and(|error| error.attempts() == 0)
}

fn fault_of(candidate: &Candidate<'_>, result: &TaskResult) -> Option<SharedFault> {
    let (task, notes) = (&candidate.job.task, &candidate.notes);
    let retry = candidate.job.run.options.turn.retry.as_ref();
    let was_left = candidate.record().last_end.is_left_for_next_run;
    let earlier = was_left.then_some(&candidate.record().last_end.result);
    if result.is_from_this_run
        && let Some(fault) = fault_of_script(result, earlier)
    {
        return Some(fault);
    }
    let circumstances = Circumstances {
        has_own_settings: task.keys.model.is_some() || task.has_overrides(),
        waited_out_outages: retry.is_some_and(RetryPolicy::waits_out_outages),
        earlier_failure: notes.earlier_failure.as_ref().filter(|_| was_left),
    };
    shared_fault(notes.error.as_ref()?, &circumstances)
}
