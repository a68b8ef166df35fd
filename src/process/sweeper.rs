//! The thread that signals, sweeps and reaps every child of a client.
//!
//! It scans the process table before each signal, while parents still link their children to the
//! tree, and for each sweep. One scan serves all the trees that wait for one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use super::mark::{Level, Mark, Marks};
use super::os::ProcessTable;
use super::scan_pace::{MAX_PAUSE, ScanPace};
use super::sweep::{RootProcess, Sweep, SweepPolicy};

/// A scan this often finds processes that have dropped both marks, while their parents still live.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum StopSignal {
    Interrupt,
    Kill,
}

/// Dropping it ends the thread, once its work is done.
pub(super) struct Sweeper(Arc<Shared>);

struct Shared {
    inbox: Mutex<Inbox>,
    wake_up: Condvar,
}

struct Inbox {
    requests: Requests,
    next_scan: Option<Instant>,
    pace: ScanPace,
    is_closed: bool,
}

/// What has come in since the last scan.
#[derive(Default)]
struct Requests {
    roots: Vec<(Mark, RootProcess)>,
    signals: Vec<(Mark, StopSignal)>,
    sweeps: Vec<Sweep>,
    subtree_sweeps: Vec<SubtreeSweep>,
}

/// The sender is dropped once the sweep is over.
type SubtreeSweep = (Sweep, oneshot::Sender<()>);

impl Sweeper {
    pub(super) fn start(marks: Arc<Marks>, has_subtrees: bool) -> io::Result<Self> {
        let inbox = Inbox {
            requests: Requests::default(),
            next_scan: None,
            pace: ScanPace::new(Instant::now()),
            is_closed: false,
        };
        let shared = Arc::new(Shared {
            inbox: Mutex::new(inbox),
            wake_up: Condvar::new(),
        });
        let mut subtree_table = None;
        if has_subtrees {
            subtree_table = Some(ProcessTable::new(marks.clone(), Level::Subtree)?);
        }
        let worker = Worker {
            table: ProcessTable::new(marks, Level::Tree)?,
            subtree_table,
            subtree_sweeps: Vec::new(),
            roots: HashMap::new(),
            sweeps: Vec::new(),
        };
        let sweeper = Self(shared.clone());
        thread::Builder::new()
            .name("codex-sweeper".into())
            .spawn(move || worker.run(&shared))?;
        Ok(sweeper)
    }

    pub(super) fn adopt(&self, mark: Mark, root: RootProcess) {
        let mut inbox = self.0.inbox.lock();
        inbox.requests.roots.push((mark, root));
        inbox.pace.note_new_tree();
        self.0.scan_by(&mut inbox, Instant::now() + SCAN_INTERVAL);
    }

    pub(super) fn signal(&self, mark: Mark, signal: StopSignal) {
        let mut inbox = self.0.inbox.lock();
        inbox.requests.signals.push((mark, signal));
        self.0.scan_by(&mut inbox, Instant::now());
    }

    pub(super) fn sweep(&self, mark: Mark, policy: SweepPolicy) {
        let mut inbox = self.0.inbox.lock();
        inbox.requests.sweeps.push(Sweep::new(mark, policy));
        let due = match policy {
            // The tree was interrupted, so somebody is waiting for a cancel to finish.
            SweepPolicy::KillBy(_) => Instant::now(),
            SweepPolicy::Kill | SweepPolicy::Spare => inbox.due_for_sweeps(),
        };
        self.0.scan_by(&mut inbox, due);
    }

    #[cfg(feature = "app-server")]
    pub(super) fn sweep_subtree(&self, mark: Mark, cleanup_guard: oneshot::Sender<()>) {
        let mut inbox = self.0.inbox.lock();
        let sweep = Sweep::new(mark, SweepPolicy::Kill);
        inbox.requests.subtree_sweeps.push((sweep, cleanup_guard));
        let due = inbox.due_for_sweeps();
        self.0.scan_by(&mut inbox, due);
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.0.inbox.lock().is_closed = true;
        self.0.wake_up.notify_one();
    }
}

impl Inbox {
    fn due_for_sweeps(&self) -> Instant {
        self.pace.due(Instant::now(), self.requests.count_sweeps())
    }
}

