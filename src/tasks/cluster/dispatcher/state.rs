//! What all of a run's assignments share: the server, the remote, and which of them are open.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use temporalio_sdk::WorkerOptions;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::checkout_limits::check_checkout;
use super::execution::Execution;
use crate::tasks::cluster::messages::{AssignmentId, base_ref, run_refs};
use crate::tasks::cluster::redaction::Redaction;
use crate::tasks::cluster::tags::pack_tags;
use crate::tasks::cluster::temporal::{Temporal, process_name};
use crate::tasks::cluster::workflow::TaskWorkflow;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{Author, Remote, Repository};
use crate::tasks::options::{Cluster, RunOptions};
use crate::tasks::store::{Assignment, RunRecord, StateReader};
use crate::tasks::work::RunShared;
use crate::tasks::workspace::{Site, remove_all};
use crate::{Codex, journal};

/// No more tasks than this wait in the queue, where a higher priority can no longer overtake them.
const MAX_QUEUED: usize = 64;

pub(crate) struct Dispatcher {
    pub(super) cluster: Cluster,
    pub(super) temporal: Temporal,
    pub(super) remote: Remote,
    pub(super) repository: Repository,
    pub(super) author: Author,
    pub(super) redaction: Redaction,
    run_id: String,
    /// Parcels are kept here while they are on their way, and not in the user's repository.
    pub(super) scratch: PathBuf,
    /// The names of the tasks whose assignment is open.
    pub(super) open: Mutex<BTreeSet<String>>,
    /// How many tasks each worker has now, by its name. One that has none is left out.
    pub(super) held: Mutex<BTreeMap<String, usize>>,
    /// It is notified when that number rises.
    pub(super) held_has_grown: Notify,
    /// What each task has used since its latest parcel, by its name.
    pub(super) unsaved_tokens: Mutex<BTreeMap<String, u64>>,
    /// What tasks have used in turns that were never saved.
    pub(super) lost_tokens: AtomicU64,
    /// The tasks that no worker has begun are to be taken back.
    pub(super) withdraw: CancellationToken,
    /// What has been warned of and has not yet passed.
    troubles: Mutex<BTreeSet<Trouble>>,
}

/// What every task would meet, and is told only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Server,
    Remote,
    NoWorker,
}

