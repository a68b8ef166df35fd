//! How a run carries out the commands of a controller or a handle. Each is answered once it is on disk.

use std::sync::Arc;

use serde_json::json;

use super::errands::{Done, store_as_pending};
use super::run::Run;
use super::run_handle::{ReplySender, Request};
use crate::journal::Edit;
use crate::tasks::control::{Caller, Command, Effect, Listener, NewReview, edit_for_reviews};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::host::known_secrets;
use crate::tasks::plan::AdditionPlan;
use crate::tasks::spec::Task;
use crate::tasks::store::{RunEvent, TaskCommand, TaskStatus};

/// Whoever waits for what has become of a command.
pub(super) enum Asker {
    Controller(Caller),
    Handle(ReplySender),
}

impl Asker {
    fn answer(self, answer: Result<Effect>) {
        match self {
            Self::Controller(caller) => caller.answer(answer.map_err(|error| error.to_string())),
            Self::Handle(sender) => drop(sender.send(answer)),
        }
    }
}

/// What a command has changed, and the journal has yet to learn.
#[derive(Default)]
struct Changes {
    edits: Vec<Edit>,
    /// The names of the tasks that it has added.
    added: Option<Vec<String>>,
    /// They are told once the edits are stored.
    events: Vec<RunEvent>,
    /// Those of them that have no record yet.
    new_tasks: Vec<Arc<Task>>,
}

impl From<Vec<Edit>> for Changes {
    fn from(edits: Vec<Edit>) -> Self {
        Self {
            edits,
            ..Self::default()
        }
    }
}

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

    pub(super) fn take_request(&mut self, request: Request, asker: Asker) {
        let (effect, mut changes) = match self.carry_out(request) {
            Ok(carried_out) => carried_out,
            Err(refusal) => return asker.answer(Err(refusal)),
        };
        let done = match changes.added.take() {
            Some(names) => {
                self.unstored_lists += 1;
                Done::Listed(names)
            }
            None => Done::Stored(std::mem::take(&mut changes.events)),
        };
        self.store(changes, Some((asker, effect)), done);
    }

    fn store(&mut self, changes: Changes, answer: Option<(Asker, Effect)>, done: Done) {
        let run = self.shared.clone();
        let writes: Vec<_> = match &run.store.journal {
            Some(journal) => changes
                .edits
                .into_iter()
                .map(|edit| journal.store(edit))
                .collect(),
            None => Vec::new(),
        };
        self.errands.push(Box::pin(async move {
            let store_all = async {
                futures_util::future::try_join_all(writes).await?;
                store_as_pending(&run, changes.new_tasks).await
            };
            let stored = store_all.await;
            if let Some((asker, effect)) = answer {
                asker.answer(stored.clone().map(|()| effect));
            }
            stored?;
            Ok(done)
        }));
    }

    fn carry_out(&mut self, request: Request) -> Result<(Effect, Changes)> {
        let options = &self.shared.options;
        let listed = || Vec::from_iter(self.entries.iter().map(|entry| &*entry.task));
        match request {
            Request::Add(tasks) => {
                // The next run would stop their workers before the program could add them again.
                refuse_unless!(
                    !options.has_cluster(),
                    "with RunOptions::cluster, a task has to be stored: use Controller::add"
                );
                let plan = AdditionPlan::of_tasks(tasks, &listed(), options, &self.record)?;
                Ok((self.effect_of_new_work(), self.add(plan)?))
            }
            Request::Command(Command::Add(rows)) => {
                let plan = AdditionPlan::of_rows(&rows, &listed(), options, &self.record)?;
                let mut changes = self.add(plan)?;
                changes.edits.push(Edit::AddTasks(rows));
                Ok((self.effect_of_new_work(), changes))
            }
            Request::Command(Command::ForTask { name, command }) => {
                let (effect, edits) = self.give_command(&name, &command)?;
                Ok((effect, edits.into()))
            }
            Request::Command(Command::Jobs(jobs)) => {
                self.set_jobs(jobs.get());
                Ok((
                    Effect::Applied,
                    vec![Edit::RunRecord(json!(self.record))].into(),
                ))
            }
            Request::Command(Command::Review(reviews)) => {
                Ok((Effect::Applied, self.take_reviews(&reviews)))
            }
            Request::Command(Command::Publication(edit)) => {
                let tasks = edit.link.iter().flat_map(|link| link.tasks.clone());
                let changes = Changes {
                    edits: vec![edit.to_edit()],
                    events: tasks.map(|name| RunEvent::Published { name }).collect(),
                    ..Changes::default()
                };
                Ok((Effect::Applied, changes))
            }
            Request::Command(Command::Drain) => {
                tracing::info!("draining: the running tasks finish, and no more start");
                self.scheduler.drain();
                self.drained.cancel();
                Ok((Effect::Applied, Changes::default()))
            }
        }
    }

    fn take_reviews(&mut self, reviews: &[NewReview]) -> Changes {
        if reviews.iter().any(NewReview::changes_landing) {
            self.outdate_landing();
        }
        let event_of = |review: &NewReview| RunEvent::Reviewed {
            name: review.name.clone(),
        };
        Changes {
            edits: vec![edit_for_reviews(reviews)],
            events: reviews.iter().map(event_of).collect(),
            ..Changes::default()
        }
    }

    fn set_jobs(&mut self, jobs: usize) {
        self.record.jobs = Some(jobs);
        self.scheduler.set_jobs(jobs);
        self.has_fixed_jobs = true;
        self.shared.store.codex.set_max_running_turns(jobs);
        if self.shared.options.check_jobs.is_none() {
            self.shared.scripts.allow_at_least(jobs);
        }
    }

    fn add(&mut self, mut plan: AdditionPlan) -> Result<Changes> {
        let first_index = self.entries.len();
        let state = self.shared.options.state.as_deref();
        self.worktrees
            .add(plan.repositories, first_index, &mut plan.run_record, state)
            .map_err(Error::refused)?;
        self.record = plan.run_record;
        self.add_tasks(plan.tasks, plan.graph, plan.commands);
        self.earlier_statuses.extend(plan.statuses);
        let names = self.entries[first_index..]
            .iter()
            .map(|entry| entry.task.name.clone());
        Ok(Changes {
            edits: [Edit::RunRecord(json!(self.record))]
                .into_iter()
                .chain(plan.new_redos)
                .collect(),
            events: Vec::new(),
            added: Some(names.collect()),
            new_tasks: self.new_tasks_from(first_index),
        })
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
        let options = &self.shared.options;
        refuse_unless!(
            options.state.is_some() || matches!(command, TaskCommand::Cancel),
            "a task can be taken up again only if the run has RunOptions::state"
        );
        let thread = options.thread_of(&self.entries[index].task);
        let is_ephemeral = thread.is_ephemeral();
        command
            .check_for(&known_secrets(&options.codex, thread)?)
            .map_err(Error::refused)?;
        let status = self.status_of(index);
        let entry = &mut self.entries[index];
        let commands = entry.commands.clone();
        let added = commands.lock().add(command, status, is_ephemeral);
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
        let steering = self.shared.turn_to_steer(&entry.task, &entry.task.name);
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
        self.store(vec![edit].into(), None, Done::Stored(Vec::from_iter(event)));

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
