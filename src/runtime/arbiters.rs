//! A private actix system on background threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix_rt::{Arbiter, ArbiterHandle, System};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, SetOnce};

use crate::process::Watchdog;

const MAX_ARBITERS: usize = 4;
/// A spawn blocks until the child has been executed, so it has threads of its own.
const SPAWN_THREADS_PER_ARBITER: usize = 2;
/// So many callbacks may block at once before the others have to wait.
const CALLBACK_THREADS: usize = 32;

/// Set once the runtime has been shut down or dropped.
pub(crate) type Closed = Arc<SetOnce<()>>;

/// Dropping it lets the threads and the watchdog go, without waiting for them.
pub(crate) struct Runtime {
    system: System,
    arbiters: Vec<ArbiterHandle>,
    next_arbiter: AtomicUsize,
    callback_pool: Handle,
    close: Arc<Notify>,
    closed: Closed,
}

impl Runtime {
    pub(crate) fn start(watchdog: Watchdog) -> io::Result<Self> {
        let (started, runtime) = mpsc::channel();
        thread::Builder::new().name("codex-system".into()).spawn(move || {
            if let Err(cause) = Self::run_system(watchdog, &started) {
                let _ = started.send(Err(cause));
            }
        })?;
        runtime.recv().map_err(io::Error::other)?
    }

    fn run_system(watchdog: Watchdog, started: &mpsc::Sender<io::Result<Self>>) -> io::Result<()> {
        let tokio = tokio_runtime("codex-callback", CALLBACK_THREADS)?;
        let callback_pool = tokio.handle().clone();
        let runner = System::with_tokio_rt(|| tokio);
        let mut runtime = Self {
            system: System::current(),
            arbiters: Vec::new(),
            next_arbiter: AtomicUsize::new(0),
            callback_pool,
            close: Arc::default(),
            closed: Closed::default(),
        };
        let (close, closed) = (runtime.close.clone(), runtime.closed.clone());
        runner.runtime().spawn(async move {
            tokio::select! {
                () = watchdog.keep_alive() => {}
                () = close.notified() => {}
            }
            let _ = closed.set(());
        });

        let count = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_ARBITERS);
        let added = (0..count).try_for_each(|_| runtime.add_arbiter());
        // Queued behind the task above, so that `start` returns with all of the runtime's descriptors open.
        let started = started.clone();
        runner.runtime().spawn(async move { drop(started.send(added.map(|()| runtime))) });
        runner.run()
    }

    fn add_arbiter(&mut self) -> io::Result<()> {
        let tokio = tokio_runtime("codex-spawn", SPAWN_THREADS_PER_ARBITER)?;
        let arbiter = Arbiter::builder().name(|_, _| "codex-arbiter".into()).runtime(|| Ok(tokio)).try_build()?;
        self.arbiters.push(arbiter.handle());
        Ok(())
    }

    /// The arbiters take new threads in turn.
    pub(crate) fn arbiter(&self) -> &ArbiterHandle {
        &self.arbiters[self.next_arbiter.fetch_add(1, Ordering::Relaxed) % self.arbiters.len()]
    }

    /// Where users' code may block.
    pub(crate) fn callback_pool(&self) -> &Handle {
        &self.callback_pool
    }

    pub(crate) fn closed(&self) -> &Closed {
        &self.closed
    }

    /// Retires the watchdog. No turn may run any more.
    pub(crate) async fn close(&self) {
        self.close.notify_one();
        self.closed.wait().await;
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.closed.set(());
        self.system.stop();
    }
}

fn tokio_runtime(pool_name: &str, pool_size: usize) -> io::Result<tokio::runtime::Runtime> {
    Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .thread_name(pool_name)
        .max_blocking_threads(pool_size)
        .build()
}
