//! Decides what a task does next. It does no I/O.

use super::gates::Gate;
use super::situation::{Situation, WorktreeState};
use crate::budget::Overrun;
use crate::journal::Failure;
use crate::tasks::git::BranchState;
use crate::tasks::spec::Task;
use crate::tasks::store::{Ending, Origin, Restart, Round, TaskRecord, TaskStatus, TurnKey};
use crate::{Error, ErrorKind, FailureReason};

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Do(Step),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Clears up after a run that was killed at this task.
    Recover,
    /// Drops all that the task has done, as the user has asked.
    Redo,
    /// Takes up new prompts, and a failure that stands in the way.
    TakeUp,
    StartOver(Restart),
    /// Looks where the branch is, and takes in what others have done to it.
    FollowBranch,
    /// Brings in the work of tasks that were put in `after` once this one had begun.
    Merge,
    /// Takes a worktree if need be, and resets it for a turn, or else for a gate that runs a command.
    Prepare {
        is_for_turn: bool,
    },
    Turn(TurnKey),
    Commit,
    /// Runs the task's fix on work that was committed without it, as when a run was stopped.
    Fix,
    /// Waits until another worker could go on from the last turn.
    Save,
    /// Fails the task if it could make none of its edits.
    JudgeRefusals,
    Verify(Gate),
    /// Gives the worktree back to the pool.
    Close,
}

impl Step {
    /// A step that is no work only looks or tidies up, so a run takes it even for a task that may not run.
    pub(super) fn is_work(self) -> bool {
        !matches!(
            self,
            Self::Recover | Self::FollowBranch | Self::Commit | Self::Close
        )
    }
}

pub(super) fn next_step(task: &Task, record: &TaskRecord, now: &Situation) -> Next {
    if record.progress.is_busy && !now.is_at_work && now.failure.is_none() {
        return Next::Do(Step::Recover);
    }
    match next_goal(task, record, now) {
        Next::Do(step) if step.is_work() && !now.may_run => {
            tidy_up(record, now, Ending::Unfinished)
        }
        Next::Do(step) => Next::Do(first_step_towards(step, record, now)),
        Next::End(ending) => tidy_up(record, now, ending),
    }
}

/// What the task has to do next, whatever the state of its worktree.
fn next_goal(task: &Task, record: &TaskRecord, now: &Situation) -> Next {
    after_failure_of_this_run(task, record, now)
        .or_else(|| for_commands(record, now))
        .or_else(|| for_repository(record, now))
        .or_else(|| now.has_unsaved_turn.then_some(Next::Do(Step::Save)))
        .or_else(|| for_prompts(task, record, now))
        .or_else(|| for_refusals(record, now))
        .or_else(|| for_feedback(task, record, now))
        .unwrap_or_else(|| for_gates(task, record, now))
}

/// The step itself, unless the worktree has to be committed, closed or prepared first.
fn first_step_towards(step: Step, record: &TaskRecord, now: &Situation) -> Step {
    use WorktreeState::{Absent, Exact, NotUsed, Ready};

    let has_edits = has_edits_to_commit(record, now);
    let uses_worktree = match step {
        Step::Turn(_) | Step::Fix => true,
        Step::Verify(gate) => gate.runs_command(),
        _ => false,
    };
    match (step, now.worktree) {
        (Step::Merge | Step::Save | Step::JudgeRefusals | Step::Verify(_), _) if has_edits => {
            Step::Commit
        }
        // A finished turn's edits are safe only in a commit.
        (Step::Turn(key), _) if has_edits && record.turns.get(key).is_none() => Step::Commit,
        _ if uses_worktree && now.is_worktree_outdated && has_edits => Step::Commit,
        _ if uses_worktree && now.is_worktree_outdated => Step::Close,
        (Step::Merge, state) if state != Absent => Step::Close,
        (Step::Turn(_) | Step::Fix, NotUsed | Ready) | (Step::Verify(_), NotUsed | Exact) => step,
        _ if uses_worktree => Step::Prepare {
            is_for_turn: matches!(step, Step::Turn(_) | Step::Fix),
        },
        _ => step,
    }
}

fn has_edits_to_commit(record: &TaskRecord, now: &Situation) -> bool {
    let is_there = !matches!(now.worktree, WorktreeState::Absent | WorktreeState::Broken);
    record.progress.has_edits && !now.has_committed && is_there
}

/// A task ends only once its edits are committed and its worktree is given back. A worktree stays if
/// that could destroy edits.
fn tidy_up(record: &TaskRecord, now: &Situation, ending: Ending) -> Next {
    match now.worktree {
        WorktreeState::NotUsed | WorktreeState::Absent | WorktreeState::Kept => Next::End(ending),
        _ if has_edits_to_commit(record, now) => Next::Do(Step::Commit),
        _ if record.progress.has_edits => Next::End(ending),
        _ => Next::Do(Step::Close),
    }
}

