//! A worker's side: takes tasks from the queue, and runs them as a local run would.

mod attempt;
mod draft;
mod fitness;
mod folder;
mod lease;
mod machine;
mod meter;
mod options;
mod report;
mod restore;
mod saver;
mod task_folder;
mod updates;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};

use super::temporal::Temporal;
use super::workflow::TaskActivity;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::options::Cluster;
use machine::Machine;

pub use options::WorkerOptions;

/// How long a worker that stops waits for the server to end its poll.
const POLL_END_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the tasks that runs on other machines put in a [`Cluster`]'s queue.
///
/// It has threads of its own, and needs no particular async runtime. Dropping it kills its agents, as
/// a crash would, and their tasks go on elsewhere within a lease.
#[must_use = "dropping a worker stops it"]
pub struct Worker {
    machine: Arc<Machine>,
    temporal: Temporal,
}

impl Worker {
    /// Checks the CLI, the remote and the server, and begins to take tasks. It blocks until then.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the server, the remote, the folder or an option cannot be used, and
    /// [`Error::Codex`] if the CLI cannot be found.
    pub fn start(cluster: &Cluster, options: WorkerOptions) -> Result<Self> {
        cluster.check().map_err(Error::refused)?;
        refuse_unless!(options.jobs > 0, "jobs is 0, so no task could run");
        refuse_unless!(
            options.check_jobs != Some(0),
            "check_jobs is 0, so no check could run"
        );
        let machine = Arc::new(Machine::new(cluster, options)?);

        let queue = cluster.queue.clone();
        let slots = machine.options.jobs;
        let activity = activity_on(machine.clone());
        let temporal = Temporal::start(&cluster.address, &machine.name, move || {
            let tuner = TunerHolder::builder()
                .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
                .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(2))
                .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
                .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
                .build();
            // Each open poll of a frozen worker swallows a task for a lease.
            let options = temporalio_sdk::WorkerOptions::new(queue)
                .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
                .tuner(tuner);
            Ok(options.register_activities(activity).build())
        })
        .map_err(Error::refused)?;
        Ok(Self { machine, temporal })
    }

    /// What results call it.
    pub fn name(&self) -> &str {
        &self.machine.name
    }

    /// Works until `stop` is ready. Then it stops its agents, and hands their tasks back as they were
    /// after their last finished turn.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if Temporal no longer lets it poll, or its disk is full or failing. A server that is away is waited for.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let end = tokio::select! {
            () = stop => Ok(()),
            end = self.temporal.polling_ended() => end,
            cause = self.machine.unfit.wait() => Err(anyhow::anyhow!("this worker takes no more tasks: {cause}")),
        };
        // Polling ends first, or this worker might be given the tasks that it hands back.
        self.temporal.stop_polling();
        self.machine.hand_back_tasks().await;
        let timeout = self
            .temporal
            .spawn(async { tokio::time::sleep(POLL_END_TIMEOUT).await });
        tokio::select! {
            _ = self.temporal.polling_ended() => {}
            _ = timeout => {}
        }
        self.machine.shut_down().await;
        end.map_err(Error::refused)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

fn activity_on(machine: Arc<Machine>) -> TaskActivity {
    TaskActivity(Box::new(move |context, request| {
        let machine = machine.clone();
        let attempts = machine.attempts.clone();
        Box::pin(
            attempts.track_future(async move { attempt::run(&machine, &context, request).await }),
        )
    }))
}
