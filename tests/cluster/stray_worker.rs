//! A worker of another program, which takes one task and hands it back with a heartbeat of its own.

#![expect(
    dead_code,
    reason = "the macro makes a constant for workflows, and none here calls the activity"
)]

use std::sync::Arc;

use serde_json::Value;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::sync::Notify;

use crate::newer_run::connect;

struct Stray {
    heartbeat: Value,
    has_taken_task: Arc<Notify>,
}

#[activities]
impl Stray {
    #[activity(name = "codex-supervisor-task")]
    async fn task(
        self: Arc<Self>,
        context: ActivityContext,
        _request: Value,
    ) -> Result<Value, ActivityError> {
        context
            .record_heartbeat(self.heartbeat.clone())
            .await
            .unwrap();
        self.has_taken_task.notify_one();
        Err(std::io::Error::other("it is not for this worker").into())
    }
}

/// Returns once the server has the task back.
#[tokio::main]
pub(crate) async fn leave_heartbeat(address: &str, heartbeat: Value) {
    let has_taken_task = Arc::new(Notify::new());
    let stray = Stray {
        heartbeat,
        has_taken_task: has_taken_task.clone(),
    };
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    let options = WorkerOptions::new("queue").register_activities(stray);
    let mut worker = Worker::new(&runtime, connect(address).await, options.build()).unwrap();
    let shut_down = worker.shutdown_handle();
    let leave = async {
        has_taken_task.notified().await;
        shut_down();
    };
    let (end, ()) = tokio::join!(worker.run(), leave);
    end.unwrap();
}
