//! The loop of a run, on a thread of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use super::commands::Asker;
use super::errands::Done;
use super::run::Run;
use super::run_handle::{ReplySender, Request};
use super::scheduler::RunOutcome;
use crate::tasks::control::{Caller, Command, Listener};
use crate::tasks::error::Result;
use crate::tasks::landing::LandingEnd;
use crate::tasks::store::{RunEvent, TaskResult, TaskStatus};

/// What a run and its handle share. A token is cancelled to give its signal.
pub(super) struct Link {
    /// The tasks may begin.
    pub(super) start: CancellationToken,
    /// The run is to clean up once it is idle.
    pub(super) close: CancellationToken,
    /// The run is to be dropped at once.
    pub(super) abort: CancellationToken,
    /// Each `RunHandle` has a receiver.
    pub(super) handles: watch::Sender<()>,
    pub(super) standing: Mutex<Standing>,
    pub(super) halt_cause: OnceLock<String>,
}

pub(super) struct Standing {
    pub(super) counts: BTreeMap<TaskStatus, usize>,
    pub(super) outcome: RunOutcome,
}

/// What a run tells its handle.
pub(super) enum Output {
    Result(Box<Result<TaskResult>>),
    /// The run has nothing to do. It takes commands until the handle has read this, and says so.
    Idle(oneshot::Sender<()>),
    End,
}

impl Link {
    pub(super) fn new(run: &Run) -> Self {
        Self {
            start: CancellationToken::new(),
            close: CancellationToken::new(),
            abort: CancellationToken::new(),
            handles: watch::Sender::new(()),
            standing: Mutex::new(Standing::of(run)),
            halt_cause: OnceLock::new(),
        }
    }
}

impl Standing {
    fn of(run: &Run) -> Self {
        Self {
            counts: run.scheduler.counts(),
            outcome: run.outcome(),
        }
    }
}

/// The run has its own thread because some of its steps block, as when it reads config files.
pub(super) fn spawn_driver(
    run: Run,
    link: Arc<Link>,
    requests: mpsc::UnboundedReceiver<(Request, ReplySender)>,
    outputs: mpsc::UnboundedSender<Output>,
) -> io::Result<thread::JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let driver = Driver {
        run,
        link,
        requests,
        outputs,
    };
    let work = driver.drive().in_current_span().with_current_subscriber();
    let builder = thread::Builder::new().name("codex-run".into());
    builder.spawn(move || {
        runtime.block_on(work);
    })
}

struct Driver {
    run: Run,
    link: Arc<Link>,
    requests: mpsc::UnboundedReceiver<(Request, ReplySender)>,
    outputs: mpsc::UnboundedSender<Output>,
}

impl Driver {
    async fn drive(mut self) {
        let abort = self.link.abort.clone();
        if abort
            .run_until_cancelled(self.serve_and_close())
            .await
            .is_none()
        {
            self.run.abort().await;
        }
    }

    async fn serve_and_close(&mut self) {
        self.serve().await;
        self.run.listener = None;
        self.requests.close();
        while self.requests.try_recv().is_ok() {}
        self.run.shared.store.events.close();
        self.send(Output::End);
        self.link.close.cancelled().await;
        self.run.close().await;
    }

    /// Returns once the run is idle, and its handle has read all results or is being closed.
    async fn serve(&mut self) {
        let link = self.link.clone();
        let interrupt = self.run.shared.interrupt.clone();
        let mut was_idle = false;
        // It is there while the run is idle, and nothing keeps it open.
        let mut all_read = None;
        loop {
            let is_started = link.start.is_cancelled() || link.close.is_cancelled();
            if is_started {
                self.run.start_tasks();
                self.start_landing();
            }
            self.publish_standing();
            let is_idle = is_started && self.run.errands.is_empty();
            if is_idle && !was_idle {
                self.run.shared.store.events.emit(RunEvent::Idle);
            }
            was_idle = is_idle;
            let is_kept_open = self.is_kept_open();
            if !is_idle || is_kept_open {
                all_read = None;
            } else if all_read.is_none() {
                let (sender, receiver) = oneshot::channel();
                all_read = Some(receiver);
                self.send(Output::Idle(sender));
            }

            let Run {
                listener,
                errands,
                executor,
                ..
            } = &mut self.run;
            tokio::select! {
                biased;
                Some((command, caller)) = next_command(listener) => {
                    self.run.take_request(Request::Command(command), Asker::Controller(caller));
                }
                Some(done) = errands.next() => self.take(done),
                Some((request, answer)) = self.requests.recv() => {
                    self.run.take_request(request, Asker::Handle(answer));
                }
                () = link.handles.closed(), if is_idle && is_kept_open => {}
                () = interrupt.cancelled(), if is_idle && is_kept_open => {}
                () = link.start.cancelled(), if !is_started => {}
                () = link.close.cancelled(), if is_idle || !is_started => {
                    if is_idle {
                        return;
                    }
                }
                Some(_) = OptionFuture::from(all_read.as_mut()) => {
                    // A handle may have been made since the run fell idle.
                    if !self.is_kept_open() {
                        return;
                    }
                    all_read = None;
                }
                () = executor.room_has_grown() => {}
            }
        }
    }

    fn start_landing(&mut self) {
        let (events, outputs) = (self.run.shared.store.events.clone(), self.outputs.clone());
        self.run.start_landing(move |result| {
            events.emit(RunEvent::LandingDecided {
                result: Box::new(result.clone()),
            });
            let _ = outputs.send(Output::Result(Box::new(Ok(result))));
        });
    }

    fn is_kept_open(&self) -> bool {
        !self.link.handles.is_closed() && self.run.scheduler.starts_tasks()
    }

    fn take(&mut self, done: Result<Done>) {
        let run = &mut self.run;
        match done {
            Ok(Done::Prepared) => {
                run.unstored_lists -= 1;
                run.listen();
            }
            Ok(Done::Listed(names)) => {
                run.unstored_lists -= 1;
                for name in names {
                    run.shared.store.events.emit(RunEvent::Queued { name });
                }
            }
            Ok(Done::Stored(events)) => events
                .into_iter()
                .for_each(|it| run.shared.store.events.emit(it)),
            Ok(Done::Steered {
                index,
                id,
                has_arrived,
            }) => run.steered(index, id, has_arrived),
            Ok(Done::Ended(index, end)) => run.task_ended(index, end),
            Ok(Done::Settled(result)) if result.status == TaskStatus::Pending => {}
            Ok(Done::Settled(result)) => {
                let ended = RunEvent::Ended {
                    result: Box::new(result.clone()),
                };
                run.shared.store.events.emit(ended);
                self.send(Output::Result(Box::new(Ok(result))));
            }
            Ok(Done::Landed(Ok(end))) => run.landing_ended(end),
            Ok(Done::Landed(Err(error))) => {
                run.landing_ended(LandingEnd::SomeLeftOut);
                self.take(Err(error));
            }
            Err(error) => {
                run.scheduler.stop_starting();
                self.send(Output::Result(Box::new(Err(error))));
            }
        }
    }

    fn publish_standing(&self) {
        *self.link.standing.lock() = Standing::of(&self.run);
        if let Some(cause) = &self.run.halt_cause {
            self.link.halt_cause.get_or_init(|| cause.clone());
        }
    }

    fn send(&self, output: Output) {
        // The handle waits for this thread before it drops its receiver.
        let _ = self.outputs.send(output);
    }
}

async fn next_command(listener: &mut Option<Listener>) -> Option<(Command, Caller)> {
    listener.as_mut()?.next_command().await
}
