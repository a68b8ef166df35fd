//! Runs one task, with or without a journal.

use anyhow::Result;
use jsonschema::Validator;
use serde_json::json;

use super::list::Task;
use super::result::{Status, TaskResult};
use crate::journal::{self, Failure, NamedThread, Source, TurnRecord, TurnState};
use crate::{Input, Thread, Turn, TurnOptions};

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
        if position == task.inputs.len()
            && let Some(schema) = task.output_schema()?
        {
            options = options.output_schema(schema);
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

    /// Completes the result with what is known of the whole thread, and stores it if there is a
    /// journal.
    pub(super) async fn finish(&self, result: &mut TaskResult) -> Result<()> {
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
}

/// A task that fails is a result. An error means that the journal is unusable.
pub(super) async fn run_task(
    task: &Task,
    thread: TaskThread,
    options: &TurnOptions,
    retry_failed: bool,
) -> Result<TaskResult> {
    let mut run = TaskRun {
        thread,
        retry_failed,
        result: TaskResult::pending(&task.name),
    };
    for step in steps(task, options)? {
        if step.options.get_output_schema().is_some()
            && let Some(validator) = task.validator()?
        {
            run.take_step_with_schema(step, &validator).await?;
        } else {
            run.take_step(&step).await?;
        }
        if run.result.status != Status::Completed {
            break;
        }
    }
    run.thread.finish(&mut run.result).await?;
    Ok(run.result)
}

struct TaskRun {
    thread: TaskThread,
    retry_failed: bool,
    result: TaskResult,
}

impl TaskRun {
    /// A failure of an earlier run stands, unless failures are to be retried.
    async fn take_step(&mut self, step: &Step) -> Result<()> {
        if !self.retry_failed
            && let Some(record) = self.thread.look_up(step).await?
            && let Some(failure) = record.failure
        {
            self.result.set_turn_outcome(Err(failure));
            return Ok(());
        }
        let outcome = self.run_turn(step).await?;
        self.result.set_turn_outcome(outcome);
        Ok(())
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
            if self.result.status != Status::Completed {
                break;
            }
            self.result.validate_answer(validator);
            if self.result.status == Status::Completed {
                break;
            }

            step.key = format!("{first_key}.{round}");
            step.input = ASK_AGAIN.into();
            let may_ask_again = self.retry_failed && is_from_earlier_run;
            let was_asked_again = self.thread.look_up(&step).await?.is_some();
            if !may_ask_again && !was_asked_again {
                break;
            }
        }
        Ok(())
    }

    async fn run_turn(&mut self, step: &Step) -> Result<Result<Turn, Failure>> {
        let input = step.input.clone();
        let options = step.options.clone();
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
        Ok(outcome.map_err(|error| Failure::from(&error)))
    }
}
