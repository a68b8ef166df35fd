//! What all tasks of a run share, and what one task is started with.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::fault::SharedFault;
use crate::tasks::git::Source;
use crate::tasks::host::{Client, Scripts};
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;
use crate::tasks::store::{Commands, Progress, Store, TakenCommands, TaskResult};
use crate::tasks::workspace::Site;

/// The logs on set-ups and checks have this target, so that they can be filtered out.
pub(crate) const STEP_TARGET: &str = "codex_supervisor::tasks::step";

#[derive(Clone)]
pub(crate) struct RunShared {
    pub(crate) options: RunOptions,
    pub(crate) store: Store,
    pub(crate) scripts: Arc<Scripts>,
    pub(crate) interrupt: CancellationToken,
}

impl RunShared {
    /// A thread's running turn, if it has one and its transport can steer it.
    pub(crate) fn turn_to_steer(&self, task: &Task, name: &str) -> Option<crate::TurnHandle> {
        Client(&self.store.codex).turn_to_steer(name, self.options.thread_of(task))
    }
}

/// One task, as the scheduler has started it.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) run: Arc<RunShared>,
    pub(crate) task: Arc<Task>,
    /// More commands can come while the task runs.
    pub(crate) commands: Arc<Mutex<Commands>>,
    /// `None` if it has no worktree.
    pub(crate) site: Option<Site>,
    /// The branches that it comes after, in its own repository.
    pub(crate) sources: Vec<Source>,
    /// It is to run the task's latest repair, and not the task.
    pub(crate) is_repair: bool,
    pub(crate) queued_at_ms: u64,
    pub(crate) stop: Stop,
    /// `None` unless a worker runs it for a run on another machine.
    pub(crate) worker: Option<OnWorker>,
}

/// What a task has to know of the worker that runs it.
#[derive(Clone)]
pub(crate) struct OnWorker {
    pub(crate) name: String,
    /// A thread's name is sent once a turn's work is committed. The answer comes once another worker
    /// could go on from there.
    pub(crate) saves: mpsc::UnboundedSender<(String, oneshot::Sender<()>)>,
}

/// What ends a task's steps early.
#[derive(Clone)]
pub(crate) struct Stop {
    pub(crate) scripts: CancellationToken,
    /// An interrupt leaves this alone. It cancels all turns by itself, in an order that lets no
    /// waiting one start.
    pub(crate) turns: CancellationToken,
}

impl Stop {
    pub(crate) fn new(interrupt: &CancellationToken) -> Self {
        Self {
            scripts: interrupt.child_token(),
            turns: CancellationToken::new(),
        }
    }

    pub(crate) fn child(&self) -> Self {
        Self {
            scripts: self.scripts.child_token(),
            turns: self.turns.child_token(),
        }
    }

    pub(crate) fn trigger(&self) {
        self.scripts.cancel();
        self.turns.cancel();
    }
}

/// Every task is started in the end, since an earlier run may have its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Permission {
    Run,
    /// If it has more to do, it stays pending.
    LookUp,
    /// If it has more to do, it is skipped, because the task at that position has failed, or was skipped
    /// or cancelled.
    Skip {
        because_of: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TaskEnd {
    /// It is pending if the task had more to do, and no permission.
    pub(crate) result: TaskResult,
    pub(crate) fault: Option<SharedFault>,
    /// The alias is for an end that a worker of journal format 2 has left on a remote.
    #[serde(alias = "taken_orders")]
    pub(crate) taken_commands: TakenCommands,
    /// What the tasks after it start from, if it has a branch.
    pub(crate) source: Option<Source>,
}

impl TaskEnd {
    pub(crate) fn pending(name: &str) -> Self {
        Self {
            result: TaskResult::pending(name),
            fault: None,
            taken_commands: TakenCommands::default(),
            source: None,
        }
    }
}

/// What the tasks after this one start from, if it has a branch.
pub(super) fn source_of(progress: &Progress) -> Option<Source> {
    let change = progress.change.as_ref()?;
    Some(Source {
        branch: progress.branch.clone()?,
        commit: change.commit.clone(),
        base: change.base.clone(),
    })
}

pub(super) fn time_limit_of_setup(job: &Job) -> Duration {
    let timeout = job.task.own_timeout().or(job.run.options.turn.timeout);
    timeout.unwrap_or(Duration::MAX)
}