impl Requests {
    fn count_sweeps(&self) -> usize {
        self.sweeps.len() + self.subtree_sweeps.len()
    }
}

impl Shared {
    /// The thread is woken only if it would sleep past `due`.
    fn scan_by(&self, inbox: &mut Inbox, due: Instant) {
        if inbox.next_scan.is_none_or(|planned| due < planned) {
            inbox.next_scan = Some(due);
            self.wake_up.notify_one();
        }
    }
}

struct Worker {
    table: ProcessTable,
    roots: HashMap<Mark, RootProcess>,
    sweeps: Vec<Sweep>,
    subtree_table: Option<ProcessTable>,
    subtree_sweeps: Vec<SubtreeSweep>,
}

impl Worker {
    fn run(mut self, shared: &Shared) {
        let mut inbox = shared.inbox.lock();
        loop {
            let Some(due) = inbox.next_scan else {
                if inbox.is_closed {
                    return;
                }
                shared.wake_up.wait(&mut inbox);
                continue;
            };
            if Instant::now() < due {
                shared.wake_up.wait_until(&mut inbox, due);
                continue;
            }

            let requests = mem::take(&mut inbox.requests);
            inbox.pace.begin_scan(Instant::now());
            inbox.next_scan = None;
            let cost = MutexGuard::unlocked(&mut inbox, || self.scan_and_act(requests));

            let trees = self.roots.len() + inbox.requests.roots.len();
            inbox.pace.end_scan(cost, trees);
            if inbox.requests.count_sweeps() > 0 {
                // The trees that have just gone may have left too few to wait for.
                let due = inbox.due_for_sweeps();
                shared.scan_by(&mut inbox, due);
            }
            if let Some(wait) = self.time_to_next_scan() {
                shared.scan_by(&mut inbox, Instant::now() + wait);
            }
        }
    }

    /// Returns the CPU time of the scan. Its wall time would count the waits for a core too.
    fn scan_and_act(&mut self, requests: Requests) -> Duration {
        self.roots.extend(requests.roots);
        self.sweeps.extend(requests.sweeps);
        let now = Instant::now();
        let marks_by_root = self
            .roots
            .iter()
            .map(|(&mark, root)| (root.pid(), mark))
            .collect();
        let cpu_time_before = cpu_time_of_thread();
        self.table.scan(&marks_by_root, now);
        let cost = cpu_time_of_thread().saturating_sub(cpu_time_before);

        for (mark, signal) in requests.signals {
            let Some(root) = self.roots.get(&mark) else {
                continue;
            };
            match signal {
                StopSignal::Interrupt => root.interrupt(),
                StopSignal::Kill => {
                    root.kill();
                }
            }
        }

        for mut sweep in mem::take(&mut self.sweeps) {
            let Some(root) = self.roots.get(&sweep.mark) else {
                continue;
            };
            if sweep.advance(Some(root), &mut self.table, now) {
                self.roots.remove(&sweep.mark);
            } else {
                self.sweeps.push(sweep);
            }
        }
        self.table.refill_reserve();
        self.scan_and_sweep_subtrees(requests.subtree_sweeps, now);
        cost
    }

    fn scan_and_sweep_subtrees(&mut self, new_sweeps: Vec<SubtreeSweep>, now: Instant) {
        let Some(table) = &mut self.subtree_table else {
            return;
        };
        table.scan(&HashMap::new(), now);
        self.subtree_sweeps.extend(new_sweeps);
        self.subtree_sweeps
            .retain_mut(|(sweep, _)| !sweep.advance(None, table, now));
        table.refill_reserve();
    }

    /// `None` if there is no tree.
    fn time_to_next_scan(&self) -> Option<Duration> {
        // Most processes die within microseconds. The pause grows for those that take their time.
        let subtree_sweeps = self.subtree_sweeps.iter().map(|(sweep, _)| sweep);
        let sweeps = self.sweeps.iter().chain(subtree_sweeps);
        if let Some(newest) = sweeps.map(|sweep| sweep.began).max() {
            return Some((newest.elapsed() / 4).min(MAX_PAUSE));
        }
        if self.roots.is_empty() {
            None
        } else {
            Some(SCAN_INTERVAL)
        }
    }
}

fn cpu_time_of_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
