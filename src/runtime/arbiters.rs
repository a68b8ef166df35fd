//! A private actix system on background threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix_rt::{Arbiter, ArbiterHandle, System};
use tokio::runtime::Builder;
use tokio::sync::{Notify, SetOnce};

use crate::process::Watchdog;
use crate::thread_pool::{self, ThreadPool};

const USUAL_CALLBACK_THREADS: usize = 32;
/// So many callbacks may block at once before the others have to wait for them.
const MAX_CALLBACK_THREADS: usize = 1024;

/// It is set once the runtime has been shut down or dropped.
pub(crate) type Closed = Arc<SetOnce<()>>;

/// Dropping it lets the threads and the watchdog go, without waiting for them.
pub(crate) struct Runtime {
    system: System,
    arbiters: Vec<ArbiterHandle>,
    arbiters_handed_out: AtomicUsize,
    callback_pool: Arc<ThreadPool>,
    close_request: Arc<Notify>,
    closed: Closed,
}

impl Runtime {
    pub(crate) fn start(watchdog: Watchdog) -> io::Result<Self> {
        let (sender, started) = mpsc::channel();
        let run = move || {
            if let Err(cause) = Self::run_system(watchdog, sender.clone()) {
                let _ = sender.send(Err(cause));
            }
        };
        thread::Builder::new()
            .name("codex-system".into())
            .spawn(run)?;
        started.recv().map_err(io::Error::other)?
    }

    /// The body of the system's own thread. It sends the runtime back, and runs until that is
    /// dropped.
    fn run_system(watchdog: Watchdog, sender: mpsc::Sender<io::Result<Self>>) -> io::Result<()> {
        let tokio = tokio_runtime()?;
        let context = Some(tokio.handle().clone());
        let callback_pool = Arc::new(ThreadPool::start(
            "codex-callback",
            USUAL_CALLBACK_THREADS,
            context,
        )?);
        let runner = System::with_tokio_rt(|| tokio);
        let mut runtime = Self {
            system: System::current(),
            arbiters: Vec::new(),
            arbiters_handed_out: AtomicUsize::new(0),
            callback_pool: callback_pool.clone(),
            close_request: Arc::default(),
            closed: Closed::default(),
        };

        let close_request = runtime.close_request.clone();
        let closed = runtime.closed.clone();
        runner.runtime().spawn(async move {
            tokio::select! {
                () = watchdog.keep_alive() => {}
                () = close_request.notified() => {}
            }
            let _ = closed.set(());
        });
        runner.runtime().spawn(async move {
            callback_pool.grow_when_blocked(MAX_CALLBACK_THREADS).await;
        });

        if let Err(cause) = runtime.start_arbiters() {
            // The system has to run once more, to stop the arbiters that have started.
            drop(runtime);
            runner.run()?;
            return Err(cause);
        }
        // This task runs after those above, so `start` returns with all of their descriptors open.
        runner.runtime().spawn(async move {
            let _ = sender.send(Ok(runtime));
        });
        runner.run()
    }

    fn start_arbiters(&mut self) -> io::Result<()> {
        for _ in 0..thread_pool::cores_to_use() {
            let tokio = tokio_runtime()?;
            let arbiter = Arbiter::builder()
                .name(|_, _| "codex-arbiter".into())
                .runtime(|| Ok(tokio))
                .try_build()?;
            self.arbiters.push(arbiter.handle());
        }
        Ok(())
    }

    /// New thread actors are given to the arbiters round-robin.
    pub(crate) fn next_arbiter(&self) -> &ArbiterHandle {
        let count = self.arbiters_handed_out.fetch_add(1, Ordering::Relaxed);
        &self.arbiters[count % self.arbiters.len()]
    }

    /// Where users' code may block.
    pub(crate) fn callback_pool(&self) -> &Arc<ThreadPool> {
        &self.callback_pool
    }

    pub(crate) fn closed(&self) -> &Closed {
        &self.closed
    }

    /// Ends the watchdog. No turn may run any more.
    pub(crate) async fn close(&self) {
        self.close_request.notify_one();
        self.closed.wait().await;
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.closed.set(());
        self.system.stop();
    }
}

fn tokio_runtime() -> io::Result<tokio::runtime::Runtime> {
    Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()
}
