//! Which process tree each process on the machine belongs to.
//!
//! A process belongs to a tree if it carries the tree's mark, or if its parent or the leader of its
//! group or session belongs to it. That never changes, so each process is read once. A table of
//! subtrees follows the same rules, with each subtree as a tree that has no root.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::Dir;
use rustix::process::{Pid, getpid};

use super::proc::{self, Marking, Process};
use crate::process::mark::{Level, Mark, Marks};
use crate::shortage::Shortage;

/// No `exec` takes this long; such a process has unmapped its environment.
const MAX_UNREADABLE: Duration = Duration::from_secs(1);
/// Killing a process takes a pidfd and its `stat` file at once.
const RESERVED_DESCRIPTORS: usize = 2;

#[derive(Clone, Copy)]
struct Entry {
    /// The inode of its folder in `/proc`, which tells a reused pid without a read.
    inode: u64,
    start_time: u64,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Tree(Mark),
    Stranger,
    UnreadableSince(Instant),
}

pub(in crate::process) struct ProcessTable {
    /// Kept open, for the moment when the host has no descriptor left. `None` if it is of no use.
    proc: Option<Dir>,
    reserve: Reserve,
    marks: Arc<Marks>,
    level: Level,
    host: Pid,
    entries: HashMap<Pid, Entry>,
    /// The pids and start times of each tree's processes, its root aside.
    members: HashMap<Mark, Vec<(Pid, u64)>>,
    missed_a_process: bool,
    is_incomplete: bool,
    unreadable_since: Option<Instant>,
}

impl ProcessTable {
    pub(in crate::process) fn new(marks: Arc<Marks>, level: Level) -> io::Result<Self> {
        let mut proc = Some(Dir::new(File::open("/proc")?)?);
        if !proc::is_of_this_namespace() {
            tracing::warn!(
                "/proc is not that of this pid namespace, so only each CLI's process group is stopped"
            );
            proc = None;
        }
        let mut reserve = Reserve::default();
        reserve.refill()?;
        Ok(Self {
            proc,
            reserve,
            marks,
            level,
            host: getpid(),
            entries: HashMap::new(),
            members: HashMap::new(),
            missed_a_process: false,
            is_incomplete: false,
            unreadable_since: None,
        })
    }

    pub(in crate::process) fn scan(&mut self, roots: &HashMap<Pid, Mark>, now: Instant) {
        let before = mem::take(&mut self.entries);
        self.entries.reserve(before.len());
        self.missed_a_process = false;
        self.is_incomplete = false;

        let mut unmarked = Vec::new();
        for (pid, inode) in self.list() {
            if roots.contains_key(&pid) {
                continue;
            }
            let known = before.get(&pid).copied();
            if let Some(known) = known
                && known.inode == inode
                && !matches!(known.owner, Owner::UnreadableSince(_))
            {
                self.entries.insert(pid, known);
            } else if let Some(process) = self.record(pid, inode, known, now) {
                unmarked.push((pid, process));
            }
        }
        self.assign_by_relatives(unmarked, roots);
        self.summarize();
    }

    /// The pid of each process, with the inode of its folder.
    fn list(&mut self) -> Vec<(Pid, u64)> {
        let Some(proc) = &mut self.proc else {
            return Vec::new();
        };
        proc.rewind();
        let mut processes = Vec::new();
        for entry in proc.map_while(Result::ok) {
            let number = entry
                .file_name()
                .to_str()
                .ok()
                .and_then(|name| name.parse().ok());
            if let Some(pid) = number.and_then(Pid::from_raw) {
                processes.push((pid, entry.ino()));
            }
        }
        processes
    }

    /// Records a process. Returns it if it carries no mark, so that the caller can look for an
    /// owner through its parent, group or session.
    fn record(
        &mut self,
        pid: Pid,
        inode: u64,
        known: Option<Entry>,
        now: Instant,
    ) -> Option<Process> {
        let (process, marking) = match self
            .reserve
            .make_room_for(|| read(pid, &self.marks, self.level))
        {
            Ok(Some(found)) => found,
            Ok(None) => {
                self.missed_a_process = true;
                return None;
            }
            Err(_) => {
                self.is_incomplete = true;
                if let Some(known) = known {
                    self.entries.insert(pid, known);
                }
                return None;
            }
        };
        let start_time = process.start_time();
        let earlier = known
            .filter(|known| known.start_time == start_time)
            .map(|known| known.owner);
        // A child of the host may be a root that is still being spawned, so it is judged later. If
        // the host is init, its children may also be orphans.
        let is_hosts_child = process.parent() == Some(self.host) && !self.host.is_init();
        let owner = match (marking, earlier) {
            (_, Some(Owner::Tree(mark))) | (Marking::Marked(mark), _) => Owner::Tree(mark),
            (Marking::Unreadable, _) if is_hosts_child => return None,
            (Marking::Unmarked, _) if is_hosts_child && process.has_yet_to_exec() => return None,
            (Marking::Unreadable, Some(Owner::UnreadableSince(since)))
                if now - since > MAX_UNREADABLE =>
            {
                Owner::Stranger
            }
            (Marking::Unreadable, Some(Owner::UnreadableSince(since))) => {
                Owner::UnreadableSince(since)
            }
            (Marking::Unreadable, _) => Owner::UnreadableSince(now),
            (Marking::Unmarked, _) => Owner::Stranger,
        };
        if process.is_exiting() && !is_hosts_child {
            self.missed_a_process = true;
        }
        self.entries.insert(
            pid,
            Entry {
                inode,
                start_time,
                owner,
            },
        );
        match owner {
            Owner::Tree(_) => None,
            Owner::Stranger | Owner::UnreadableSince(_) => Some(process),
        }
    }

