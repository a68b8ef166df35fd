//! Runs one task, with or without a journal.

use std::path::PathBuf;

use anyhow::Result;
use codex_supervisor::journal::{
    self, Failure, Journal, NamedThread, Source, TurnRecord, TurnState,
};
use codex_supervisor::{Codex, CodexOptions, Input, Thread, ThreadOptions, Turn, TurnOptions};
use jsonschema::Validator;
use serde_json::{Value, json};

use crate::report::{Report, Status};
use crate::task_list::Task;

/// Part of stored runs, which have this as a turn's prompt: it cannot change.
const ASK_AGAIN: &str =
    "Your last answer did not fit the output schema. Give it again so that it does.";

pub(crate) struct Settings {
    pub(crate) codex: CodexOptions,
    pub(crate) thread: ThreadOptions,
    pub(crate) turn: TurnOptions,
    pub(crate) state: Option<PathBuf>,
    pub(crate) jobs: usize,
    pub(crate) retry_failed: bool,
}

pub(crate) struct Runner {
    pub(crate) codex: Codex,
    pub(crate) journal: Option<Journal>,
    thread_options: ThreadOptions,
    turn_options: TurnOptions,
    retry_failed: bool,
}

/// One turn to ask for. Its key is its position in the task, from 1.
struct Ask {
    key: String,
    input: Input,
    options: TurnOptions,
}

enum Agent {
    Plain(Thread),
    Kept(Box<NamedThread>),
}

impl Runner {
    pub(crate) fn new(
        Settings {
            codex,
            thread,
            turn,
            state,
            retry_failed,
            ..
        }: Settings,
    ) -> Result<Self> {
        let journal = state
            .map(|state| Journal::open(state, codex.clone()))
            .transpose()?;
        let codex = journal
            .as_ref()
            .map_or_else(|| Codex::new(codex), |journal| Ok(journal.codex().clone()))?;
        Ok(Self {
            codex,
            journal,
            thread_options: thread,
            turn_options: turn,
            retry_failed,
        })
    }

    pub(crate) async fn close(&self) {
        match &self.journal {
            Some(journal) => journal.close().await,
            None => self.codex.shutdown().await,
        }
    }

    /// Fails if the journal has another task under this name. Returns whether the task is new to
    /// it.
    pub(crate) async fn check(&self, task: &Task) -> Result<bool> {
        let (agent, mut is_new) = (self.agent(task), true);
        for ask in self.asks(task, task.output_schema()?.map(|(schema, _)| schema)) {
            is_new &= agent.look_up(&ask).await?.is_none();
        }
        Ok(is_new)
    }

    /// Lets `status` show a task that has not begun.
    pub(crate) async fn register(&self, task: &Task) -> Result<()> {
        self.agent(task).keep(&mut Report::new(&task.name)).await
    }

    /// A task that fails is a report. An error means that the journal is unusable.
    pub(crate) async fn run(&self, task: &Task) -> Result<Report> {
        let (agent, mut report) = (self.agent(task), Report::new(&task.name));
        let (schema, validator) = task.output_schema()?.unzip();
        for ask in self.asks(task, schema) {
            if let Some(validator) = validator
                .as_ref()
                .filter(|_| ask.options.get_output_schema().is_some())
            {
                self.ask_until_valid(&agent, ask, validator, &mut report)
                    .await?;
            } else if !self.ask(&agent, &ask, &mut report).await? {
                break;
            }
        }
        agent.keep(&mut report).await.map(|()| report)
    }

    /// Returns whether the turn completed.
    async fn ask(&self, agent: &Agent, ask: &Ask, report: &mut Report) -> Result<bool> {
        let earlier = if self.retry_failed {
            None
        } else {
            agent.look_up(ask).await?
        };
        let outcome = match earlier.and_then(|turn| turn.failure) {
            Some(failure) => Err(failure),
            None => agent.run(ask, report).await?,
        };
        *report = Report {
            attempts: report.attempts,
            is_news: report.is_news,
            ..Report::new(&report.name)
        };
        match outcome {
            Ok(turn) => {
                (report.status, report.final_response) =
                    (Status::Completed, Some(turn.final_response().into()))
            }
            Err(failure) => report.fail(failure),
        }
        Ok(report.status == Status::Completed)
    }

