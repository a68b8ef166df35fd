//! The thread that signals, sweeps and reaps every child of a runtime.
//!
//! It looks at the process table before each signal, while parents still link their children to the turn, and
//! after each ending. One look serves all the turns that wait for one.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, mem, process, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::oneshot;

use super::exit;
use super::marker::{Family, Marker};
use super::os::ProcessTable;
use super::scratch::Scratch;

/// Catches processes that dropped the marker, while their parents live.
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
/// A process in uninterruptible sleep cannot be killed, and must not hold its thread for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
/// A look costs more the more children there are, so ordinary endings wait this long per child to share one.
const PAUSE_PER_CHILD: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// A process that vanishes during a look may have forked first. On a busy machine some always do.
const MAX_RELISTS: u8 = 3;

/// A child, and what is released when it is gone. Fields drop in this order.
pub(super) struct Root {
    pub(super) process: process::Child,
    pub(super) _scratch: Option<Scratch>,
    pub(super) _gone: oneshot::Sender<()>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Farewell {
    pub(super) spare: bool,
    pub(super) grace_until: Option<Instant>,
}

enum Request {
    Adopt(Family, Root),
    Signal(Family, Signal),
    Dismiss(Family, Farewell),
}

/// The thread ends when the last clone is dropped and its work is done.
#[derive(Clone)]
pub(super) struct Sweeper(mpsc::Sender<Request>);

impl Sweeper {
    pub(super) fn start(marker: &Marker) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let worker = Worker {
            table: ProcessTable::new(marker)?,
            roots: HashMap::new(),
            signals: Vec::new(),
            endings: Vec::new(),
            last_look: Instant::now(),
            next_look: None,
        };
        thread::Builder::new().name("codex-sweeper".into()).spawn(move || worker.run(&inbox))?;
        Ok(Self(requests))
    }

    pub(super) fn adopt(&self, family: Family, root: Root) {
        let _ = self.0.send(Request::Adopt(family, root));
    }

    pub(super) fn signal(&self, family: Family, signal: Signal) {
        let _ = self.0.send(Request::Signal(family, signal));
    }

    pub(super) fn dismiss(&self, family: Family, farewell: Farewell) {
        let _ = self.0.send(Request::Dismiss(family, farewell));
    }
}

struct Worker {
    table: ProcessTable,
    roots: HashMap<Family, Root>,
    signals: Vec<(Family, Signal)>,
    endings: Vec<Ending>,
    last_look: Instant,
    next_look: Option<Instant>,
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<Request>) {
        loop {
            let wait = self.next_look.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(wait) {
                Ok(request) => self.accept(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) if self.roots.is_empty() => return,
                Err(RecvTimeoutError::Disconnected) => thread::sleep(wait),
            }
            inbox.try_iter().for_each(|request| self.accept(request));
            if self.next_look.is_some_and(|due| due <= Instant::now()) {
                self.look();
            }
        }
    }

    fn accept(&mut self, request: Request) {
        match request {
            Request::Adopt(family, root) => {
                self.roots.insert(family, root);
                self.look_by(Instant::now() + CENSUS_INTERVAL);
            }
            Request::Signal(family, signal) => {
                self.signals.push((family, signal));
                self.look_by(self.last_look);
            }
            Request::Dismiss(family, farewell) => {
                let sharers = if farewell.grace_until.is_some() { 0 } else { self.roots.len() as u32 };
                self.endings.push(Ending::new(family, farewell));
                self.look_by(self.last_look + (PAUSE_PER_CHILD * sharers).min(MAX_PAUSE));
            }
        }
    }

    fn look_by(&mut self, due: Instant) {
        self.next_look = Some(self.next_look.map_or(due, |next| next.min(due)));
    }

    fn look(&mut self) {
        let now = Instant::now();
        self.table.refresh(&self.roots.iter().map(|(&family, root)| (root.pid(), family)).collect(), now);
        for (family, signal) in self.signals.drain(..) {
            self.roots.get(&family).inspect(|root| root.signal(signal));
        }

        self.last_look = Instant::now();
        self.next_look = None;
        for mut ending in mem::take(&mut self.endings) {
            let Some(root) = self.roots.get(&ending.family) else { continue };
            if ending.advance(root, &mut self.table, now) {
                self.roots.remove(&ending.family);
            } else {
                // Most processes die within microseconds; the pause grows for those that take their time.
                self.look_by(self.last_look + (ending.began.elapsed() / 4).min(MAX_PAUSE));
                self.endings.push(ending);
            }
        }
        if !self.roots.is_empty() {
            self.look_by(self.last_look + CENSUS_INTERVAL);
        }
    }
}

impl Root {
    fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Whether it still runs, or `None` if somebody else reaped it, so that its pid is no longer ours.
    fn is_running(&self) -> Option<bool> {
        exit::peek(self.pid()).ok().map(|status| status.is_none())
    }

    fn signal(&self, signal: Signal) {
        if self.is_running().is_some() {
            let _ = kill_process_group(self.pid(), signal);
            // It may have left its own group.
            if signal == Signal::KILL {
                let _ = kill_process(self.pid(), signal);
            }
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let _ = self.process.try_wait();
    }
}

/// The progress of one family's sweep.
struct Ending {
    family: Family,
    farewell: Farewell,
    began: Instant,
    killing_since: Option<Instant>,
    /// A process that was unreadable at this look, or before, could still be one of the family.
    last_suspicion: Option<Instant>,
    relists: u8,
}

impl Ending {
    fn new(family: Family, farewell: Farewell) -> Self {
        Self { family, farewell, began: Instant::now(), killing_since: None, last_suspicion: None, relists: 0 }
    }

    /// Returns whether the sweep is over.
    fn advance(&mut self, root: &Root, table: &mut ProcessTable, now: Instant) -> bool {
        let in_grace = self.farewell.grace_until.is_some_and(|end| now < end);
        if self.farewell.spare {
            return true;
        } else if in_grace && table.is_winding_down(self.family, root.pid()) {
            return false;
        }

        let root_runs = root.is_running() == Some(true);
        root.signal(Signal::KILL);
        let any_alive = table.kill(self.family) || root_runs;
        if now - *self.killing_since.get_or_insert(now) > GIVE_UP_AFTER {
            tracing::warn!(pid = root.process.id(), "gave up on processes of a turn that SIGKILL did not end");
            return true;
        }

        let relist = table.lost_track() && self.relists < MAX_RELISTS;
        self.relists += u8::from(relist);
        if any_alive || relist {
            self.last_suspicion = None;
            return false;
        }
        let suspicion = *self.last_suspicion.get_or_insert(now);
        table.unreadable_since().is_none_or(|since| since > suspicion)
    }
}