fn after_failure_of_this_run(task: &Task, record: &TaskRecord, now: &Situation) -> Option<Next> {
    let failure = now.failure.as_ref()?;
    if now.is_conversation_dead {
        return Some(Next::Do(Step::StartOver(Restart::DeadConversation)));
    }
    // The turn knew only what was left of the budget.
    let overrun =
        overrun_of(task, record, now).filter(|_| failure.kind == ErrorKind::BudgetExceeded);
    Some(fail(overrun.unwrap_or_else(|| failure.clone())))
}

/// Carries out what the user has asked for, and decides whether an earlier failure stands.
fn for_commands(record: &TaskRecord, now: &Situation) -> Option<Next> {
    let progress = &record.progress;
    if record.is_to_be_redone() {
        return Some(Next::Do(Step::Redo));
    }
    let has_new_prompts = record.commands.are_ahead_of(progress.taken_commands);
    let Some(failure) = &progress.failure else {
        return has_new_prompts.then_some(Next::Do(Step::TakeUp));
    };
    Some(match failure.reason {
        _ if !has_new_prompts && !now.takes_up_failure => {
            look_at_branch(record, now).unwrap_or_else(|| fail(failure.clone()))
        }
        Some(FailureReason::EditsRefused) => Next::Do(Step::StartOver(Restart::RefusedEdits)),
        _ => Next::Do(Step::TakeUp),
    })
}

/// Makes sure that the repository has all that the record speaks of, and the other way round.
fn for_repository(record: &TaskRecord, now: &Situation) -> Option<Next> {
    let progress = &record.progress;
    let change = progress.change.as_ref()?;
    let is_gone = matches!(now.worktree, WorktreeState::Absent | WorktreeState::Broken);
    // The user may well remove a worktree that was kept for the sake of what was held back.
    if progress.has_edits && is_gone && (progress.held_back.is_empty() || now.takes_up_failure) {
        return Some(Next::Do(Step::StartOver(Restart::LostEdits)));
    }
    if let Some(look) = look_at_branch(record, now) {
        return Some(look);
    }
    if now.branch == Some(BranchState::Lost) {
        return Some(if now.takes_up_failure {
            Next::Do(Step::StartOver(Restart::LostCommit))
        } else {
            Next::End(Ending::for_lost_commit())
        });
    }
    let lacks_work = now.after.iter().any(|branch| !change.has_work_of(branch));
    // A merge closes the worktree, so it waits while that has edits which were held back.
    (lacks_work && progress.held_back.is_empty()).then_some(Next::Do(Step::Merge))
}

/// While there are edits, it is their commit that finds out whether the branch has moved.
fn look_at_branch(record: &TaskRecord, now: &Situation) -> Option<Next> {
    let progress = &record.progress;
    let has_branch = progress.branch.is_some() && progress.change.is_some();
    let is_due = has_branch && now.branch.is_none() && !progress.has_edits;
    is_due.then_some(Next::Do(Step::FollowBranch))
}

fn for_prompts(task: &Task, record: &TaskRecord, now: &Situation) -> Option<Next> {
    let own = (1..=task.inputs.len()).map(Origin::Own);
    let mut origins: Vec<_> = own.chain(record.sent_prompts()).collect();
    // The list can gain a prompt after one was sent. Those that have had a turn keep their places.
    origins.sort_by_key(|&origin| {
        record
            .turns
            .position_of(origin.into())
            .unwrap_or(usize::MAX)
    });
    origins
        .into_iter()
        .find_map(|origin| for_prompt(origin, task, record, now))
}

/// `None` once the prompt has an answer that fits.
///
/// A turn whose answer does not fit has still done its work, so a retry only asks for the answer
/// again. Each run asks at most once.
fn for_prompt(origin: Origin, task: &Task, record: &TaskRecord, now: &Situation) -> Option<Next> {
    let mut key = TurnKey::from(origin);
    while let Some(answer) = now.answers.get(&key) {
        // An agent that gives up need not keep to the schema.
        let misfit = answer
            .misfit
            .as_ref()
            .filter(|_| answer.reason_to_give_up.is_none() || now.takes_up_failure)?;
        // An ephemeral conversation cannot be asked again, so all that a retry can do is start over.
        if now.is_ephemeral && now.retries_failed && !answer.is_from_this_run {
            return Some(Next::Do(Step::StartOver(Restart::DeadConversation)));
        }
        key = key.repeated();
        let may_ask_again = now.takes_up_failure && !answer.is_from_this_run && !now.is_ephemeral;
        if !may_ask_again && record.turns.get(key).is_none() {
            return Some(fail(Failure::from(&Error::new(
                ErrorKind::InvalidOutput,
                misfit.as_str(),
            ))));
        }
    }
    Some(for_turn(key, task, record, now))
}

/// A failure of an earlier run stands, unless it is taken up or a budget was its cause.
fn for_turn(key: TurnKey, task: &Task, record: &TaskRecord, now: &Situation) -> Next {
    let earlier = record.turns.get(key).and_then(|turn| turn.failure.clone());
    let stands =
        |failure: &Failure| !now.takes_up_failure && failure.kind != ErrorKind::BudgetExceeded;
    match earlier
        .filter(stands)
        .or_else(|| overrun_of(task, record, now))
    {
        Some(failure) => fail(failure),
        None => Next::Do(Step::Turn(key)),
    }
}

