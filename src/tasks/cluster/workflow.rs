//! The workflow and its activity, as Temporal's SDK has to see them.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use temporalio_client::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

use super::messages::{Outcome, Request, Update};

/// Temporal needs some limit. Turns and checks have their own.
const LONGEST_TASK: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The run itself executes these, on a queue of its own. So no frozen or busy worker can hold one up,
/// and a result waits in an open workflow, which never expires, for as long as the run is away.
#[workflow]
#[derive(Default)]
pub(super) struct TaskWorkflow;

#[workflow_methods]
impl TaskWorkflow {
    #[run(name = "codex-supervisor-task")]
    pub(in crate::tasks::cluster) async fn run(
        context: &mut WorkflowContext<Self>,
        request: Request,
    ) -> WorkflowResult<Outcome> {
        let retry = RetryPolicy::builder()
            .initial_interval(RETRY_DELAY)
            .backoff_coefficient(1.0)
            .build();
        let options = ActivityOptions::with_start_to_close_timeout(LONGEST_TASK)
            .task_queue(request.queue.clone())
            .heartbeat_timeout(request.lease.until_server_gives_up())
            .retry_policy(retry)
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
            .build();
        let request = serde_json::json!(request);
        Ok(context
            .execute_activity(TaskActivity::run, request, options)
            .await?)
    }

    /// The workflow does nothing with it. The worker reads it from the workflow's history.
    #[signal]
    pub(in crate::tasks::cluster) fn update(
        &mut self,
        _: &mut SyncWorkflowContext<Self>,
        _update: Update,
    ) {
    }
}

/// The request is not yet typed, because it may be of another version.
pub(super) struct TaskActivity(
    pub(super) Box<dyn Fn(ActivityContext, Value) -> BoxFuture<'static, ()> + Send + Sync>,
);

#[activities]
impl TaskActivity {
    /// The worker sends its heartbeats and its outcome by the task's token, and not through the SDK,
    /// which would not tell whether the server has accepted them.
    #[activity(name = "codex-supervisor-task")]
    pub(in crate::tasks::cluster) async fn run(
        self: std::sync::Arc<Self>,
        context: ActivityContext,
        request: Value,
    ) -> Result<Outcome, ActivityError> {
        self.0(context, request).await;
        Err(ActivityError::WillCompleteAsync)
    }
}