    /// It repeats, because a child can be listed before its parent once pids have wrapped.
    fn assign_by_relatives(
        &mut self,
        mut unmarked: Vec<(Pid, Process)>,
        roots: &HashMap<Pid, Mark>,
    ) {
        loop {
            let count = unmarked.len();
            unmarked.retain(|(pid, process)| {
                let tree = process
                    .relatives()
                    .find_map(|relative| roots.get(&relative).copied().or(self.tree_of(relative)));
                if let (Some(mark), Some(entry)) = (tree, self.entries.get_mut(pid)) {
                    entry.owner = Owner::Tree(mark);
                }
                tree.is_none()
            });
            if unmarked.len() == count {
                return;
            }
        }
    }

    fn tree_of(&self, pid: Pid) -> Option<Mark> {
        match self.entries.get(&pid)?.owner {
            Owner::Tree(mark) => Some(mark),
            _ => None,
        }
    }

    fn summarize(&mut self) {
        self.members.clear();
        self.unreadable_since = None;
        for (&pid, entry) in &self.entries {
            match entry.owner {
                Owner::Tree(mark) => self
                    .members
                    .entry(mark)
                    .or_default()
                    .push((pid, entry.start_time)),
                Owner::UnreadableSince(since) => {
                    self.unreadable_since = Some(
                        self.unreadable_since
                            .map_or(since, |oldest| oldest.min(since)),
                    );
                }
                Owner::Stranger => {}
            }
        }
    }

    /// Whether a new process ended before it could be read. It may have left a child that was not
    /// listed.
    pub(in crate::process) fn missed_a_process(&self) -> bool {
        self.missed_a_process
    }

    /// Whether a process could not be read for want of descriptors or memory.
    pub(in crate::process) fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// When the oldest process whose tree is still unknown was first seen.
    pub(in crate::process) fn unreadable_since(&self) -> Option<Instant> {
        self.unreadable_since
    }

    /// Whether a member of the child's group is alive and handling the SIGINT that the group got.
    pub(in crate::process) fn is_handling_sigint(&mut self, mark: Mark, group: Pid) -> bool {
        let mut members = self.members.get(&mark).into_iter().flatten();
        members.any(|&(pid, start_time)| {
            let member = self.reserve.make_room_for(|| proc::alive(pid, start_time));
            matches!(member, Ok(Some(member)) if member.handles_sigint_in(group))
        })
    }

    /// Kills the tree, its root aside. Returns whether it had a member at the last scan: even
    /// one that turns out to be dead may have forked since.
    pub(in crate::process) fn kill(&mut self, mark: Mark) -> bool {
        let Some(members) = self.members.remove(&mark) else {
            return false;
        };
        for (pid, start_time) in members {
            match self.reserve.make_room_for(|| proc::kill(pid, start_time)) {
                Ok(false) => self.disown(pid),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    tracing::warn!(
                        pid = pid.as_raw_pid(),
                        "not permitted to end a process that a turn started"
                    );
                    self.disown(pid);
                }
                // The next scan shows whether it has to be killed again.
                Ok(true) | Err(_) => {}
            }
        }
        true
    }

    fn disown(&mut self, pid: Pid) {
        if let Some(entry) = self.entries.get_mut(&pid) {
            entry.owner = Owner::Stranger;
        }
    }

    /// Takes back the descriptors that were given up since the last call, if they are still free.
    pub(in crate::process) fn refill_reserve(&mut self) {
        let _ = self.reserve.refill();
    }
}

fn read(pid: Pid, marks: &Marks, level: Level) -> io::Result<Option<(Process, Marking)>> {
    let Some(process) = Process::read(pid)? else {
        return Ok(None);
    };
    let marking = match level {
        Level::Tree => process.marking(marks)?,
        Level::Subtree => process.subtree_marking(marks)?,
    };
    Ok(Some((process, marking)))
}

/// Descriptors that are held only to be closed when the host has no others.
#[derive(Default)]
struct Reserve(Vec<File>);

impl Reserve {
    fn refill(&mut self) -> io::Result<()> {
        while self.0.len() < RESERVED_DESCRIPTORS {
            self.0.push(File::open("/proc")?);
        }
        Ok(())
    }

    fn make_room_for<T>(&mut self, operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match operation() {
            Err(cause) if Shortage::of(&cause).is_some() && !self.0.is_empty() => {
                self.0.clear();
                operation()
            }
            result => result,
        }
    }
}