fn overrun_of(task: &Task, record: &TaskRecord, now: &Situation) -> Option<Failure> {
    let overrun = Overrun::check(now.token_budget, record.usage.total_tokens()).err()?;
    let mut failure = Failure::from(&overrun.to_error());
    failure.message += match task.candidate_count() {
        1 => " by this task",
        _ => " by this candidate",
    };
    Some(failure)
}

/// Refused edits are judged once, before the first round.
fn for_refusals(record: &TaskRecord, now: &Situation) -> Option<Next> {
    let had_completed = record.last_end.result.status == TaskStatus::Completed;
    let is_judged = now.has_judged_refusals
        || !record.progress.rounds.is_empty()
        || (had_completed && !now.has_completed_turn());
    let has_refusals = now
        .answers
        .values()
        .any(|answer| answer.refused_edits.is_some());
    (has_refusals && !is_judged && now.may_run).then_some(Next::Do(Step::JudgeRefusals))
}

/// Finishes the turns that follow the rounds so far, unless a prompt has been added since.
fn for_feedback(task: &Task, record: &TaskRecord, now: &Situation) -> Option<Next> {
    let prompts = prompt_count(task, record);
    (1..)
        .zip(&record.progress.rounds)
        .filter(|(_, round)| round.prompts == prompts && round.feedback.is_some())
        .find_map(|(round, _)| for_prompt(Origin::Feedback { round }, task, record, now))
}

fn for_gates(task: &Task, record: &TaskRecord, now: &Situation) -> Next {
    if has_edits_to_commit(record, now) {
        return Next::Do(Step::Commit);
    }
    if record.progress.lacks_fix && task.keys.fix.is_some() {
        return Next::Do(Step::Fix);
    }
    let series = series_of_rounds(task, record);
    let is_held_back = !record.progress.held_back.is_empty();
    let is_due = Gate::are_asked_for(task) || is_held_back || !series.is_empty();
    let Some(gate) = Gate::all_of(task).nth(now.passed_gates).filter(|_| is_due) else {
        return Next::End(Ending::Completed);
    };
    let verify = Next::Do(Step::Verify(gate));
    if let Some(reason) = reason_to_give_up(series, record, now) {
        let error = Error::new(
            ErrorKind::CheckFailed,
            format!("the agent has given up: {reason}"),
        );
        return fail(Failure::from(
            &error.with_reason(Some(FailureReason::GaveUp)),
        ));
    }
    // An ephemeral conversation can have no feedback.
    let max_rounds = if now.is_ephemeral {
        1
    } else {
        task.max_rounds() as usize
    };
    // A round that has had its turn says nothing about the files as they are now.
    let Some(last) = series.last().filter(|round| round.feedback.is_none()) else {
        return verify;
    };
    let round = record.progress.rounds.len();
    match &last.problem {
        None => Next::End(Ending::Completed),
        Some(_) if series.len() < max_rounds => {
            for_turn(Origin::Feedback { round }.into(), task, record, now)
        }
        Some(_) if now.takes_up_failure && !now.has_checked => verify,
        Some(problem) => {
            let mut message = format!("the check {problem}, in round {round}");
            if let Some(advice) = &last.warning {
                message += &format!("; {advice}");
            }
            fail(Failure::from(&Error::new(ErrorKind::CheckFailed, message)))
        }
    }
}

/// What the agent has answered to the last round, if it has given up and that is not being retried.
fn reason_to_give_up<'a>(
    series: &[Round],
    record: &TaskRecord,
    now: &'a Situation,
) -> Option<&'a str> {
    series.last()?;
    let round = record.progress.rounds.len();
    let answer = now.answers.get(&Origin::Feedback { round }.into())?;
    let stands = answer.is_from_this_run || !now.takes_up_failure;
    answer.reason_to_give_up.as_deref().filter(|_| stands)
}

/// The latest rounds that count, and that are of the present check and the present prompts.
pub(super) fn series_of_rounds<'a>(task: &Task, record: &'a TaskRecord) -> &'a [Round] {
    let (prompts, hash) = (prompt_count(task, record), Gate::hash_of_terms(task));
    let setup_hash = Gate::hash_of_setup(task);
    let is_of_another = |round: &Round| {
        round.prompts != prompts
            || round.check_hash != hash
            || round
                .setup_hash
                .as_ref()
                .is_some_and(|it| *it != setup_hash)
    };
    let rounds = record.progress.counted_rounds();
    rounds.rsplit(is_of_another).next().unwrap_or_default()
}

/// How many prompts the conversation is to have had before a round.
pub(super) fn prompt_count(task: &Task, record: &TaskRecord) -> usize {
    task.inputs.len() + record.sent_prompts().count()
}

fn fail(failure: Failure) -> Next {
    Next::End(Ending::Failed(failure))
}

#[cfg(test)]
mod tests;
