//! A candidate's turns.

use anyhow::Result;
use jsonschema::Validator;
use tokio::sync::oneshot;

use super::Candidate;
use crate::budget::Overrun;
use crate::journal::{Failure, Source, TurnState};
use crate::tasks::host::stopped;
use crate::tasks::spec::Task;
use crate::tasks::store::{Phase, Prompt, TaskStatus};
use crate::{ErrorKind, Input, Turn, TurnOptions};

/// Stored runs have this as a turn's prompt, so it cannot change.
const ASK_AGAIN: &str =
    "Your last answer did not fit the output schema. Give it again so that it does.";

/// The task's own prompts. Their keys are their positions, from 1.
pub(crate) fn steps(task: &Task, options: &TurnOptions) -> Result<Vec<Prompt>> {
    let mut steps = Vec::new();
    for (position, input) in (1..).zip(&task.inputs) {
        let may_be_last = position == task.inputs.len();
        steps.push(step(
            task,
            options,
            position.to_string(),
            input.clone(),
            may_be_last,
        )?);
    }
    Ok(steps)
}

/// A turn that may be the last has the output schema.
pub(super) fn step(
    task: &Task,
    options: &TurnOptions,
    key: String,
    input: Input,
    may_be_last: bool,
) -> Result<Prompt> {
    let mut options = options.clone();
    if let Some(timeout) = task.own_timeout() {
        options = options.timeout(timeout);
    }
    if let Some(priority) = task.keys.priority {
        options = options.priority(priority);
    }
    if may_be_last && let Some(schema) = task.parsed_schema()? {
        options = options.with_schema(schema);
    }
    Ok(Prompt {
        key,
        input,
        options,
    })
}

impl Candidate<'_> {
    pub(super) async fn take_prompts(&mut self) -> Result<()> {
        let mut steps = steps(self.task, &self.run.options.turn)?;
        steps.extend_from_slice(&self.messages);
        // The list can gain a prompt after one was sent, and the last answer is that of the latest turn.
        let turns = self
            .earlier
            .as_ref()
            .map_or(&[][..], |record| &record.turns);
        let position_of = |step: &Prompt| turns.iter().position(|turn| turn.key == step.key);
        steps.sort_by_cached_key(|step| position_of(step).unwrap_or(usize::MAX));

        for step in steps {
            self.take_step(step).await?;
            if !self.is_on_course() {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn take_step(&mut self, step: Prompt) -> Result<()> {
        if step.options.get_output_schema().is_some()
            && let Some(validator) = self.task.validator()?
        {
            return self.take_turn_with_schema(step, &validator).await;
        }
        self.take_turn(&step).await
    }

    /// A failure of an earlier run stands, unless it is to be retried or a budget was the cause.
    async fn take_turn(&mut self, step: &Prompt) -> Result<()> {
        let record = self.thread.look_up(step).await?;
        let is_stored = record
            .as_ref()
            .is_some_and(|turn| turn.state == TurnState::Completed);
        if !is_stored {
            self.earlier_failure = record.and_then(|turn| turn.failure);
            if !self.may_begin_turn().await? {
                return Ok(());
            }
            self.begin_editing().await?;
            self.try_sandbox().await?;
            self.thread.store_settings(|| self.settings()).await?;
            self.enter(Phase::Turn).await?;
        }

        let outcome = self.run_turn(step).await?;
        self.error = outcome.as_ref().err().cloned();
        self.refused_edits
            .extend(outcome.iter().map(Turn::refused_edits));
        self.result
            .set_turn_outcome(outcome.map_err(|error| Failure::from(&error)));
        if self.result.status == TaskStatus::OverBudget {
            // The turn knew only what was left of the budget.
            self.end_if_over_budget().await?;
        }
        if !is_stored && self.is_on_course() {
            self.has_completed_turn = true;
            self.save_for_other_workers(step).await?;
        }
        Ok(())
    }

    /// Keeps a completed turn from being repeated if this worker is lost. A turn that fails needs no
    /// such step, because it ends the task, and the worker then saves all of it.
    async fn save_for_other_workers(&mut self, step: &Prompt) -> Result<()> {
        let Some(worker) = &self.job.worker else {
            return Ok(());
        };
        self.commit_turn(step).await?;
        let (answer, saved) = oneshot::channel();
        let _ = worker.saves.send((self.result.name.clone(), answer));
        saved.await.map_err(|_| stopped().into())
    }

    /// If not, the result says why.
    async fn may_begin_turn(&mut self) -> Result<bool> {
        if let Some(failure) = &self.earlier_failure
            && !self.retries_failure
            && failure.kind != ErrorKind::BudgetExceeded
        {
            self.result.set_turn_outcome(Err(failure.clone()));
            return Ok(false);
        }
        if self.end_if_over_budget().await? {
            return Ok(false);
        }
        if !self.may_run {
            self.result.status = TaskStatus::Pending;
        }
        Ok(self.may_run)
    }

    fn budget(&self) -> Option<u64> {
        Some(self.run.options.task_budget? / self.task.candidate_count() as u64)
    }

    /// Returns whether the task has used up its own budget, which is then its result.
    async fn end_if_over_budget(&mut self) -> Result<bool> {
        if self.budget().is_none() {
            return Ok(false);
        }
        let used = self.thread.tokens_used().await?;
        let Err(overrun) = Overrun::check(self.budget(), used) else {
            return Ok(false);
        };
        let mut failure = Failure::from(&overrun.to_error());
        failure.message += if self.task.candidate_count() == 1 {
            " by this task"
        } else {
            " by this candidate"
        };
        self.result.set_turn_outcome(Err(failure));
        Ok(true)
    }

    /// A turn whose answer does not fit has still done its work, so `--retry-failed` only asks for
    /// the answer again. Such turns have the keys `2.1`, `2.2` and so on, and each run adds at most
    /// one.
    async fn take_turn_with_schema(
        &mut self,
        mut step: Prompt,
        validator: &Validator,
    ) -> Result<()> {
        let first_key = step.key.clone();
        for repeat in 1.. {
            let record = self.thread.look_up(&step).await?;
            let is_from_earlier_run = record.is_some_and(|turn| turn.state == TurnState::Completed);
            self.take_turn(&step).await?;
            if !self.is_on_course() {
                break;
            }
            self.result.validate_answer(validator);
            if self.is_on_course() {
                break;
            }

            // An ephemeral thread cannot be asked again, so all that a retry can do is start over.
            if self.options.is_ephemeral() {
                self.needs_new_thread = is_from_earlier_run;
                break;
            }
            step.key = format!("{first_key}.{repeat}");
            step.input = ASK_AGAIN.into();
            let may_ask_again = self.retries_failure && is_from_earlier_run;
            let was_asked_again = self.thread.look_up(&step).await?.is_some();
            if !may_ask_again && !was_asked_again {
                break;
            }
        }
        Ok(())
    }

    async fn run_turn(&mut self, step: &Prompt) -> Result<crate::Result<Turn>> {
        let mut step = step.clone();
        if let Some(budget) = self.budget() {
            let used = self.thread.tokens_used().await?;
            step.options = step.options.token_limit(budget.saturating_sub(used));
        }
        let outcome = match self.thread.run(step, &self.stop.turns).await? {
            Ok((turn, Source::Stored)) => return Ok(Ok(turn)),
            Ok((turn, _)) => Ok(turn),
            Err(error) => Err(error),
        };
        self.result.is_from_this_run = true;
        self.result.attempts += match &outcome {
            Ok(turn) => turn.attempts(),
            Err(error) => error.attempts(),
        };
        Ok(outcome)
    }
}
