//! What all tasks of a run share, and what one task is started with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::git::Source;
use super::options::RunOptions;
use super::orders::Orders;
use super::scripts::Scripts;
use super::task::Task;
use super::thread::TaskThread;
use super::timeline::Phase;
use super::worktrees::Site;
use crate::journal::Journal;
use crate::transport::Steering;
use crate::{Codex, ThreadOptions};

pub(super) struct RunShared {
    pub(super) options: RunOptions,
    pub(super) codex: Codex,
    pub(super) journal: Option<Journal>,
    pub(super) scripts: Arc<Scripts>,
    pub(super) interrupt: CancellationToken,
    /// For each thread that is at work: its phase, and when the work began.
    pub(super) activities: Mutex<BTreeMap<String, (Phase, Instant)>>,
}

impl RunShared {
    pub(super) fn thread(&self, name: &str, options: ThreadOptions) -> TaskThread {
        match &self.journal {
            Some(journal) => TaskThread::Journalled(Box::new(journal.thread(name, options))),
            None => TaskThread::Plain(self.codex.start_thread(options.label(name))),
        }
    }

    /// The means to steer a thread's running turn, if it has one and its transport can.
    pub(super) fn steering_of(&self, name: &str) -> Option<Arc<Steering>> {
        let group = self.options.thread.group.as_deref();
        self.codex.client.open_turns.steering_of(name, group)
    }

    /// For what is stored under a name. No turn is to run on it.
    pub(super) fn record_of(&self, name: &str) -> TaskThread {
        self.thread(name, ThreadOptions::new())
    }
}

/// One task, as the scheduler has started it.
pub(super) struct Job {
    pub(super) run: Arc<RunShared>,
    pub(super) task: Arc<Task>,
    /// More can come while it runs.
    pub(super) orders: Arc<Mutex<Orders>>,
    /// `None` if it has no worktree.
    pub(super) site: Option<Site>,
    /// The branches that it comes after, in its own repository.
    pub(super) sources: Vec<Source>,
    pub(super) queued_at_ms: u64,
    pub(super) stop: Stop,
    /// `None` unless a worker runs it for a run on another machine.
    pub(super) worker: Option<OnWorker>,
}

/// What a task has to know of the worker that runs it.
pub(super) struct OnWorker {
    pub(super) name: String,
    /// A thread's name is sent once a turn's work is committed. The answer comes once another worker
    /// could go on from there.
    pub(super) saves: mpsc::UnboundedSender<(String, oneshot::Sender<()>)>,
}

/// What ends a task's steps early.
#[derive(Clone)]
pub(super) struct Stop {
    pub(super) scripts: CancellationToken,
    /// An interrupt leaves this alone. It cancels all turns by itself, in an order that lets no
    /// waiting one start.
    pub(super) turns: CancellationToken,
}

impl Stop {
    pub(super) fn new(interrupt: &CancellationToken) -> Self {
        Self {
            scripts: interrupt.child_token(),
            turns: CancellationToken::new(),
        }
    }

    pub(super) fn child(&self) -> Self {
        Self {
            scripts: self.scripts.child_token(),
            turns: self.turns.child_token(),
        }
    }

    pub(super) fn trigger(&self) {
        self.scripts.cancel();
        self.turns.cancel();
    }
}
