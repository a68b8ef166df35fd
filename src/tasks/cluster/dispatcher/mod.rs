//! The run's side: gives tasks to workers, and takes their work into the journal and the repository.

mod assignment;
mod exchange;
mod execution;
mod watch;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Context;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures_util::future::join_all;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use temporalio_sdk::WorkerOptions;
use tokio_util::sync::CancellationToken;

use super::messages::{AssignmentId, base_ref, run_refs};
use super::redaction::Redaction;
use super::temporal::{Temporal, process_name};
use super::workflow::TaskWorkflow;
use crate::tasks::git::{Author, Remote, Repository};
use crate::tasks::options::{Cluster, RunOptions};
use crate::tasks::store::{Assignment, RunRecord, StateReader};
use crate::tasks::work::{Job, Permission, RunShared, TaskEnd};
use crate::tasks::workspace::remove_all;
use assignment::RemoteTask;
use execution::Execution;

/// No more tasks than this wait in the queue, where a higher priority can no longer overtake them.
const MAX_QUEUED: usize = 64;

pub(crate) struct Dispatcher {
    cluster: Cluster,
    temporal: Temporal,
    remote: Remote,
    repository: Repository,
    author: Author,
    redaction: Redaction,
    run_id: String,
    /// Parcels are kept here while they are on their way, and not in the user's repository.
    scratch: PathBuf,
    /// The names of the tasks whose assignment is open.
    open: Mutex<BTreeSet<String>>,
    /// How many tasks workers have now.
    held: AtomicUsize,
    /// It is woken when that number rises.
    runner: AtomicWaker,
    /// The tasks that no worker has begun are to be taken back.
    withdraw: CancellationToken,
    /// What has been warned of and has not yet passed.
    troubles: Mutex<BTreeSet<Trouble>>,
}

/// What every task would meet, and is told only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Server,
    Remote,
    NoWorker,
}

impl Dispatcher {
    /// Connects to the server, and pushes the base. It blocks.
    pub(crate) fn start(
        cluster: &Cluster,
        options: &RunOptions,
        repository: &Repository,
        record: &RunRecord,
        state: &Path,
    ) -> Result<Arc<Self>> {
        let run_id = record.id.clone().context("the run has no id")?;
        let queue = workflow_queue(&run_id);
        let temporal = Temporal::start(&cluster.address, &process_name(), || {
            // The workflow is so short that replaying it costs less than waiting for a dead run's cache.
            let options = WorkerOptions::new(queue).max_cached_workflows(0);
            Ok(options.register_workflow::<TaskWorkflow>()?.build())
        })?;
        let remote = Remote::new(&cluster.remote.0);
        remote
            .check_access(repository)
            .and_then(|()| remote.push_base(repository, &base_ref(&run_id)))
            .map_err(cannot_push)?;
        tracing::info!("This run is codex-supervisor/{run_id}, in Temporal and on the remote.");

        let scratch = state.canonicalize()?.join("snapshots");
        remove_all(&scratch).with_context(|| format!("cannot remove {scratch:?}"))?;
        Ok(Arc::new(Self {
            cluster: cluster.clone(),
            temporal,
            remote,
            repository: repository.clone(),
            author: repository.author()?,
            redaction: Redaction::new(options)?,
            run_id,
            scratch,
            open: Mutex::new(open_assignments(state)?),
            held: AtomicUsize::new(0),
            runner: AtomicWaker::new(),
            withdraw: CancellationToken::new(),
            troubles: Mutex::default(),
        }))
    }

    /// As on one machine, but whatever is more than a look-up is done by a worker.
    pub(crate) async fn run(
        self: &Arc<Self>,
        job: Arc<Job>,
        permission: Permission,
    ) -> Result<TaskEnd> {
        let dispatcher = self.clone();
        let work = async move {
            RemoteTask::new(&dispatcher, &job)
                .await?
                .run(permission)
                .await
        };
        tokio::select! {
            end = self.temporal.spawn(work) => end?,
            Err(error) = self.temporal.polling_ended() => Err(error),
        }
    }

    /// How many tasks to start so that a free worker finds one waiting. The context is woken when it rises.
    pub(crate) fn room(&self, context: &Context<'_>) -> usize {
        self.runner.register(context.waker());
        let held = self.held.load(Ordering::Relaxed);
        held + held.clamp(1, MAX_QUEUED)
    }

    /// Takes back the tasks that no worker has begun.
    pub(crate) fn withdraw_queued_tasks(&self) {
        self.withdraw.cancel();
    }

