//! Threads for work that blocks.
//!
//! Tokio's blocking pool panics if it has no thread and cannot start one. This pool always keeps
//! one, so at the process limit its work is only slower.

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::Notify;

/// How long a thread with no work stays, unless it is the last.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Work that has waited this long is taken to be behind work that blocks.
const MAX_WAIT: Duration = Duration::from_millis(20);

/// The rest of a large machine is left to the CLIs, which do nearly all of the work.
const MAX_CORES: usize = 4;

/// How many cores a runtime sizes its threads for.
pub(crate) fn cores_to_use() -> usize {
    thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(MAX_CORES)
}

type Work = Box<dyn FnOnce() + Send>;

/// Dropping it ends the threads, once their work is done.
pub(crate) struct ThreadPool(Arc<Shared>);

struct Shared {
    name: &'static str,
    /// Up to this many threads are started as soon as there is work for them.
    usual_threads: usize,
    /// The work runs in this runtime's context, so that it may call `tokio::spawn`.
    tokio: Option<Handle>,
    state: Mutex<State>,
    work_added: Condvar,
    all_busy: Notify,
}

#[derive(Default)]
struct State {
    /// Each piece of work, with the time when it came.
    queue: VecDeque<(Work, Instant)>,
    threads: usize,
    idle_threads: usize,
    is_closed: bool,
}

impl ThreadPool {
    pub(crate) fn start(
        name: &'static str,
        usual_threads: usize,
        tokio: Option<Handle>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            name,
            usual_threads,
            tokio,
            state: Mutex::default(),
            work_added: Condvar::new(),
            all_busy: Notify::new(),
        });
        shared.add_thread(&mut shared.state.lock())?;
        Ok(Self(shared))
    }

    /// Work starts in the order in which it came. If it panics, the pool goes on.
    pub(crate) fn run(&self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.queue.push_back((Box::new(work), Instant::now()));
        if state.queue.len() <= state.idle_threads {
            self.0.work_added.notify_one();
        } else if state.threads < self.0.usual_threads {
            // If no thread is to be had, the present ones do the work.
            let _ = self.0.add_thread(&mut state);
        } else {
            self.0.all_busy.notify_one();
        }
    }

    /// Adds threads beyond the usual number while work is kept waiting. Never returns.
    pub(crate) async fn grow_when_blocked(&self, max_threads: usize) {
        loop {
            self.0.all_busy.notified().await;
            while !self.0.state.lock().queue.is_empty() {
                tokio::time::sleep(MAX_WAIT).await;
                let mut state = self.0.state.lock();
                let is_blocked = state
                    .queue
                    .front()
                    .is_some_and(|(_, since)| since.elapsed() >= MAX_WAIT);
                if is_blocked && state.threads < max_threads {
                    let _ = self.0.add_thread(&mut state);
                }
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.work_added.notify_all();
    }
}

impl Shared {
    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let shared = self.clone();
        thread::Builder::new()
            .name(self.name.into())
            .spawn(move || shared.serve())?;
        state.threads += 1;
        Ok(())
    }

    fn serve(&self) {
        let _context = self.tokio.as_ref().map(Handle::enter);
        let mut state = self.state.lock();
        loop {
            while let Some((work, _)) = state.queue.pop_front() {
                MutexGuard::unlocked(&mut state, || {
                    let _ = catch_unwind(AssertUnwindSafe(work));
                });
            }
            if state.is_closed {
                break;
            }
            state.idle_threads += 1;
            let timed_out = self
                .work_added
                .wait_for(&mut state, IDLE_TIMEOUT)
                .timed_out();
            state.idle_threads -= 1;
            if timed_out && state.queue.is_empty() && state.threads > 1 {
                break;
            }
        }
        state.threads -= 1;
    }
}
