//! The handles by which a program reads and ends a run.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread::JoinHandle;

use futures_util::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::driver::{Link, Output, spawn_driver};
use super::run::Run;
use super::run_handle::{ReplySender, Request, RunHandle};
use super::scheduler::RunOutcome;
use crate::tasks::error::{Error, Result};
use crate::tasks::host::Client;
use crate::tasks::options::RunOptions;
use crate::tasks::plan::Preview;
use crate::tasks::spec::Task;
use crate::tasks::store::{Activity, EventQueue, RunEvent, TaskResult, TaskStatus};
use crate::tasks::work::RunShared;
use crate::{Codex, ErrorKind};

/// A list that is being run, and a [`Stream`] of its results in the order in which tasks end.
///
/// Its tasks begin once you [`start`](Self::start) it, or first wait for a result or an event. From
/// then on the run goes on by itself, on a thread of its own, and keeps the results until you read
/// them. It needs no particular async runtime. A task that is left [pending](TaskStatus::Pending)
/// gives no result. With a state folder it obeys a [`Controller`](crate::tasks::Controller) until its
/// stream has ended, and a task that is taken up again gives another result. So does each completed task once its
/// [landing](crate::tasks::Landing) is decided.
///
/// End it with [`close`](Self::close). Dropping it kills what runs, as a crash would: the next run
/// on its state folder takes up the edits that were not committed, and without one they are lost.
/// A run with worktrees and no state folder shuts its [client](Self::codex) down when it is dropped, and blocks
/// for up to 10 s until its processes are gone, so that it can remove the worktrees. Tasks that are with workers go on.
#[must_use = "no task begins unless it is started or read"]
pub struct Runner {
    shared: Arc<RunShared>,
    preview: Preview,
    link: Arc<Link>,
    requests: mpsc::UnboundedSender<(Request, ReplySender)>,
    outputs: mpsc::UnboundedReceiver<Output>,
    has_ended: bool,
    thread: Option<JoinHandle<()>>,
}

impl Runner {
    /// Checks the tasks, opens the state folder and starts a client. It blocks while it does so.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] for a bad task, a cycle, a task that has changed since it ran, or a branch
    /// that is not this run's. [`Error::Journal`] and [`Error::Codex`] are as from
    /// [`Journal::open`](crate::journal::Journal::open). The first is also for a task whose record
    /// cannot be read.
    pub fn new(tasks: impl IntoIterator<Item = Task>, options: RunOptions) -> Result<Self> {
        let (run, preview) = Run::open(tasks.into_iter().collect(), options)?;
        let shared = run.shared.clone();
        let link = Arc::new(Link::new(&run));
        let (sender, outputs) = mpsc::unbounded_channel();
        let (requests, received) = mpsc::unbounded_channel();
        let thread = spawn_driver(run, link.clone(), received, sender).map_err(|cause| {
            crate::Error::from_io(ErrorKind::Spawn, "cannot start the run's thread", &cause)
        })?;
        Ok(Self {
            shared,
            preview,
            link,
            requests,
            outputs,
            has_ended: false,
            thread: Some(thread),
        })
    }

    /// Lets the tasks begin. Subscribe to the [client](Self::codex) and to the
    /// [events](Self::events) first, to miss nothing.
    pub fn start(&self) {
        self.link.start.cancel();
    }

    /// The result of the next task to end, or `None` once no more will. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Journal`] if the journal cannot be written. No more tasks start after that.
    pub async fn next_result(&mut self) -> Result<Option<TaskResult>> {
        self.try_next().await
    }

    /// What happens in the run from now on.
    pub fn events(&self) -> RunEvents {
        RunEvents {
            queue: self.shared.store.events.subscribe(HashSet::new()),
            start: self.link.start.clone(),
        }
    }

    /// The client, for subscribers, snapshots and the spend. Deliveries are labelled with their
    /// task's name.
    pub fn codex(&self) -> &Codex {
        &self.shared.store.codex
    }

    /// What was known before the run began.
    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// What each task or candidate that is at work is doing, in the order of their names.
    pub fn activities(&self) -> Vec<Activity> {
        self.shared.store.events.activities()
    }

    /// A handle that adds tasks and gives commands. The run stays open for as long as one lives.
    pub fn handle(&self) -> RunHandle {
        RunHandle {
            requests: self.requests.clone(),
            _keeps_open: self.link.handles.subscribe(),
        }
    }

    /// A handle that stops the run from elsewhere.
    pub fn interrupt_handle(&self) -> Interrupt {
        Interrupt {
            codex: self.codex().clone(),
            token: self.shared.interrupt.clone(),
        }
    }

    /// How many tasks have each status so far, whether or not their results have been read. One that
    /// has not ended counts as pending.
    pub fn counts(&self) -> BTreeMap<TaskStatus, usize> {
        self.link.standing.lock().counts.clone()
    }

    /// What the run has come to so far.
    pub fn outcome(&self) -> RunOutcome {
        self.link.standing.lock().outcome
    }

    /// The error after which no more tasks were started, because they would all meet it.
    pub fn halt_cause(&self) -> Option<&str> {
        self.link.halt_cause.get().map(String::as_str)
    }

    /// Interrupts what still runs, commits its work, removes the worktrees and frees the state folder.
    pub async fn close(mut self) {
        self.interrupt_handle().trigger().await;
        self.link.close.cancel();
        while self.outputs.recv().await.is_some() {}
    }
}

impl Stream for Runner {
    type Item = Result<TaskResult>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.start();
        while !self.has_ended {
            match ready!(self.outputs.poll_recv(context)) {
                Some(Output::Result(result)) => return Poll::Ready(Some(*result)),
                Some(Output::Idle(all_read)) => {
                    let _ = all_read.send(());
                }
                Some(Output::End) => self.has_ended = true,
                None => {
                    self.has_ended = true;
                    let error = crate::Error::new(ErrorKind::Internal, "the run has crashed");
                    return Poll::Ready(Some(Err(Error::Codex(error))));
                }
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.link.abort.cancel();
        // The run kills its programs and removes what no later run could take up.
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}

/// A [`Stream`] of a run's events. It ends with the stream of the [`Runner`], or when that is closed or
/// dropped.
///
/// The run never waits for it. If it falls 4,096 events behind, it gives [`RunEvent::Missed`] in
/// place of the oldest. Dropping it only unsubscribes.
pub struct RunEvents {
    queue: EventQueue,
    start: CancellationToken,
}

impl RunEvents {
    /// The next event, or `None` once the run has ended. A run whose results nobody reads does not end
    /// by itself: it gives [`RunEvent::Idle`], and waits for commands. It is cancel safe.
    pub async fn recv(&mut self) -> Option<RunEvent> {
        futures_util::StreamExt::next(self).await
    }
}

impl Stream for RunEvents {
    type Item = RunEvent;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<RunEvent>> {
        self.start.cancel();
        self.queue.poll_next(context)
    }
}

impl fmt::Debug for RunEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunEvents").finish_non_exhaustive()
    }
}

/// Stops a run from any thread. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Interrupt {
    codex: Codex,
    token: CancellationToken,
}

impl Interrupt {
    /// No more tasks start, and the running ones end as interrupted. It returns once no turn runs.
    /// Their work is committed before the [`Runner`] gives their results.
    pub async fn trigger(&self) {
        self.token.cancel();
        Client(&self.codex).stop_turns().await;
    }

    /// Waits until the run has been interrupted.
    pub async fn happened(&self) {
        self.token.cancelled().await;
    }
}
