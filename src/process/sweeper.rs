//! The thread that signals, sweeps and reaps every child of a runtime.
//!
//! It looks at the process table before each signal, while parents still link their children to the
//! turn, and after each sweep. One look serves all the turns that wait for one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::process::Signal;

use super::mark::{Mark, Marks};
use super::os::ProcessTable;
use super::root::Root;
use super::sweep::{Sweep, SweepPolicy};

/// Catches processes that dropped both marks, while their parents live.
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
/// A look costs more the more children there are, so ordinary endings wait this long per child to
/// share one.
const PAUSE_PER_CHILD: Duration = Duration::from_micros(300);
const MAX_PAUSE: Duration = Duration::from_millis(20);

/// What has come in since the last look.
#[derive(Default)]
struct Work {
    roots: Vec<(Mark, Root)>,
    signals: Vec<(Mark, Signal)>,
    sweeps: Vec<Sweep>,
}

struct Inbox {
    work: Work,
    next_look: Option<Instant>,
    /// When ordinary endings get their next look.
    pause_ends: Instant,
    is_closed: bool,
}

impl Inbox {
    /// Returns whether that is earlier than planned.
    fn look_by(&mut self, due: Instant) -> bool {
        let is_earlier = self.next_look.is_none_or(|planned| due < planned);
        self.next_look = if is_earlier {
            Some(due)
        } else {
            self.next_look
        };
        is_earlier
    }
}

/// Dropping it ends the thread, once its work is done.
pub(super) struct Sweeper(Arc<(Mutex<Inbox>, Condvar)>);

impl Sweeper {
    pub(super) fn start(marks: Arc<Marks>) -> io::Result<Self> {
        let inbox = Inbox {
            work: Work::default(),
            next_look: None,
            pause_ends: Instant::now(),
            is_closed: false,
        };
        let shared = Arc::new((Mutex::new(inbox), Condvar::new()));
        let worker = Worker {
            table: ProcessTable::new(marks)?,
            roots: HashMap::new(),
            sweeps: Vec::new(),
        };
        let sweeper = Self(shared.clone());
        thread::Builder::new()
            .name("codex-sweeper".into())
            .spawn(move || worker.run(&shared.0, &shared.1))?;
        Ok(sweeper)
    }

    pub(super) fn adopt(&self, mark: Mark, root: Root) {
        self.post(|inbox| {
            inbox.work.roots.push((mark, root));
            Instant::now() + CENSUS_INTERVAL
        });
    }

    pub(super) fn signal(&self, mark: Mark, signal: Signal) {
        self.post(|inbox| {
            inbox.work.signals.push((mark, signal));
            Instant::now()
        });
    }

    pub(super) fn sweep(&self, mark: Mark, policy: SweepPolicy) {
        self.post(|inbox| {
            inbox.work.sweeps.push(Sweep::new(mark, policy));
            if policy.grace_until.is_some() {
                Instant::now()
            } else {
                inbox.pause_ends
            }
        });
    }

    /// `add` returns when its work is due. The thread is woken only if it would sleep past that.
    fn post(&self, add: impl FnOnce(&mut Inbox) -> Instant) {
        let (inbox, alarm) = &*self.0;
        let mut inbox = inbox.lock();
        let due = add(&mut inbox);
        if inbox.look_by(due) {
            alarm.notify_one();
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let (inbox, alarm) = &*self.0;
        inbox.lock().is_closed = true;
        alarm.notify_one();
    }
}

struct Worker {
    table: ProcessTable,
    roots: HashMap<Mark, Root>,
    sweeps: Vec<Sweep>,
}

impl Worker {
    fn run(mut self, inbox: &Mutex<Inbox>, alarm: &Condvar) {
        let mut inbox = inbox.lock();
        loop {
            match inbox.next_look {
                None if inbox.is_closed => return,
                None => alarm.wait(&mut inbox),
                Some(due) if Instant::now() < due => drop(alarm.wait_until(&mut inbox, due)),
                Some(_) => {
                    let work = mem::take(&mut inbox.work);
                    let children = self.roots.len() + work.roots.len();
                    let pause = PAUSE_PER_CHILD
                        .saturating_mul(children.saturating_sub(1) as u32)
                        .min(MAX_PAUSE);
                    (inbox.next_look, inbox.pause_ends) = (None, Instant::now() + pause);
                    if let Some(wait) = MutexGuard::unlocked(&mut inbox, || self.look(work)) {
                        inbox.look_by(Instant::now() + wait);
                    }
                }
            }
        }
    }

    /// Returns how long the next look can wait.
    fn look(&mut self, work: Work) -> Option<Duration> {
        self.roots.extend(work.roots);
        self.sweeps.extend(work.sweeps);
        let now = Instant::now();
        self.table.refresh(
            &self
                .roots
                .iter()
                .map(|(&mark, root)| (root.pid(), mark))
                .collect(),
            now,
        );
        for (mark, signal) in work.signals {
            match self.roots.get(&mark) {
                Some(root) if signal == Signal::KILL => drop(root.kill()),
                Some(root) => root.interrupt(),
                None => {}
            }
        }
        self.sweeps.retain_mut(|sweep| {
            let is_over = self
                .roots
                .get(&sweep.mark)
                .is_none_or(|root| sweep.advance(root, &mut self.table, now));
            if is_over {
                self.roots.remove(&sweep.mark);
            }
            !is_over
        });
        self.table.refill_reserve();

        // Most processes die within microseconds; the pause grows for those that take their time.
        let pauses = self
            .sweeps
            .iter()
            .map(|sweep| (sweep.began.elapsed() / 4).min(MAX_PAUSE));
        pauses
            .chain((!self.roots.is_empty()).then_some(CENSUS_INTERVAL))
            .min()
    }
}
