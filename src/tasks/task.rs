//! Runs one task, with or without a journal.

use anyhow::Result;
use jsonschema::Validator;
use serde_json::json;

use super::fault::{self, Circumstances, SharedFault};
use super::list::Task;
use super::result::{TaskResult, TaskStatus};
use super::settings::{RunOptions, TaskSettings};
use crate::budget::Overrun;
use crate::journal::{self, Failure, NamedThread, Source, ThreadRecord, TurnRecord, TurnState};
use crate::{Error, ErrorKind, Input, RetryPolicy, Thread, Turn, TurnOptions};

/// The key in a task's note which says that its failure was not its own.
const LEFT_FOR_NEXT_RUN: &str = "left-for-next-run";

/// Stored runs have this as a turn's prompt, so it cannot change.
const ASK_AGAIN: &str =
    "Your last answer did not fit the output schema. Give it again so that it does.";

/// One turn that a task asks for.
pub(super) struct Step {
    /// Its position in the task, from 1.
    pub(super) key: String,
    pub(super) input: Input,
    pub(super) options: TurnOptions,
}

/// The task's turns in order. The last one has the output schema.
pub(super) fn steps(task: &Task, options: &TurnOptions) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for (position, input) in (1..).zip(&task.inputs) {
        let mut options = options.clone();
        if let Some(timeout) = task.timeout {
            options = options.timeout(timeout);
        }
        if position == task.inputs.len()
            && let Some(schema) = task.output_schema()?
        {
            options = options.with_schema(schema);
        }
        steps.push(Step {
            key: position.to_string(),
            input: input.clone(),
            options,
        });
    }
    Ok(steps)
}

pub(super) enum TaskThread {
    Plain(Thread),
    Journalled(Box<NamedThread>),
}

impl TaskThread {
    /// It fails if the journal has another prompt, images or schema under the step's key.
    pub(super) async fn look_up(&self, step: &Step) -> Result<Option<TurnRecord>> {
        let Self::Journalled(thread) = self else {
            return Ok(None);
        };
        match thread.look_up(&step.key, &step.input, &step.options).await {
            // The input is unusable, as when another task has removed an image. Running the turn
            // will report that.
            Err(journal::Error::Codex(_)) => Ok(None),
            found => Ok(found?),
        }
    }

    async fn record(&self) -> Result<Option<ThreadRecord>> {
        match self {
            Self::Plain(_) => Ok(None),
            Self::Journalled(thread) => Ok(thread.record().await?),
        }
    }

    async fn tokens_used(&self) -> Result<u64> {
        let usage = match self {
            Self::Plain(thread) => thread.spend().usage,
            Self::Journalled(_) => self
                .record()
                .await?
                .map(|record| record.usage)
                .unwrap_or_default(),
        };
        Ok(usage.total_tokens())
    }

    /// Completes the result with what is known of the whole thread, and stores it if there is a
    /// journal.
    pub(super) async fn fill_in_and_store(&self, result: &mut TaskResult) -> Result<()> {
        match self {
            Self::Plain(thread) => {
                result.thread_id = thread.id();
                result.set_usage(thread.spend().usage);
            }
            Self::Journalled(thread) => {
                if let Some(record) = thread.record().await? {
                    result.take_counts_from(&record);
                }
                thread.set_note(json!(result)).await?;
            }
        }
        Ok(())
    }

