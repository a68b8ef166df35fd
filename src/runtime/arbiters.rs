//! A private actix system on background threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use actix_rt::{Arbiter, ArbiterHandle, System};
use tokio::runtime::Builder;
use tokio::sync::{Notify, SetOnce};

use super::thread_pool::ThreadPool;
use crate::process::Watchdog;

const MAX_ARBITERS: usize = 4;
/// A spawn blocks until the child has been executed, so it has threads of its own.
const SPAWN_THREADS_PER_ARBITER: usize = 2;
const USUAL_CALLBACK_THREADS: usize = 32;
/// So many callbacks may block at once before the others have to wait for them.
const MAX_CALLBACK_THREADS: usize = 1024;

/// Set once the runtime has been shut down or dropped.
pub(crate) type Closed = Arc<SetOnce<()>>;

/// Dropping it lets the threads and the watchdog go, without waiting for them.
pub(crate) struct Runtime {
    system: System,
    arbiters: Vec<ArbiterHandle>,
    next_arbiter: AtomicUsize,
    spawn_pool: ThreadPool,
    callback_pool: Arc<ThreadPool>,
    close: Arc<Notify>,
    closed: Closed,
}

impl Runtime {
    pub(crate) fn start(watchdog: Watchdog) -> io::Result<Self> {
        let (started, runtime) = mpsc::channel();
        thread::Builder::new()
            .name("codex-system".into())
            .spawn(move || {
                if let Err(cause) = Self::run_system(watchdog, &started) {
                    let _ = started.send(Err(cause));
                }
            })?;
        runtime.recv().map_err(io::Error::other)?
    }

    fn run_system(watchdog: Watchdog, started: &mpsc::Sender<io::Result<Self>>) -> io::Result<()> {
        let arbiter_count = thread::available_parallelism()
            .map_or(1, NonZero::get)
            .min(MAX_ARBITERS);
        let tokio = tokio_runtime()?;
        let start_pool = |name, threads| ThreadPool::start(name, threads, tokio.handle().clone());
        let spawn_pool = start_pool("codex-spawn", SPAWN_THREADS_PER_ARBITER * arbiter_count)?;
        let callback_pool = Arc::new(start_pool("codex-callback", USUAL_CALLBACK_THREADS)?);
        let runner = System::with_tokio_rt(|| tokio);
        let mut runtime = Self {
            system: System::current(),
            arbiters: Vec::new(),
            next_arbiter: AtomicUsize::new(0),
            spawn_pool,
            callback_pool: callback_pool.clone(),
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

        runner
            .runtime()
            .spawn(async move { callback_pool.grow_when_blocked(MAX_CALLBACK_THREADS).await });

        let added = (0..arbiter_count).try_for_each(|_| runtime.add_arbiter());
        // Queued behind the task above, so that `start` returns with all of the runtime's
        // descriptors open.
        let started = started.clone();
        runner
            .runtime()
            .spawn(async move { drop(started.send(added.map(|()| runtime))) });
        runner.run()
    }

    fn add_arbiter(&mut self) -> io::Result<()> {
        let tokio = tokio_runtime()?;
        let arbiter = Arbiter::builder()
            .name(|_, _| "codex-arbiter".into())
            .runtime(|| Ok(tokio))
            .try_build()?;
        self.arbiters.push(arbiter.handle());
        Ok(())
    }

    /// The arbiters take new threads in turn.
    pub(crate) fn arbiter(&self) -> &ArbiterHandle {
        &self.arbiters[self.next_arbiter.fetch_add(1, Ordering::Relaxed) % self.arbiters.len()]
    }

    pub(crate) fn spawn_pool(&self) -> &ThreadPool {
        &self.spawn_pool
    }

    /// Where users' code may block.
    pub(crate) fn callback_pool(&self) -> &Arc<ThreadPool> {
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

fn tokio_runtime() -> io::Result<tokio::runtime::Runtime> {
    Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()
}
