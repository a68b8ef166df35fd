//! Where a run's tasks are carried out: on this machine, or by the workers of a cluster.

#![cfg_attr(
    not(feature = "cluster"),
    expect(unused_variables, reason = "only a cluster needs them")
)]

use std::collections::BTreeSet;
use std::sync::Arc;

#[cfg(feature = "cluster")]
use crate::tasks::cluster::{Dispatcher, dispatch};

use crate::tasks::error::Result;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;
use crate::tasks::store::RunRecord;
use crate::tasks::work::{Job, Permission, RunShared, TaskEnd, run_here};
use crate::tasks::workspace::Worktrees;

#[derive(Clone)]
pub(super) enum Executor {
    Local,
    #[cfg(feature = "cluster")]
    Cluster(Arc<Dispatcher>),
}

impl Executor {
    /// It blocks.
    pub(super) fn start(
        options: &RunOptions,
        tasks: &[Task],
        worktrees: &Worktrees,
        record: &RunRecord,
    ) -> Result<Self> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &options.cluster {
            let (Some(site), Some(state)) = (worktrees.site_of(0), &options.state) else {
                return Err(crate::tasks::error::Error::refused(
                    "there are no tasks for the workers",
                ));
            };
            let has_scripts = tasks
                .iter()
                .any(|task| task.keys.check.is_some() || task.keys.setup.is_some());
            let dispatcher = Dispatcher::start(cluster, options, &site, has_scripts, record, state);
            return dispatcher
                .map(Self::Cluster)
                .inspect_err(|_| worktrees.clear());
        }
        Ok(Self::Local)
    }

    pub(super) async fn run(&self, job: &Arc<Job>, permission: Permission) -> Result<TaskEnd> {
        match self {
            Self::Local => Ok(run_here(job, permission).await?),
            #[cfg(feature = "cluster")]
            Self::Cluster(dispatcher) => dispatch(dispatcher, job.clone(), permission).await,
        }
    }

    /// How many tasks it has use for now, if that varies.
    pub(super) fn room(&self) -> Option<usize> {
        match self {
            Self::Local => None,
            #[cfg(feature = "cluster")]
            Self::Cluster(dispatcher) => Some(dispatcher.room()),
        }
    }

    /// It is cancel safe.
    pub(super) async fn room_has_grown(&self) {
        match self {
            Self::Local => std::future::pending().await,
            #[cfg(feature = "cluster")]
            Self::Cluster(dispatcher) => dispatcher.room_has_grown().await,
        }
    }

    /// Has the tasks end as pending that were started, and have yet to begin.
    pub(super) fn withdraw_queued_tasks(&self) {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(dispatcher) = self {
            dispatcher.withdraw_queued_tasks();
        }
    }

    /// Stops what an earlier run has left running of the tasks with these names.
    pub(super) async fn abandon(&self, run: &RunShared, names: &BTreeSet<String>) -> Result<()> {
        match self {
            Self::Local => Ok(()),
            #[cfg(feature = "cluster")]
            Self::Cluster(dispatcher) => dispatcher.abandon(run, names).await,
        }
    }

    pub(super) async fn close(&self, run: &RunShared) {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(dispatcher) = self {
            dispatcher.close(run).await;
        }
    }
}