    /// Has the next run take up this task's failure without being asked to.
    pub(super) async fn leave_for_next_run(&self) -> Result<()> {
        if let Self::Journalled(thread) = self
            && let Some(mut record) = thread.record().await?
            && let Some(note) = record.note.as_object_mut()
        {
            note.insert(LEFT_FOR_NEXT_RUN.to_owned(), true.into());
            thread.set_note(record.note).await?;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct TaskEnd {
    /// It is pending if the task needed a turn and might not run one.
    pub(super) result: TaskResult,
    pub(super) fault: Option<SharedFault>,
}

/// A task that fails is a result. An error means that the journal is unusable.
pub(super) async fn run_task(
    task: &Task,
    thread: TaskThread,
    settings: &RunOptions,
    may_run: bool,
) -> Result<TaskEnd> {
    let earlier = thread.record().await?;
    let was_left = earlier
        .as_ref()
        .is_some_and(|record| record.note[LEFT_FOR_NEXT_RUN] == true);
    let mut run = TaskRun {
        task,
        settings,
        thread,
        may_run,
        retries_failure: settings.retry_failed || was_left,
        result: TaskResult::pending(&task.name),
        earlier_failure: None,
        error: None,
        needs_new_thread: false,
    };
    run.take_steps().await?;
    if settings.retry_failed
        && let Some(earlier) = earlier
        && earlier.thread_id.is_some()
        && (run.needs_new_thread || run.has_dead_thread(&earlier.turns))
    {
        run.start_over().await?;
    }

    if run.result.status != TaskStatus::Pending {
        run.thread.fill_in_and_store(&mut run.result).await?;
    }
    // A turn that never got a slot has kept its earlier failure.
    if was_left
        && run
            .error
            .as_ref()
            .is_some_and(|error| error.attempts() == 0)
    {
        run.thread.leave_for_next_run().await?;
    }
    let fault = run.shared_fault(was_left);
    Ok(TaskEnd {
        result: run.result,
        fault,
    })
}

struct TaskRun<'a> {
    task: &'a Task,
    settings: &'a RunOptions,
    thread: TaskThread,
    may_run: bool,
    retries_failure: bool,
    result: TaskResult,
    /// How the latest step failed in an earlier run.
    earlier_failure: Option<Failure>,
    /// How the latest step failed in this run.
    error: Option<Error>,
    needs_new_thread: bool,
}

impl TaskRun<'_> {
    async fn take_steps(&mut self) -> Result<()> {
        for step in steps(self.task, &self.settings.turn)? {
            if step.options.get_output_schema().is_some()
                && let Some(validator) = self.task.validator()?
            {
                self.take_step_with_schema(step, &validator).await?;
            } else {
                self.take_step(&step).await?;
            }
            if self.result.status != TaskStatus::Completed {
                break;
            }
        }
        Ok(())
    }

    /// A failure of an earlier run stands, unless it is to be retried or a budget was the cause.
    async fn take_step(&mut self, step: &Step) -> Result<()> {
        let record = self.thread.look_up(step).await?;
        let is_stored = record
            .as_ref()
            .is_some_and(|turn| turn.state == TurnState::Completed);
        self.earlier_failure = record.and_then(|turn| turn.failure);
        if let Some(failure) = &self.earlier_failure
            && !self.retries_failure
            && failure.kind != ErrorKind::BudgetExceeded
        {
            self.result.set_turn_outcome(Err(failure.clone()));
            return Ok(());
        }
        if !is_stored && self.end_if_over_budget().await? {
            return Ok(());
        }
        if !is_stored && !self.may_run {
            self.result.status = TaskStatus::Pending;
            return Ok(());
        }
        if !is_stored && let TaskThread::Journalled(thread) = &self.thread {
            let settings = TaskSettings::of(self.task, self.settings);
            thread.set_settings(json!(settings)).await?;
        }

        let outcome = self.run_turn(step).await?;
        self.error = outcome.as_ref().err().cloned();
        self.result
            .set_turn_outcome(outcome.map_err(|error| Failure::from(&error)));
        if self.result.status == TaskStatus::OverBudget {
            // The turn knew only what was left of the budget.
            self.end_if_over_budget().await?;
        }
        Ok(())
    }

    /// Returns whether the task has used up its own budget, which is then its result.
    async fn end_if_over_budget(&mut self) -> Result<bool> {
        if self.settings.task_budget.is_none() {
            return Ok(false);
        }
        let used = self.thread.tokens_used().await?;
        let Err(overrun) = Overrun::check(self.settings.task_budget, used) else {
            return Ok(false);
        };
        let mut failure = Failure::from(&overrun.to_error());
        failure.message += " by this task";
        self.result.set_turn_outcome(Err(failure));
        Ok(true)
    }

    /// A turn whose answer does not fit has still done its work, so `--retry-failed` only asks for
    /// the answer again. Such turns have the keys `2.1`, `2.2` and so on, and each run adds at most
    /// one.
    async fn take_step_with_schema(&mut self, mut step: Step, validator: &Validator) -> Result<()> {
        let first_key = step.key.clone();
        for round in 1.. {
            let record = self.thread.look_up(&step).await?;
            let is_from_earlier_run = record.is_some_and(|turn| turn.state == TurnState::Completed);
            self.take_step(&step).await?;
            if self.result.status != TaskStatus::Completed {
                break;
            }
            self.result.validate_answer(validator);
            if self.result.status == TaskStatus::Completed {
                break;
            }

            // An ephemeral thread cannot be asked again, so all that a retry can do is start over.
            if self.settings.thread.is_ephemeral() {
                self.needs_new_thread = is_from_earlier_run;
                break;
            }
            step.key = format!("{first_key}.{round}");
            step.input = ASK_AGAIN.into();
            let may_ask_again = self.retries_failure && is_from_earlier_run;
            let was_asked_again = self.thread.look_up(&step).await?.is_some();
            if !may_ask_again && !was_asked_again {
                break;
            }
        }
        Ok(())
    }

    async fn run_turn(&mut self, step: &Step) -> Result<crate::Result<Turn>> {
        let input = step.input.clone();
        let mut options = step.options.clone();
        if let Some(budget) = self.settings.task_budget {
            let used = self.thread.tokens_used().await?;
            options = options.token_limit(budget.saturating_sub(used));
        }
        let outcome = match &self.thread {
            TaskThread::Plain(thread) => thread.run_with(input, options).await,
            TaskThread::Journalled(thread) => match thread.run(&step.key, input, options).await {
                Ok((turn, Source::Stored)) => return Ok(Ok(turn)),
                Ok((turn, _)) => Ok(turn),
                Err(journal::Error::Codex(error)) => Err(error),
                Err(error) => return Err(error.into()),
            },
        };
        self.result.is_from_this_run = true;
        self.result.attempts += match &outcome {
            Ok(turn) => turn.attempts(),
            Err(error) => error.attempts(),
        };
        Ok(outcome)
    }

    fn has_dead_thread(&self, turns: &[TurnRecord]) -> bool {
        let earlier = self.earlier_failure.as_ref();
        self.error
            .as_ref()
            .is_some_and(|error| fault::is_dead_thread(error, earlier, turns))
    }

    async fn start_over(&mut self) -> Result<()> {
        if let TaskThread::Journalled(thread) = &self.thread {
            thread.start_over().await?;
        }
        self.result = TaskResult::pending(&self.task.name);
        self.take_steps().await
    }

    fn shared_fault(&self, was_left: bool) -> Option<SharedFault> {
        let retry = self.settings.turn.retry.as_ref();
        let mut circumstances = Circumstances {
            has_own_model: self.task.model.is_some(),
            waited_out_outages: retry.is_some_and(RetryPolicy::waits_out_outages),
            earlier_message: None,
        };
        if was_left && let Some(failure) = &self.earlier_failure {
            circumstances.earlier_message = Some(&failure.message);
        }
        fault::shared_fault(self.error.as_ref()?, &circumstances)
    }
}
