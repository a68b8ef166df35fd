//! Runs the host's own programs, which are cleaned up as a turn is.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::process::{Captured, ChildPipes, ProcessTree, capture};
use crate::transport::Permissions;
use crate::{Codex, Error, ErrorKind, Result, ThreadOptions};

const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Program {
    /// It is called for each try at starting the program.
    pub(crate) command: Box<dyn Fn() -> Command + Send + Sync>,
    pub(crate) input: Vec<u8>,
    /// Only the end of a longer output is kept.
    pub(crate) max_output_bytes: usize,
    pub(crate) timeout: Duration,
    pub(crate) stop: CancellationToken,
}

/// The work is done on the client's threads, so that the caller needs no particular runtime.
#[derive(Clone)]
pub(crate) struct Programs {
    codex: Codex,
    /// How many programs have been started and not yet cleaned up.
    running: Arc<AtomicUsize>,
    /// Each program and each piece of blocking work holds a receiver until it has ended.
    unfinished: watch::Sender<()>,
}

impl Programs {
    pub(crate) fn new(codex: Codex) -> Self {
        Self {
            codex,
            running: Arc::default(),
            unfinished: watch::Sender::new(()),
        }
    }

    /// A handle whose work can be [waited for](Self::all_ended) apart from this one's.
    #[cfg(feature = "cluster")]
    pub(crate) fn tracked_separately(&self) -> Self {
        Self {
            unfinished: watch::Sender::new(()),
            ..self.clone()
        }
    }

    /// Waits for the programs and the blocking work of this handle and its clones. If their futures are dropped, a
    /// program runs on until it has been killed, and blocking work runs to its end.
    pub(crate) async fn all_ended(&self) {
        self.unfinished.closed().await;
    }

    /// Returns once the program and all that it started are gone. Dropping the future kills them.
    pub(crate) async fn run(&self, program: Program) -> Result<Captured> {
        self.run_and_watch(program, |_| {}).await
    }

    /// As [`run`](Self::run). `watch` sees all of the program's stdout, chunk by chunk.
    pub(super) async fn run_and_watch(
        &self,
        mut program: Program,
        watch: impl FnMut(&[u8]) + Send + 'static,
    ) -> Result<Captured> {
        program.stop = program.stop.child_token();
        let _stop_on_drop = program.stop.clone().drop_guard();
        let (sender, ended) = oneshot::channel();
        let programs = self.clone();
        let unfinished = self.unfinished.subscribe();
        self.codex.client.runtime.next_arbiter().spawn(async move {
            let _ = sender.send(programs.supervise(&program, watch).await);
            drop(unfinished);
        });
        ended.await.map_err(|_| abandoned())?
    }

    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, done) = oneshot::channel();
        let unfinished = self.unfinished.subscribe();
        self.codex.client.runtime.callback_pool().run(move || {
            let _ = sender.send(work());
            drop(unfinished);
        });
        done.await.map_err(|_| abandoned())?
    }

    /// Asks the CLI which permissions it gives a new thread. `None` if it cannot tell.
    pub(crate) async fn ask_permissions(
        &self,
        thread: &ThreadOptions,
        stop: &CancellationToken,
    ) -> Result<Option<Permissions>> {
        let (sender, told) = oneshot::channel();
        let client = self.codex.client.clone();
        let thread = thread.clone();
        self.codex.client.runtime.next_arbiter().spawn(async move {
            let ask = client.connector.ask_permissions(&client.options, &thread);
            let _ = sender.send(ask.await);
        });
        let told = stop.run_until_cancelled(told).await.ok_or_else(stopped)?;
        told.map_err(|_| abandoned())
    }

    /// Blocks until the work is done.
    #[cfg(feature = "cluster")]
    pub(crate) fn wait_for<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, done) = std::sync::mpsc::channel();
        self.codex.client.runtime.next_arbiter().spawn(async move {
            let _ = sender.send(work.await);
        });
        done.recv().map_err(|_| abandoned())?
    }

    async fn supervise(&self, program: &Program, mut watch: impl FnMut(&[u8])) -> Result<Captured> {
        loop {
            if let Some(captured) = self.try_once(program, &mut watch).await? {
                return Ok(captured);
            }
        }
    }

    /// A child that is to leave the terminal is in the host's process group for a moment. The result is
    /// `None` if a Ctrl-C that was meant for the host has ended it there, before the program began.
    async fn try_once(
        &self,
        program: &Program,
        watch: impl FnMut(&[u8]),
    ) -> Result<Option<Captured>> {
        let (tree, pipes, cleaned_up) = self.spawn(program).await?;
        self.running.fetch_add(1, Ordering::Relaxed);
        let give_up = async {
            program
                .stop
                .run_until_cancelled(sleep(program.timeout))
                .await;
        };
        let captured = capture(
            &tree,
            pipes,
            &program.input,
            program.max_output_bytes,
            watch,
            give_up,
        )
        .await;
        let has_begun = !tree.is_in_hosts_group();
        drop(tree);
        let _ = cleaned_up.await;
        self.running.fetch_sub(1, Ordering::Relaxed);

        let captured = captured
            .map_err(|cause| Error::from_io(ErrorKind::Spawn, "cannot follow a program", &cause))?;
        if captured.status.is_none() && program.stop.is_cancelled() {
            return Err(stopped());
        }
        let signal = captured.status.and_then(|status| status.signal());
        Ok((has_begun || signal != Some(Signal::INT.as_raw())).then_some(captured))
    }

    /// At a shortage, it waits as long as something else runs whose end may help.
    async fn spawn(
        &self,
        program: &Program,
    ) -> Result<(ProcessTree, ChildPipes, oneshot::Receiver<()>)> {
        let started = Instant::now();
        while !program.stop.is_cancelled() {
            let (cleanup_guard, cleaned_up) = oneshot::channel();
            let connector = &self.codex.client.connector;
            let error = match connector.spawn((program.command)(), cleanup_guard).await {
                Ok((tree, pipes)) => return Ok((tree, pipes, cleaned_up)),
                Err(error) => error,
            };
            if error.shortage().is_none() || self.is_idle() || started.elapsed() > program.timeout {
                return Err(error);
            }
            sleep(SHORTAGE_PAUSE).await;
        }
        Err(stopped())
    }

    fn is_idle(&self) -> bool {
        self.running.load(Ordering::Relaxed) == 0 && self.codex.snapshot().running.is_empty()
    }
}

pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the task was stopped")
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Shutdown, "this Codex has been shut down")
}