    /// Stops the tasks that a killed run has left with workers, and that the list no longer has.
    pub(crate) async fn abandon(&self, run: &RunShared, unlisted: &BTreeSet<String>) -> Result<()> {
        let names: Vec<_> = self.open.lock().intersection(unlisted).cloned().collect();
        for name in names {
            let (mut assignment, execution) = self.open_assignment(run, &name).await?;
            let terminate = async move { execution.terminate().await };
            if self.temporal.spawn(terminate).await?.is_ok() {
                assignment.is_open = false;
                self.store_assignment(run, &name, &assignment).await?;
            }
        }
        Ok(())
    }

    /// Removes what is left of the run on the remote, unless a later run will need that.
    pub(crate) async fn close(&self, run: &RunShared) {
        let _ = remove_all(&self.scratch);
        let open = self.open.lock().clone();
        if !open.is_empty() {
            join_all(open.iter().map(|name| self.ask_to_stop(run, name))).await;
            tracing::warn!(
                "workers may still have {} of the tasks, or work on them that has not arrived here: \
                 run the same command again to collect that",
                open.len()
            );
            return;
        }
        let refs = run_refs(&self.run_id);
        if let Err(cause) = self.remote.remove_refs(&self.repository, &refs).await {
            tracing::warn!("the refs below {refs} are left on the remote: {cause}");
        }
    }

    /// It does not wait for the worker, nor for a server that is away.
    async fn ask_to_stop(&self, run: &RunShared, name: &str) {
        if let Ok((_, execution)) = self.open_assignment(run, name).await {
            let _ = self
                .temporal
                .spawn(async move { execution.cancel().await })
                .await;
        }
    }

    async fn open_assignment(
        &self,
        run: &RunShared,
        name: &str,
    ) -> Result<(Assignment, Execution)> {
        let record = run.record_of(name).record().await?;
        let assignment = record.as_ref().map(Assignment::of).unwrap_or_default();
        let execution = self.execution(&self.id(name, assignment.number));
        Ok((assignment, execution))
    }

    async fn store_assignment(
        &self,
        run: &RunShared,
        name: &str,
        assignment: &Assignment,
    ) -> Result<()> {
        if let Some(journal) = &run.journal {
            let thread = journal.thread(name, Default::default());
            thread.set_assignment(json!(assignment)).await?;
        }
        if assignment.is_open {
            self.open.lock().insert(name.to_owned());
        } else {
            self.open.lock().remove(name);
        }
        Ok(())
    }

    fn id(&self, task_name: &str, number: u32) -> AssignmentId {
        let hash = Sha256::digest(task_name);
        AssignmentId {
            run: self.run_id.clone(),
            task: u64::from_be_bytes(*hash.first_chunk().unwrap_or(&[0; 8])),
            number,
        }
    }

    fn execution(&self, id: &AssignmentId) -> Execution {
        Execution::new(
            self.temporal.client.clone(),
            id.workflow_id(),
            workflow_queue(&self.run_id),
        )
    }

    fn warn_once(&self, trouble: Trouble, warning: &str) {
        if self.troubles.lock().insert(trouble) {
            tracing::warn!("{}", in_one_line(warning));
        }
    }

    fn trouble_has_passed(&self, trouble: Trouble) {
        self.troubles.lock().remove(&trouble);
    }

    /// Warns if the call has failed, which is then to be made again.
    fn note<T>(&self, trouble: Trouble, outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
        let subject = match trouble {
            Trouble::Remote => "the remote",
            _ => "Temporal",
        };
        match &outcome {
            Ok(_) => self.trouble_has_passed(trouble),
            Err(cause) => self.warn_once(trouble, &format!("waiting for {subject}: {cause}")),
        }
        outcome.ok()
    }

    /// Makes a call until it succeeds. The server or the remote may be away for any time.
    async fn persist<T, E, F>(&self, trouble: Trouble, call: impl Fn() -> F) -> T
    where
        E: std::fmt::Display,
        F: Future<Output = Result<T, E>>,
    {
        loop {
            if let Some(value) = self.note(trouble, call().await) {
                return value;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Git's messages have several.
fn in_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn cannot_push(cause: crate::Error) -> anyhow::Error {
    let mut message = format!("cannot push to the remote: {cause}");
    if message.contains("shallow") {
        message += "\nRun `git fetch --unshallow`, or use a remote that has the history already.";
    }
    anyhow!(message)
}

fn workflow_queue(run_id: &str) -> String {
    format!("codex-supervisor/{run_id}")
}

fn open_assignments(state: &Path) -> Result<BTreeSet<String>> {
    let state = StateReader::open(state)?;
    let mut open = BTreeSet::new();
    for name in state.journal().names()? {
        if Assignment::of(&state.record(&name)?).is_open {
            open.insert(name);
        }
    }
    Ok(open)
}
