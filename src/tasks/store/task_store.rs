//! One task's record, and the way in which its steps change it. Without a journal, it is kept in memory.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::commands::Commands;
use super::events::{EventHub, RunEvent};
use super::fact::Fact;
use super::record::{LastEnd, TaskRecord};
use super::result::{CheckResult, TaskResult, TaskStatus};
use super::settings::TaskSettings;
use super::turn_key::TurnKey;
use crate::journal::{self, Failure, Journal, NamedThread, Result, TurnRecord, TurnState};
use crate::tasks::error::StepResult;
use crate::tasks::host::{Sessions, stopped};
use crate::tasks::spec::Answers;
use crate::{
    Callbacks, Codex, CodexOptions, ErrorKind, Input, Thread, ThreadOptions, Turn, TurnOptions,
};

/// One turn that a task asks for.
pub(crate) struct Prompt {
    pub(crate) key: TurnKey,
    pub(crate) input: Input,
    pub(crate) options: TurnOptions,
}

/// Where the records of a run's tasks are kept, and who hears of their changes.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) codex: Codex,
    pub(crate) journal: Option<Journal>,
    pub(crate) events: EventHub,
    /// Without a journal, it has the answers of the tasks that have ended.
    pub(crate) answers: Arc<Mutex<Answers>>,
}

impl Store {
    /// Reads the record of a task or of a candidate.
    pub(crate) async fn open(&self, name: &str) -> Result<TaskStore> {
        let mut task = TaskStore {
            record: TaskRecord::new(name),
            store: self.clone(),
            plain_thread: None,
        };
        task.read().await?;
        Ok(task)
    }

    /// The final answer of a task that has ended.
    pub(crate) async fn answer_of(&self, name: &str) -> Result<String> {
        let answer = match self.journal {
            Some(_) => self.open(name).await?.record.last_end.result.final_response,
            None => self.answers.lock().get(name).cloned(),
        };
        Ok(answer.unwrap_or_default())
    }

    /// Forgets how the task last ended. A reader then shows it as pending, even if it is new.
    pub(crate) async fn set_pending(&self, name: &str) -> Result<()> {
        let Some(journal) = &self.journal else {
            return Ok(());
        };
        let thread = journal.thread(name, ThreadOptions::new());
        thread.set_note(json!(TaskResult::pending(name))).await
    }
}

pub(crate) struct TaskStore {
    record: TaskRecord,
    store: Store,
    /// Without a journal, it holds the conversation from the first turn on.
    plain_thread: Option<Thread>,
}

impl TaskStore {
    pub(crate) fn record(&self) -> &TaskRecord {
        &self.record
    }

    /// Whether a later run could take the task up.
    pub(crate) fn is_lasting(&self) -> bool {
        self.store.journal.is_some()
    }

    /// Brings in the commands as the run has them. The run stores them itself.
    pub(crate) fn set_commands(&mut self, commands: Commands) {
        self.record.commands = commands;
    }

    /// Changes the record, stores that, and then tells of it.
    pub(crate) async fn apply(&mut self, fact: Fact) -> Result<()> {
        let event = event_of(&fact, &self.record);
        let leaves_conversation = fact.leaves_conversation();
        fact.apply_to(&mut self.record);
        if let Some(thread) = self.thread() {
            let progress = json!(self.record.progress);
            if leaves_conversation {
                thread.start_task_over(progress).await?;
                self.read_turns().await?;
            } else {
                thread.set_progress(progress).await?;
            }
        }
        if let Some(event) = event {
            self.store.events.emit(event);
        }
        Ok(())
    }

    pub(crate) async fn store_end(
        &mut self,
        result: &TaskResult,
        is_left_for_next_run: bool,
    ) -> Result<()> {
        self.record.last_end = LastEnd {
            result: result.clone(),
            is_left_for_next_run,
        };
        match self.thread() {
            Some(thread) => thread.set_note(json!(self.record.last_end)).await,
            None => {
                let answer = result.final_response.clone().unwrap_or_default();
                self.store
                    .answers
                    .lock()
                    .insert(self.record.name.clone(), answer);
                Ok(())
            }
        }
    }

    /// Has the next run take up this task's failure without being asked to.
    pub(crate) async fn leave_for_next_run(&mut self) -> Result<()> {
        let result = self.record.last_end.result.clone();
        if result.status == TaskStatus::Pending {
            return Ok(());
        }
        self.store_end(&result, true).await
    }

    pub(crate) async fn store_settings(&mut self, settings: TaskSettings) -> Result<()> {
        if let Some(thread) = self.thread() {
            thread.set_settings(json!(settings)).await?;
        }
        self.record.settings = Some(settings);
        Ok(())
    }

    /// The result of a turn that an earlier run has completed.
    pub(crate) async fn completed_turn(&self, key: TurnKey) -> Result<Option<Turn>> {
        match self.thread() {
            Some(thread) => thread.completed_turn(key.to_string()).await,
            None => Ok(None),
        }
    }

