//! The steps that run a turn, and that keep it from being repeated on another worker.

use tokio::sync::oneshot;

use crate::journal::TurnState;
use crate::secrets::BLANK;
use crate::tasks::error::StepResult;
use crate::tasks::host::stopped;
use crate::tasks::store::{Fact, Origin, Phase, TaskSettings, TurnKey};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::fault::{is_dead_thread, is_unmovable};
use crate::tasks::work::prompts::{feedback_on, giving_up_in, output_of, prompt_for};
use crate::tasks::work::sandbox::{options_for_turn, try_sandbox};
use crate::tasks::work::situation::Answer;
use crate::{Error, Turn};

pub(in crate::tasks::work) async fn take_turn(
    candidate: &mut Candidate<'_>,
    key: TurnKey,
) -> StepResult {
    let job = candidate.job;
    let earlier = candidate.record().turns.get(key);
    candidate.notes.earlier_failure = earlier.and_then(|turn| turn.failure.clone());
    candidate.situation.passed_gates = 0;
    candidate.situation.has_committed = false;
    write_feedback(candidate, key).await?;
    begin_editing(candidate).await?;
    try_sandbox(candidate).await?;
    store_settings(candidate).await?;
    candidate.enter(Phase::Turn).await?;

    let record = candidate.record();
    let mut prompt = prompt_for(key, &job.task, record, &job.run.options.turn)?;
    if let Some(budget) = candidate.situation.token_budget {
        prompt.options = prompt
            .options
            .token_limit(budget.saturating_sub(record.usage.total_tokens()));
    }
    prompt.options.task_ended = Some(candidate.task_ended.subscribe());
    let earlier_id = record.thread_id.clone();
    let options = options_for_turn(candidate);
    let outcome = candidate
        .store
        .run_turn(prompt, options, &candidate.stop.turns)
        .await?;

    // The journal begins a new conversation by itself if the CLI had not yet saved the old one.
    let record = candidate.record();
    if earlier_id.is_some() && earlier_id != record.thread_id && record.commands.sent_count() > 0 {
        candidate.apply(Fact::LostSteeredPrompts).await?;
    }
    match outcome {
        Ok(turn) => {
            candidate.situation.has_unsaved_turn = job.worker.is_some();
            Ok(take_answer(candidate, key, &turn, true)?)
        }
        Err(error) => {
            candidate.notes.has_turn_failed = true;
            candidate.situation.is_conversation_dead = is_conversation_dead(candidate, &error);
            Err(error.into())
        }
    }
}

/// Reads what the turns of earlier runs came to.
pub(in crate::tasks::work) async fn read_answers(candidate: &mut Candidate<'_>) -> StepResult {
    let own_prompts = candidate.job.task.inputs.len();
    let keys: Vec<_> = candidate
        .record()
        .turns
        .present()
        .filter(|(_, turn)| turn.state == TurnState::Completed)
        .map(|(key, _)| key)
        // The list may have lost a prompt since.
        .filter(|key| !matches!(key.origin, Origin::Own(number) if number > own_prompts))
        .collect();
    for key in keys {
        if let Some(turn) = candidate.store.completed_turn(key).await? {
            take_answer(candidate, key, &turn, false)?;
        }
    }
    Ok(())
}

fn take_answer(
    candidate: &mut Candidate<'_>,
    key: TurnKey,
    turn: &Turn,
    is_from_this_run: bool,
) -> crate::Result<()> {
    let (output, misfit) = match output_of(turn.final_response(), key, &candidate.job.task)? {
        Some(Ok(output)) => (Some(output), None),
        Some(Err(misfit)) => (None, Some(misfit)),
        None => (None, None),
    };
    let answer = Answer {
        misfit,
        reason_to_give_up: giving_up_in(turn.final_response(), key),
        refused_edits: turn.refused_edits(),
        is_from_this_run,
    };
    candidate.situation.answers.insert(key, answer);

    let result = &mut candidate.result;
    result.final_response = Some(turn.final_response().to_owned());
    result.output = output;
    if turn.final_response().contains(BLANK) {
        result.warn(format!(
            "the answer has {BLANK} where it had the value of a secret"
        ));
    }
    for warning in turn.warnings() {
        result.warn(warning.to_string());
    }
    Ok(())
}

/// The feedback is stored before its turn, because a turn's prompt must not change.
async fn write_feedback(candidate: &mut Candidate<'_>, key: TurnKey) -> StepResult {
    let rounds = &candidate.record().progress.rounds;
    let is_on_last_round = key.origin
        == Origin::Feedback {
            round: rounds.len(),
        };
    let Some(round) = rounds
        .last()
        .filter(|round| is_on_last_round && round.feedback.is_none())
    else {
        return Ok(());
    };
    let feedback = candidate
        .secrets()?
        .redacted(&feedback_on(round, &candidate.job.task));
    candidate.apply(Fact::WroteFeedback(feedback)).await
}

async fn begin_editing(candidate: &mut Candidate<'_>) -> StepResult {
    let Some(worktree) = &candidate.worktree else {
        return Ok(());
    };
    if candidate.stop.scripts.is_cancelled() {
        return Err(stopped().into());
    }
    worktree.check_directory()?;
    worktree.expect_changes();
    if !candidate.record().progress.has_edits {
        candidate.apply(Fact::BeganEditing).await?;
    }
    Ok(())
}

async fn store_settings(candidate: &mut Candidate<'_>) -> StepResult {
    if !candidate.store.is_lasting() {
        return Ok(());
    }
    let mut settings = TaskSettings::of(&candidate.job.task, &candidate.job.run.options);
    settings.has_had_full_access = candidate.has_had_full_access();
    Ok(candidate.store.store_settings(settings).await?)
}

/// Whether that error of a turn shows that only a new conversation could do the work.
fn is_conversation_dead(candidate: &Candidate<'_>, error: &Error) -> bool {
    let Candidate {
        situation, notes, ..
    } = candidate;
    let turns = candidate.record().turns.all();
    let is_dead =
        situation.retries_failed && is_dead_thread(error, notes.earlier_failure.as_ref(), turns);
    let cannot_move =
        candidate.job.worker.is_some() && !situation.has_completed_turn() && is_unmovable(error);
    notes.resumes_conversation && (is_dead || cannot_move)
}

/// Keeps a completed turn from being repeated if this worker is lost. A turn that fails needs no such
/// step, because it ends the task, and the worker then saves all of it.
pub(in crate::tasks::work) async fn save(candidate: &mut Candidate<'_>) -> StepResult {
    candidate.situation.has_unsaved_turn = false;
    let Some(worker) = &candidate.job.worker else {
        return Ok(());
    };
    let (answer, saved) = oneshot::channel();
    let _ = worker.saves.send((candidate.result.name.clone(), answer));
    saved.await.map_err(|_| stopped().into())
}
