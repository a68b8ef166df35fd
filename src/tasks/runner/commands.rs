//! How a run carries out the commands of a controller. Each is answered once it is on disk.

use serde_json::json;

use super::errands::Done;
use super::run::Run;
use crate::journal::Edit;
use crate::tasks::control::{Caller, Command, Effect, Listener};
use crate::tasks::error::{Error, Result};
use crate::tasks::plan::AdditionPlan;
use crate::tasks::store::{RunEvent, TaskCommand, TaskStatus};

impl Run {
    /// A run that cannot be controlled is still worth running.
    pub(super) fn listen(&mut self) {
        let Some(folder) = &self.shared.options.state else {
            return;
        };
        match Listener::bind(folder, &self.shared.store) {
            Ok(listener) => self.listener = Some(listener),
            Err(cause) => {
                tracing::warn!("this run takes no commands, as it has no socket: {cause}")
            }
        }
    }

    pub(super) fn take_command(&mut self, command: Command, caller: Caller) {
        let added = match &command {
            Command::Add(rows) => Some(rows.iter().map(|(name, _)| name.clone()).collect()),
            _ => None,
        };
        match (self.carry_out(command), added) {
            (Ok((effect, edits)), Some(names)) => {
                self.unstored_lists += 1;
                self.store(edits, Some((caller, effect)), Done::Listed(names));
            }
            (Ok((effect, edits)), None) => {
                self.store(edits, Some((caller, effect)), Done::Stored(None))
            }
            (Err(refusal), _) => caller.answer(Err(refusal.to_string())),
        }
    }

    fn store(&mut self, edits: Vec<Edit>, answer: Option<(Caller, Effect)>, done: Done) {
        let Some(journal) = &self.shared.store.journal else {
            return;
        };
        let writes: Vec<_> = edits.into_iter().map(|edit| journal.store(edit)).collect();
        self.errands.push(Box::pin(async move {
            let stored = futures_util::future::try_join_all(writes).await;
            if let Some((caller, effect)) = answer {
                caller.answer(stored.as_ref().map(|_| effect).map_err(ToString::to_string));
            }
            stored?;
            Ok(done)
        }));
    }

    /// Returns what has to be stored.
    fn carry_out(&mut self, command: Command) -> Result<(Effect, Vec<Edit>)> {
        match command {
            Command::ForTask { name, command } => return self.give_command(&name, &command),
            Command::Add(rows) => return self.add_rows(rows),
            Command::Jobs(jobs) => self.set_jobs(jobs.get()),
            Command::Drain => {
                tracing::info!("draining: the running tasks finish, and no more start");
                self.scheduler.drain();
            }
        }
        Ok((Effect::Applied, Vec::new()))
    }

    fn set_jobs(&mut self, jobs: usize) {
        self.scheduler.set_jobs(jobs);
        self.has_fixed_jobs = true;
        self.shared.store.codex.set_max_running_turns(jobs);
        if self.shared.options.check_jobs.is_none() {
            self.shared.scripts.allow_at_least(jobs);
        }
    }

    fn add_rows(&mut self, rows: Vec<(String, String)>) -> Result<(Effect, Vec<Edit>)> {
        let options = &self.shared.options;
        let listed: Vec<_> = self.entries.iter().map(|entry| &*entry.task).collect();
        let mut plan = AdditionPlan::new(&rows, &listed, options, &self.record)?;
        self.worktrees
            .add(
                plan.repositories,
                listed.len(),
                &mut plan.run_record,
                options.state.as_deref(),
            )
            .map_err(Error::refused)?;
        self.record = plan.run_record;
        self.add_tasks(plan.tasks, plan.graph);
        let edits = vec![Edit::RunRecord(json!(self.record)), Edit::AddTasks(rows)];
        Ok((self.effect_of_new_work(), edits))
    }

    fn effect_of_new_work(&self) -> Effect {
        if self.scheduler.starts_tasks() {
            Effect::Applied
        } else {
            Effect::Recorded
        }
    }

    fn give_command(&mut self, name: &str, command: &TaskCommand) -> Result<(Effect, Vec<Edit>)> {
        let index = self
            .entries
            .iter()
            .position(|entry| entry.task.name == name);
        let index = index.ok_or_else(|| Error::Refused(format!("the run has no task {name:?}")))?;
        command
            .check_for(&self.shared.options.secrets()?)
            .map_err(Error::refused)?;
        let status = self.status_of(index);
        let entry = &mut self.entries[index];
        let commands = entry.commands.clone();
        let added = commands
            .lock()
            .add(command, status, self.record.is_ephemeral);
        added.map_err(|cause| Error::Refused(format!("the task {name:?}: {cause:#}")))?;
        entry.has_unreported_command = true;
        let edits = vec![commands.lock().to_edit(name)];

        let is_running = self.running.contains_key(&index);
        let effect = match command {
            TaskCommand::Send { id, prompt } if self.steer(index, *id, prompt) => {
                return Ok((Effect::Steering, edits));
            }
            TaskCommand::Send { .. } if is_running => Effect::Applied,
            TaskCommand::Cancel => Effect::Applied,
            TaskCommand::Send { .. } | TaskCommand::Redo => self.effect_of_new_work(),
        };
        match self.running.get_mut(&index) {
            Some(running) => {
                running.has_new_command = true;
                if !matches!(command, TaskCommand::Send { .. }) {
                    running.stop.trigger();
                }
            }
            None => self.queue_again(index),
        }
        Ok((effect, edits))
    }

    /// A task that an earlier run has completed stays so, even if this one has yet to look it up.
    fn status_of(&self, index: usize) -> TaskStatus {
        let entry = &self.entries[index];
        let is_untouched = !entry.has_unreported_command && !self.running.contains_key(&index);
        match (
            self.scheduler.status_of(index),
            self.earlier_statuses.get(&entry.task.name),
        ) {
            (Some(status), _) => status,
            (None, Some(&earlier)) if is_untouched => earlier,
            (None, _) => TaskStatus::Pending,
        }
    }

    /// Returns whether the task has a turn that can be steered. Candidates each need the prompt, so
    /// they get it as a turn.
    fn steer(&mut self, index: usize, id: u64, prompt: &str) -> bool {
        let entry = &self.entries[index];
        let steering = self.shared.turn_to_steer(&entry.task.name);
        let (Some(running), Some(steering)) = (self.running.get_mut(&index), steering) else {
            return false;
        };
        if running.stop.turns.is_cancelled() {
            return false;
        }
        running.steering += 1;
        entry.commands.lock().begin_steering(id);
        let input = crate::Input::from(prompt);
        self.errands.push(Box::pin(async move {
            let has_arrived = steering.steer(input).await.is_ok();
            Ok(Done::Steered {
                index,
                id,
                has_arrived,
            })
        }));
        true
    }

    pub(super) fn steered(&mut self, index: usize, id: u64, has_arrived: bool) {
        let entry = &self.entries[index];
        entry.commands.lock().end_steering(id, has_arrived);
        let edit = entry.commands.lock().to_edit(&entry.task.name);
        let name = entry.task.name.clone();
        let event = has_arrived.then_some(RunEvent::Steered { name });
        self.store(vec![edit], None, Done::Stored(event));

        let Some(running) = self.running.get_mut(&index) else {
            return;
        };
        running.steering -= 1;
        running.has_new_command |= !has_arrived;
        if let Some(end) = running.end.take() {
            self.task_ended(index, end);
        }
    }
}