    /// Runs a turn, and records it. One that is stopped has ended too when this returns.
    pub(crate) async fn run_turn(
        &mut self,
        prompt: Prompt,
        options: ThreadOptions,
        stop: &CancellationToken,
    ) -> Result<crate::Result<Turn>> {
        let Some(journal) = &self.store.journal else {
            return Ok(self.run_plain_turn(prompt, options, stop).await);
        };
        let (events, name) = (self.store.events.clone(), self.record.name.clone());
        let tell = move || events.emit(RunEvent::Logged { name: name.clone() });
        let thread = journal
            .thread(&self.record.name, options)
            .on_event_stored(tell);
        let key = prompt.key.to_string();
        let turn = thread.run(&key, prompt.input, prompt.options);
        let outcome = match stop.run_until_cancelled(turn).await {
            Some(Ok((turn, _))) => Ok(turn),
            Some(Err(journal::Error::Codex(error))) => Err(error),
            Some(Err(error)) => return Err(error),
            None => {
                thread.wait_until_idle().await;
                Err(stopped())
            }
        };
        self.read_turns().await?;
        Ok(outcome)
    }

    async fn run_plain_turn(
        &mut self,
        prompt: Prompt,
        options: ThreadOptions,
        stop: &CancellationToken,
    ) -> crate::Result<Turn> {
        let record = &mut self.record;
        let start = || self.store.codex.start_thread(options.label(&record.name));
        let thread = self.plain_thread.get_or_insert_with(start);
        let turn = thread.run_streamed(prompt.input, prompt.options, Callbacks::new())?;
        if stop
            .run_until_cancelled(turn.clone().into_future())
            .await
            .is_none()
        {
            turn.cancel();
        }
        let outcome = turn.await;

        let spend = thread.spend();
        record.thread_id = thread.id();
        record.usage = spend.usage;
        record.has_unknown_cost |= match &outcome {
            // The total that a completed turn reports includes what was not reported before.
            Ok(turn) => turn.has_untold_usage(),
            Err(_) => spend.unmetered > 0,
        };
        record.turns.push(record_of_turn(prompt.key, &outcome));
        outcome
    }

    /// Gives this machine's CLI the conversation as a worker has left it. Otherwise the CLI would not
    /// find the thread, or would resume it as it was when it last ran here.
    pub(crate) async fn bring_conversation_here(&self, options: &CodexOptions) -> StepResult {
        if let (Some(thread), Some(id)) = (self.thread(), &self.record.thread_id)
            && let Some(conversation) = thread.conversation().await?
        {
            let written = Sessions::of(options)?.write(id, &conversation.path, &conversation.text);
            let action = "cannot write the conversation to the CLI's home";
            written.map_err(|cause| crate::Error::from_io(ErrorKind::Spawn, action, &cause))?;
        }
        Ok(())
    }

    /// Reads what the journal has recorded by itself. The run's commands may be newer than its own.
    async fn read_turns(&mut self) -> Result<()> {
        let commands = std::mem::take(&mut self.record.commands);
        self.read().await?;
        self.record.commands = commands;
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        if let Some(thread) = self.thread()
            && let Some(stored) = thread.record().await?
        {
            let unreadable =
                |cause| journal::Error::unreadable(thread.folder(), &self.record.name, cause);
            self.record = TaskRecord::parse(stored).map_err(unreadable)?;
        }
        Ok(())
    }

    fn thread(&self) -> Option<NamedThread> {
        let journal = self.store.journal.as_ref()?;
        Some(journal.thread(&self.record.name, ThreadOptions::new()))
    }
}

/// What listeners are told of a fact that is about to be applied to that record.
fn event_of(fact: &Fact, record: &TaskRecord) -> Option<RunEvent> {
    let name = record.name.clone();
    Some(match fact {
        Fact::Entered(phase) => RunEvent::PhaseChanged {
            name,
            phase: Some(*phase),
        },
        Fact::EndedWork => RunEvent::PhaseChanged { name, phase: None },
        Fact::Committed { change, .. } => RunEvent::Committed {
            name,
            commit: change.commit.to_string(),
        },
        Fact::Checked { round, .. } => RunEvent::Checked {
            name,
            check: CheckResult::of(round, record.progress.rounds.len() + 1),
        },
        _ => return None,
    })
}

/// What a journal would have recorded, but for the prompt.
fn record_of_turn(key: TurnKey, outcome: &crate::Result<Turn>) -> TurnRecord {
    let (state, attempts) = match outcome {
        Ok(turn) => (TurnState::Completed, turn.attempts()),
        Err(error) => (TurnState::Failed, error.attempts()),
    };
    TurnRecord {
        key: key.to_string(),
        prompt: String::new(),
        state,
        continued: false,
        attempts,
        failure: outcome.as_ref().err().map(Failure::from),
    }
}
