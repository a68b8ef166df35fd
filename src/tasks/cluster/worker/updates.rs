//! What a run tells a worker about a task that it has: prompts, the budget, and when to stop.

use std::time::Duration;

use futures_util::StreamExt;
use temporalio_client::{Client, WorkflowFetchHistoryOptions, WorkflowHandle};
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use crate::tasks::cluster::messages::Update;
use crate::tasks::cluster::temporal::value_of;
use crate::tasks::cluster::workflow::TaskWorkflow;
use crate::tasks::host::raise_usage_of_group;
use crate::tasks::store::{TaskCommand, TaskStatus};
use crate::tasks::work::Job;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// It reads the workflow's history, which tells of a change at once, where a heartbeat would take its
/// time. Each event may be read more than once.
pub(super) struct Updates<'a> {
    pub(super) workflow: WorkflowHandle<Client, TaskWorkflow>,
    pub(super) job: &'a Job,
    pub(super) lease: &'a Lease,
}

impl Updates<'_> {
    /// Takes in what was sent before this worker had the task, and before any of its turns runs.
    pub(super) async fn catch_up(&self) {
        self.read(false, &self.job.stop.scripts).await;
    }

    /// A prompt that is being steered when `done` is cancelled is still seen to its end.
    pub(super) async fn follow(&self, done: &CancellationToken) {
        self.read(true, done).await;
    }

    async fn read(&self, waits: bool, done: &CancellationToken) {
        let options = WorkflowFetchHistoryOptions::builder()
            .wait_new_event(waits)
            .build();
        let mut history = self.workflow.fetch_history(options.clone());
        while let Some(Some(event)) = done.run_until_cancelled(history.next()).await {
            match event {
                Ok(event) => self.take(event).await,
                Err(_) => {
                    done.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE))
                        .await;
                    history = self.workflow.fetch_history(options.clone());
                }
            }
        }
    }

    async fn take(&self, event: HistoryEvent) {
        match event.attributes {
            Some(Attributes::WorkflowExecutionCancelRequestedEventAttributes(_)) => {
                self.lease.recalled.cancel()
            }
            Some(Attributes::WorkflowExecutionTerminatedEventAttributes(_)) => {
                self.lease.lost.cancel()
            }
            Some(Attributes::WorkflowExecutionSignaledEventAttributes(signal)) => {
                match value_of(signal.input.as_ref()) {
                    Some(Update::Prompt { id, prompt }) => self.take_prompt(id, prompt).await,
                    Some(Update::OverBudget { used }) => self.use_up_budget(used),
                    None => {}
                }
            }
            _ => {}
        }
    }

    async fn take_prompt(&self, id: u64, prompt: String) {
        let job = self.job;
        let input = crate::Input::from(prompt.as_str());
        let steering = {
            let mut commands = job.commands.lock();
            let is_known = commands.messages().any(|(known, ..)| known == id);
            let command = TaskCommand::Send { id, prompt };
            if is_known || commands.add(&command, TaskStatus::Running, false).is_err() {
                return;
            }
            tracing::info!("{}: a prompt has been sent", job.task.name);
            let Some(steering) = job.run.turn_to_steer(&job.task, &job.task.name) else {
                return;
            };
            commands.begin_steering(id);
            steering
        };
        let has_arrived = steering.steer(input).await.is_ok();
        job.commands.lock().end_steering(id, has_arrived);
    }

    fn use_up_budget(&self, used: u64) {
        // The group is this task's alone, and nothing reports what it has spent.
        if raise_usage_of_group(&self.job.run.options.thread, used) {
            tracing::info!("{}: the run has reached its budget", self.job.task.name);
        }
    }
}
