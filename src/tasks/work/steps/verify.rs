//! The step that asks one gate, and ends the round if that fails or is the last.

use std::mem;

use crate::tasks::error::StepResult;
use crate::tasks::store::{Fact, Round};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::gates::{Gate, Verdict};
use crate::tasks::work::job::STEP_TARGET;
use crate::tasks::work::next_step::{prompt_count, series_of_rounds};

pub(in crate::tasks::work) async fn verify(
    candidate: &mut Candidate<'_>,
    gate: Gate,
) -> StepResult {
    if let Some(worktree) = &candidate.worktree {
        worktree.check_directory()?;
    }
    if let Some(Verdict {
        end,
        warning,
        instruction,
    }) = gate.judge(candidate).await?
    {
        // A gate that has something to say may have run a command, and left files behind.
        candidate.situation.mark_worktree_stale();
        candidate.round = Round {
            exit_code: end.exit_code,
            output: end.output,
            problem: end.problem,
            warning,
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
    let situation = &mut candidate.situation;
    situation.passed_gates = 0;
    situation.has_checked = true;
    // A check takes long enough for someone to move the branch.
    situation.branch = None;

    let task = &candidate.job.task;
    let round = Round {
        prompts: prompt_count(task, candidate.record()),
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
