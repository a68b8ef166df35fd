//! The connection to Temporal, and the threads on which all that uses it runs.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use temporalio_client::envconfig::{ConfigError, LoadClientConfigProfileOptions};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{IntoRequest, Status};
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::common::v1::Payloads;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::runtime::{Builder, Handle};
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// With two, reading a long log does not hold up the heartbeats.
const THREADS: usize = 2;

/// Dropping it ends the threads, and all that was spawned on them.
pub(super) struct Temporal {
    pub(super) client: Client,
    runtime: Handle,
    stop_polling: CancellationToken,
    /// It has the cause if polling has ended unasked.
    polling_end: Arc<SetOnce<Result<(), String>>>,
    _close: DropGuard,
}

impl Temporal {
    /// Connects, and polls for what `poll_for` returns. It blocks until the server has answered.
    pub(super) fn start(
        address: &str,
        identity: &str,
        poll_for: impl FnOnce() -> Result<WorkerOptions> + Send + 'static,
    ) -> Result<Self> {
        let options = options_for(address, identity).context("bad settings for Temporal")?;
        let (sender, started) = mpsc::channel();
        let run = move || {
            let mut builder = Builder::new_multi_thread();
            let runtime = builder.worker_threads(THREADS).enable_all().build();
            // The SDK's worker cannot move between threads, so it is made and run on this one.
            let served = runtime
                .map_err(anyhow::Error::from)
                .and_then(|runtime| runtime.block_on(serve(options, poll_for, &sender)));
            if let Err(error) = served {
                let _ = sender.send(Err(error));
            }
        };
        thread::Builder::new()
            .name("codex-temporal".into())
            .spawn(run)?;
        let started = started.recv()?;
        started.map_err(|cause| anyhow!("cannot use Temporal at {address}: {}", in_brief(&cause)))
    }

    /// The work stops if the future is dropped.
    pub(super) fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(self.runtime.spawn(work));
        async { Ok(task.await?) }
    }

    pub(super) fn stop_polling(&self) {
        self.stop_polling.cancel();
    }

    /// It fails if polling has ended for a reason that no retry helps with, such as a revoked key.
    pub(super) async fn polling_ended(&self) -> Result<()> {
        match self.polling_end.wait().await {
            Ok(()) => Ok(()),
            Err(cause) => bail!("Temporal can no longer be used: {cause}"),
        }
    }
}

fn options_for(address: &str, identity: &str) -> Result<(ConnectionOptions, ClientOptions)> {
    let mut profile = load_client_config_profile(LoadClientConfigProfileOptions::default(), None)
        .map_err(first_line)?;
    profile.address = Some(address.to_owned());
    let namespace = profile
        .namespace
        .clone()
        .unwrap_or_else(|| "default".into());
    let mut connection = ConnectionOptions::try_from(profile).map_err(first_line)?;
    connection.identity = identity.to_owned();
    Ok((connection, ClientOptions::new(namespace).build()))
}

/// The other lines quote the config file, which may have a key in it.
fn first_line(error: ConfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

async fn serve(
    (connection, client): (ConnectionOptions, ClientOptions),
    poll_for: impl FnOnce() -> Result<WorkerOptions>,
    started: &mpsc::Sender<Result<Temporal>>,
) -> Result<()> {
    let connected = timeout(CONNECT_TIMEOUT, connect(connection, client)).await;
    let client = connected.map_err(|_| anyhow!("it does not answer"))??;
    let quiet = RuntimeOptions::builder().heartbeat_interval(None).build();
    let runtime = Runtime::from_current_tokio(quiet.map_err(anyhow::Error::msg)?)?;
    let mut options = poll_for()?;
    // The default is a hash of the whole executable.
    options.deployment_options =
        WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").to_owned());
    let mut worker = Worker::new(&runtime, client.clone(), options)?;

    let closed = CancellationToken::new();
    let stop_polling = CancellationToken::new();
    let polling_end = Arc::new(SetOnce::new());
    let _ = started.send(Ok(Temporal {
        client,
        runtime: Handle::current(),
        stop_polling: stop_polling.clone(),
        polling_end: polling_end.clone(),
        _close: closed.clone().drop_guard(),
    }));

    let shut_down = worker.shutdown_handle();
    let shut_down_when_asked = async {
        stop_polling.cancelled().await;
        shut_down();
    };
    let poll = async {
        let end = worker.run().await;
        let _ = polling_end.set(end.map_err(|cause| in_brief(&cause.into())));
    };
    let forever = async { tokio::join!(poll, shut_down_when_asked, std::future::pending::<()>()) };
    closed.run_until_cancelled(forever).await;
    Ok(())
}

async fn connect(connection: ConnectionOptions, options: ClientOptions) -> Result<Client> {
    let request = DescribeNamespaceRequest {
        namespace: options.namespace.clone(),
        ..Default::default()
    };
    let mut client = Client::new(Connection::connect(connection).await?, options)?;
    client.describe_namespace(request.into_request()).await?;
    Ok(client)
}

/// The SDK's errors repeat their causes, with all of gRPC's metadata.
pub(super) fn in_brief(error: &anyhow::Error) -> String {
    let cause = error.root_cause();
    match cause.downcast_ref::<Status>() {
        Some(status) if status.message().is_empty() => status.code().to_string(),
        Some(status) => status.message().to_owned(),
        None if cause.to_string().contains("InvalidContentType") => {
            "it does not speak TLS, which an API key turns on unless TEMPORAL_TLS is false"
                .to_owned()
        }
        None => cause.to_string(),
    }
}

/// A value that was sent as JSON. `None` if it is missing, or is not of this version.
pub(super) fn value_of<T: DeserializeOwned>(payloads: Option<&Payloads>) -> Option<T> {
    serde_json::from_slice(&payloads?.payloads.first()?.data).ok()
}

/// A name that tells this process from those of other machines.
pub(super) fn process_name() -> String {
    let host = rustix::system::uname();
    format!(
        "{}@{}",
        std::process::id(),
        host.nodename().to_string_lossy()
    )
}