    /// A turn whose answer does not fit has still done its work, so `--retry-failed` only asks for
    /// the answer again. Such turns have the keys `2.1`, `2.2` and so on, and each run adds at most
    /// one.
    async fn ask_until_valid(
        &self,
        agent: &Agent,
        mut ask: Ask,
        validator: &Validator,
        report: &mut Report,
    ) -> Result<()> {
        let first_key = ask.key.clone();
        for round in 1.. {
            let is_stored = agent
                .look_up(&ask)
                .await?
                .is_some_and(|turn| turn.state == TurnState::Completed);
            if !self.ask(agent, &ask, report).await? || report.validate(validator) {
                break;
            }
            ask = Ask {
                key: format!("{first_key}.{round}"),
                input: ASK_AGAIN.into(),
                options: ask.options,
            };
            if !(self.retry_failed && is_stored) && agent.look_up(&ask).await?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn agent(&self, task: &Task) -> Agent {
        let options = task
            .model
            .iter()
            .fold(self.thread_options.clone(), ThreadOptions::model);
        let options = task
            .working_directory
            .iter()
            .fold(options, ThreadOptions::working_directory);
        match &self.journal {
            Some(journal) => Agent::Kept(Box::new(journal.thread(&task.name, options))),
            None => Agent::Plain(self.codex.start_thread(options.label(&task.name))),
        }
    }

    fn asks(&self, task: &Task, mut schema: Option<Value>) -> Vec<Ask> {
        let ask = |(position, input): (usize, &Input)| {
            let schema = schema.take_if(|_| position == task.inputs.len());
            let options = schema
                .into_iter()
                .fold(self.turn_options.clone(), TurnOptions::output_schema);
            Ask {
                key: position.to_string(),
                input: input.clone(),
                options,
            }
        };
        (1..).zip(&task.inputs).map(ask).collect()
    }
}

impl Agent {
    async fn look_up(&self, ask: &Ask) -> Result<Option<TurnRecord>> {
        let Self::Kept(thread) = self else {
            return Ok(None);
        };
        match thread.look_up(&ask.key, &ask.input, &ask.options).await {
            // Such as an image that another task removed. Running the turn reports it.
            Err(journal::Error::Codex(_)) => Ok(None),
            found => Ok(found?),
        }
    }

    async fn run(&self, ask: &Ask, report: &mut Report) -> Result<Result<Turn, Failure>> {
        let (input, options) = (ask.input.clone(), ask.options.clone());
        let outcome = match self {
            Self::Plain(thread) => thread.run_with(input, options).await,
            Self::Kept(thread) => match thread.run(&ask.key, input, options).await {
                Ok((turn, Source::Stored)) => return Ok(Ok(turn)),
                Ok((turn, _)) => Ok(turn),
                Err(journal::Error::Codex(error)) => Err(error),
                Err(error) => return Err(error.into()),
            },
        };
        report.is_news = true;
        report.attempts += outcome
            .as_ref()
            .map_or_else(codex_supervisor::Error::attempts, Turn::attempts);
        Ok(outcome.map_err(|error| Failure::from(&error)))
    }

    /// Completes the report with what is known of the whole thread, and stores it if there is a
    /// journal.
    async fn keep(&self, report: &mut Report) -> Result<()> {
        match self {
            Self::Plain(thread) => {
                report.thread_id = thread.id();
                report.usage = Some(thread.spend().usage).filter(|usage| usage.total_tokens() > 0);
            }
            Self::Kept(thread) => {
                thread
                    .record()
                    .await?
                    .inspect(|record| report.count(record));
                thread.set_note(json!(report)).await?;
            }
        }
        Ok(())
    }
}