impl Dispatcher {
    /// Connects to the server, and pushes the base. It blocks.
    pub(crate) fn start(
        cluster: &Cluster,
        options: &RunOptions,
        site: &Site,
        has_scripts: bool,
        record: &RunRecord,
        state: &Path,
    ) -> Result<Arc<Self>> {
        check_checkout(site, options, has_scripts)?;
        let repository = &site.repository;
        let run_id = record
            .id
            .clone()
            .ok_or_else(|| Error::refused("the run has no id"))?;
        let queue = workflow_queue(&run_id);
        let temporal = Temporal::start(&cluster.address, &process_name(), || {
            // The workflow is so short that replaying it costs less than waiting for a dead run's cache.
            let options = WorkerOptions::new(queue).max_cached_workflows(0);
            Ok(options.register_workflow::<TaskWorkflow>()?.build())
        })
        .map_err(Error::refused)?;
        let scratch = empty_scratch_folder(state).map_err(|cause| {
            Error::Refused(format!(
                "cannot remove the parcels of an earlier run from {state:?}: {cause}"
            ))
        })?;
        let remote = Remote::new(&cluster.remote.0);
        let transit = repository.with_new_objects_in(&scratch.join("base"))?;
        let pushed =
            repository
                .programs
                .wait_for(push_base(remote.clone(), transit, base_ref(&run_id)));
        let _ = remove_all(&scratch);
        pushed.map_err(cannot_push)?;
        tracing::info!("This run is codex-supervisor/{run_id}, in Temporal and on the remote.");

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
            held: Mutex::default(),
            held_has_grown: Notify::new(),
            unsaved_tokens: Mutex::default(),
            lost_tokens: AtomicU64::new(0),
            withdraw: CancellationToken::new(),
            troubles: Mutex::default(),
        }))
    }

    /// How many tasks to start so that a free worker finds one waiting.
    pub(crate) fn room(&self) -> usize {
        let held: usize = self.held.lock().values().sum();
        held + held.clamp(1, MAX_QUEUED)
    }

    /// What the run has used, with all that its workers have told of.
    pub(super) fn tokens_used(&self, codex: &Codex) -> u64 {
        let lost = self.lost_tokens.load(Ordering::Relaxed);
        let settled = codex.spend().usage.total_tokens().saturating_add(lost);
        self.unsaved_tokens
            .lock()
            .values()
            .fold(settled, |sum, tokens| sum.saturating_add(*tokens))
    }

    pub(crate) async fn room_has_grown(&self) {
        self.held_has_grown.notified().await;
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
            if self
                .temporal
                .spawn(terminate)
                .await
                .map_err(Error::refused)?
                .is_ok()
            {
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
        let assignment = run.store.open(name).await?.record().assignment.clone();
        let execution = self.execution(&self.id(name, assignment.number));
        Ok((assignment, execution))
    }

    pub(super) async fn store_assignment(
        &self,
        run: &RunShared,
        name: &str,
        assignment: &Assignment,
    ) -> journal::Result<()> {
        if let Some(journal) = &run.store.journal {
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

    pub(super) fn id(&self, task_name: &str, number: u32) -> AssignmentId {
        let hash = Sha256::digest(task_name);
        AssignmentId {
            run: self.run_id.clone(),
            task: u64::from_be_bytes(*hash.first_chunk().unwrap_or(&[0; 8])),
            number,
        }
    }

    pub(super) fn execution(&self, id: &AssignmentId) -> Execution {
        Execution::new(
            self.temporal.client.clone(),
            id.workflow_id(),
            workflow_queue(&self.run_id),
        )
    }

    pub(super) fn warn_once(&self, trouble: Trouble, warning: &str) {
        if self.troubles.lock().insert(trouble) {
            tracing::warn!("{}", in_one_line(warning));
        }
    }

    pub(super) fn trouble_has_passed(&self, trouble: Trouble) {
        self.troubles.lock().remove(&trouble);
    }

    /// Warns if the call has failed, which is then to be made again.
    pub(super) fn note<T>(
        &self,
        trouble: Trouble,
        outcome: Result<T, impl std::fmt::Display>,
    ) -> Option<T> {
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
    pub(super) async fn persist<T, E, F>(&self, trouble: Trouble, call: impl Fn() -> F) -> T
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

async fn push_base(remote: Remote, transit: Repository, reference: String) -> crate::Result<()> {
    remote.check_access(&transit).await?;
    remote
        .push(&transit, &pack_tags(&transit).await?, &reference)
        .await
}

/// Git's messages have several.
pub(super) fn in_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn cannot_push(cause: crate::Error) -> Error {
    let mut message = format!("cannot push to the remote: {cause}");
    if message.contains("shallow") {
        message += "\nRun `git fetch --unshallow`, or use a remote that has the history already.";
    }
    Error::Refused(message)
}

fn empty_scratch_folder(state: &Path) -> std::io::Result<PathBuf> {
    // The name is that of earlier releases too, so that what one of them has left is removed.
    let scratch = state.canonicalize()?.join("snapshots");
    remove_all(&scratch)?;
    Ok(scratch)
}

fn workflow_queue(run_id: &str) -> String {
    format!("codex-supervisor/{run_id}")
}

fn open_assignments(state: &Path) -> Result<BTreeSet<String>> {
    let state = StateReader::open(state)?;
    let mut open = BTreeSet::new();
    for name in state.journal().names()? {
        if state.record(&name)?.assignment.is_open {
            open.insert(name);
        }
    }
    Ok(open)
}
