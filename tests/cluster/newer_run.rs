//! A workflow that gives workers any request, as the run of a later release might.

use std::time::Duration;

use serde_json::Value;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, Url, WorkflowStartOptions,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult,
};

use crate::support::PATIENCE;

struct OnWorkers;

#[activities]
impl OnWorkers {
    /// Only its name and its types are used here.
    #[activity(name = "codex-supervisor-task")]
    async fn task(_: ActivityContext, request: Value) -> Result<Value, ActivityError> {
        Ok(request)
    }
}

#[workflow]
#[derive(Default)]
struct NewerRun;

#[workflow_methods]
impl NewerRun {
    #[run]
    async fn run(context: &mut WorkflowContext<Self>, request: Value) -> WorkflowResult<Value> {
        let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(60));
        let options = options.task_queue("queue".to_owned()).build();
        Ok(context
            .execute_activity(OnWorkers::task, request, options)
            .await?)
    }
}

pub(crate) async fn connect(address: &str) -> Client {
    let url = Url::parse(&format!("http://{address}")).unwrap();
    let connection = Connection::connect(ConnectionOptions::new(url).build())
        .await
        .unwrap();
    Client::new(connection, ClientOptions::new("default").build()).unwrap()
}

/// Returns the worker's answer.
#[tokio::main]
pub(crate) async fn ask(address: &str, request: Value) -> Value {
    let client = connect(address).await;
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    let options = WorkerOptions::new("newer")
        .register_workflow::<NewerRun>()
        .unwrap();
    let mut worker = Worker::new(&runtime, client.clone(), options.build()).unwrap();

    let options = WorkflowStartOptions::new("newer", "newer")
        .execution_timeout(PATIENCE)
        .build();
    let workflow = client
        .start_workflow(NewerRun::run, request, options)
        .await
        .unwrap();
    tokio::select! {
        answer = workflow.get_result(Default::default()) => answer.unwrap(),
        end = worker.run() => panic!("the workflow's worker has ended: {end:?}"),
    }
}
