//! The step that asks one gate, and ends the round if that fails or is the last.

use std::mem;

use crate::tasks::error::StepResult;
use crate::tasks::store::{Fact, Round};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::gates::Gate;
use crate::tasks::work::gates::verdict::Verdict;
use crate::tasks::work::job::STEP_TARGET;
use crate::tasks::work::next_step::{prompt_count, series_of_rounds};

pub(in crate::tasks::work) async fn verify(
    candidate: &mut Candidate<'_>,
    gate: Gate,
) -> StepResult {
    if let Some(worktree) = candidate.worktree.as_ref().filter(|_| gate.runs_command()) {
        worktree.check_directory()?;
    }
    if let Some(Verdict {
        end,
        warning,
        hint,
        instruction,
    }) = gate.judge(candidate).await?
    {
        if gate.runs_command() {
            candidate.situation.mark_worktree_stale();
        }
        if end.was_killed {
            // That says nothing of the commit, so the round begins again, on a worktree that is reset.
            candidate.situation.passed_gates = 0;
            return match mem::replace(&mut candidate.notes.has_killed_round, true) {
                false => Ok(()),
                true => Err(end.error_for_second_kill().into()),
            };
        }
        candidate.round = Round {
            exit_code: end.exit_code,
            output: end.output,
            problem: end.problem,
            warning,
            hint,
            instruction,
            ..Round::default()
        };
    }
    candidate.situation.passed_gates += 1;
    if candidate.round.problem.is_some() || Gate::all_of(&candidate.job.task).last() == Some(gate) {
        end_round(candidate).await?;
    }
    Ok(())
}

async fn end_round(candidate: &mut Candidate<'_>) -> StepResult {
    candidate.notes.has_killed_round = false;
    let situation = &mut candidate.situation;
    situation.passed_gates = 0;
    situation.has_checked = true;
    // A check takes long enough for someone to move the branch.
    situation.branch = None;

    let (task, secrets) = (&candidate.job.task, candidate.secrets()?);
    let round = Round {
        prompts: prompt_count(task, candidate.record()),
        commit: candidate.change().ok().map(|change| change.commit),
        setup_hash: Some(Gate::hash_of_setup(task)),
        check: task
            .keys
            .check
            .clone()
            .filter(|check| !secrets.may_be_in(check)),
        check_hash: Gate::hash_of_terms(task),
        ..mem::take(&mut candidate.round)
    };
    let verdict = round.problem.as_deref().unwrap_or("passed");
    tracing::info!(target: STEP_TARGET, "{}: the check {verdict}", candidate.result.name);
    let series = series_of_rounds(task, candidate.record());
    let begins_series = series.last().is_none_or(|last| last.feedback.is_none());
    candidate
        .apply(Fact::Checked {
            round,
            begins_series,
        })
        .await
}
