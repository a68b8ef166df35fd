//! The calls to Temporal about one workflow. An error is a clause on why the server has not done it.

use std::time::Duration;

use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowStartError,
};
use temporalio_client::{
    Client, WorkflowHandle, WorkflowIdConflictPolicy, WorkflowIdReusePolicy, WorkflowStartOptions,
};
use temporalio_common::protos::temporal::api::enums::v1::PendingActivityState;
use temporalio_common::protos::temporal::api::workflow::v1::PendingActivityInfo;
use tokio::time::timeout;

use crate::secrets::shorten;
use crate::tasks::cluster::messages::{Heartbeat, Outcome, Request, Update};
use crate::tasks::cluster::temporal::{in_brief, value_of};
use crate::tasks::cluster::workflow::TaskWorkflow;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// If the run is killed in the middle of a step of the workflow, the next one waits this long.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const SUMMARY_CHARS: usize = 80;

type Result<T> = std::result::Result<T, String>;

pub(super) struct Execution {
    client: Client,
    id: String,
    queue: String,
}

/// What the server knows of the activity.
#[derive(Default)]
pub(super) struct Sighting {
    /// The worker that has it now.
    pub(super) worker: Option<String>,
    pub(super) heartbeat: Heartbeat,
    /// Why it was last taken from a worker.
    pub(super) setback: Option<String>,
}

impl Execution {
    pub(super) fn new(client: Client, id: String, queue: String) -> Self {
        Self { client, id, queue }
    }

    fn handle(&self) -> WorkflowHandle<Client, TaskWorkflow> {
        self.client.get_workflow_handle(&self.id)
    }

    /// It is safe to call again.
    pub(super) async fn start(&self, request: &Request, task_name: &str) -> Result<()> {
        let options = WorkflowStartOptions::new(&self.queue, &self.id)
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .task_timeout(STEP_TIMEOUT)
            .static_summary(shorten(task_name, SUMMARY_CHARS))
            .build();
        let start = self
            .client
            .start_workflow(TaskWorkflow::run, request.clone(), options);
        match in_time(start).await? {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(in_brief(&error.into())),
        }
    }

    /// Waits for the workflow's end. `None` if it was cancelled or terminated, or is not there.
    pub(super) async fn outcome(&self) -> Result<Option<Outcome>> {
        use WorkflowGetResultError::{Cancelled, Failed, NotFound, Terminated, TimedOut};

        match self.handle().get_result(Default::default()).await {
            Ok(outcome) => Ok(Some(outcome)),
            Err(Cancelled { .. } | Failed(_) | NotFound(_) | Terminated { .. } | TimedOut) => {
                Ok(None)
            }
            Err(error) => Err(in_brief(&error.into())),
        }
    }

    /// `None` before the activity is queued, and after it has ended.
    pub(super) async fn look(&self) -> Result<Option<Sighting>> {
        let handle = self.handle();
        let description = unless_gone(in_time(handle.describe(Default::default())).await?)?;
        let activity = description.and_then(|found| found.into_raw().pending_activities.pop());
        Ok(activity.map(sighting_of))
    }

    pub(super) async fn send(&self, update: Update) -> Result<()> {
        let handle = self.handle();
        let signal = handle.signal(TaskWorkflow::update, update, Default::default());
        unless_gone(in_time(signal).await?).map(drop)
    }

    /// Unlike a cancel, it leaves the worker no way to hand in its work.
    pub(super) async fn terminate(&self) -> Result<()> {
        let handle = self.handle();
        unless_gone(in_time(handle.terminate(Default::default())).await?).map(drop)
    }

    pub(super) async fn cancel(&self) -> Result<()> {
        let handle = self.handle();
        unless_gone(in_time(handle.cancel(Default::default())).await?).map(drop)
    }
}

fn sighting_of(activity: PendingActivityInfo) -> Sighting {
    let is_held = activity.state() != PendingActivityState::Scheduled;
    let setback = activity.last_failure.map(|failure| {
        if failure.is_timeout().is_some() {
            return "its worker was lost, so another is to go on from its last finished turn"
                .into();
        }
        failure.message
    });
    Sighting {
        worker: is_held.then_some(activity.last_worker_identity),
        heartbeat: value_of(activity.heartbeat_details.as_ref()).unwrap_or_default(),
        setback,
    }
}

async fn in_time<T>(call: impl Future<Output = T>) -> Result<T> {
    let answer = timeout(CALL_TIMEOUT, call).await;
    answer.map_err(|_| "it does not answer".to_owned())
}

/// [`Execution::outcome`] tells of a workflow that has ended.
fn unless_gone<T>(answer: std::result::Result<T, WorkflowInteractionError>) -> Result<Option<T>> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
        Err(error) => Err(in_brief(&error.into())),
    }
}
