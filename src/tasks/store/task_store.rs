//! One task's record, and the way in which its steps change it. Without a journal, it is kept in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::commands::Commands;
use super::events::{EventHub, RunEvent};
use super::fact::Fact;
use super::landing::{LandingPart, parse_entries};
use super::progress::Progress;
use super::pull_request::show_pull_request;
use super::record::{LastEnd, TaskRecord};
use super::repair_view::{look_at_repair, put_back};
use super::result::{CheckResult, TaskResult, TaskStatus};
use super::review::ReviewedCommit;
use super::settings::TaskSettings;
use super::status::{StoredTask, result_of_task};
use super::turn_key::{TurnKey, key_in_repair};
use crate::journal::{
    self, Edit, Failure, Journal, LandingEntry, NamedThread, Result, TurnRecord, TurnState,
};
use crate::tasks::error::StepResult;
use crate::tasks::git::BranchState;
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
            repaired_task: None,
            store: self.clone(),
            plain_thread: None,
        };
        task.read().await?;
        Ok(task)
    }

    /// Reads the record that has the conversation behind a task's branch: its own, or that of its winner.
    pub(crate) async fn open_kept_thread(&self, name: &str) -> Result<TaskStore> {
        let task = self.open(name).await?;
        let winner = task.record.progress.winner;
        match winner.and_then(|winner| task.record.candidate_names().into_iter().nth(winner)) {
            Some(winner) => self.open(&winner).await,
            None => Ok(task),
        }
    }

    /// Reads the record of that thread's latest repair.
    pub(crate) async fn open_repair(&self, name: &str) -> Result<TaskStore> {
        let mut repair = self.open(name).await?;
        repair.repaired_task = look_at_repair(&mut repair.record);
        Ok(repair)
    }

    /// What a reader would show of a task whose branch is in place.
    pub(crate) async fn result_of(&self, name: &str) -> Result<TaskResult> {
        let record = self.open(name).await?.record;
        let mut candidates = Vec::new();
        for name in record.candidate_names() {
            candidates.push(self.open(&name).await?.record);
        }
        let task = StoredTask {
            record,
            candidates,
            branch: BranchState::InPlace,
        };
        let mut result = result_of_task(&task, true);
        self.add_review_and_pull_request_to(&mut result).await?;
        Ok(result)
    }

    pub(crate) async fn add_review_and_pull_request_to(
        &self,
        result: &mut TaskResult,
    ) -> Result<()> {
        let reviews = self
            .landing_entries::<ReviewedCommit>(Some(&result.name))
            .await?;
        reviews.values().for_each(|review| review.write_to(result));
        let own = self
            .landing_entries(Some(&result.name))
            .await?
            .into_values()
            .next();
        let landed = self
            .landing_entries(Some(&result.name))
            .await?
            .into_values()
            .next();
        show_pull_request(own, landed, result);
        Ok(())
    }

    /// All entries of a kind by their names, or else the one with that name.
    pub(crate) async fn landing_entries<T: LandingPart>(
        &self,
        name: Option<&str>,
    ) -> Result<BTreeMap<String, T>> {
        let Some(journal) = &self.journal else {
            return Ok(BTreeMap::new());
        };
        let entries = parse_entries(journal.landing_entries(T::KIND, name).await?);
        entries.map_err(|cause| journal::Error::storage(journal.folder(), cause))
    }

    /// They are stored together, and are on disk when it returns.
    pub(crate) async fn store_landing(&self, entries: Vec<LandingEntry>) -> Result<()> {
        match &self.journal {
            Some(journal) => journal.store(Edit::Landing(entries)).await,
            None => Ok(()),
        }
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
    /// If the record is that of a repair, this is the progress of its task, as a part of which it is stored.
    repaired_task: Option<Progress>,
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
            let progress = &self.record.progress;
            match &mut self.repaired_task {
                Some(task) => {
                    put_back(progress, leaves_conversation, task);
                    thread.set_progress(json!(task)).await?;
                }
                None if leaves_conversation => thread.start_task_over(json!(progress)).await?,
                None => thread.set_progress(json!(progress)).await?,
            }
            if leaves_conversation {
                self.read_turns().await?;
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
            // The landing stores how a repair has ended, and the task's own result stays.
            Some(_) if self.repaired_task.is_some() => Ok(()),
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
            Some(thread) => thread.completed_turn(self.text_of(key)).await,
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
        let key = self.text_of(prompt.key);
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
            if self.repaired_task.is_some() {
                self.repaired_task = look_at_repair(&mut self.record);
            }
        }
        Ok(())
    }

    /// The key as the journal has it.
    fn text_of(&self, key: TurnKey) -> String {
        match &self.repaired_task {
            Some(task) => key_in_repair(task.repairs.len(), key),
            None => key.to_string(),
        }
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
