//! Which family each process on the machine belongs to.
//!
//! A process belongs to one if it carries its marker, or if its parent or the leader of its group or session
//! belongs to it. That never changes, so each process is read once.

use std::collections::HashMap;
use std::io;
use std::mem;
use std::time::{Duration, Instant};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::{Pid, getpid};

use super::proc::{self, Mark, Process};
use crate::process::marker::{Family, Marker};

/// No `exec` takes this long; such a process has unmapped its environment.
const MAX_UNREADABLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Entry {
    /// Of its folder in `/proc`, which tells a reused pid without a read.
    inode: u64,
    start_time: u64,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Family(Family),
    Stranger,
    UnreadableSince(Instant),
}

pub(in crate::process) struct ProcessTable {
    /// Kept open, for the moment when the host has no descriptor left.
    proc: Dir,
    assignment: Vec<u8>,
    host: Pid,
    entries: HashMap<Pid, Entry>,
    members: HashMap<Family, Vec<(Pid, u64)>>,
    lost_track: bool,
    unreadable_since: Option<Instant>,
}

impl ProcessTable {
    pub(in crate::process) fn new(marker: &Marker) -> io::Result<Self> {
        let proc = rustix::fs::open("/proc", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            proc: Dir::new(proc)?,
            assignment: format!("{}=", marker.variable).into(),
            host: getpid(),
            entries: HashMap::new(),
            members: HashMap::new(),
            lost_track: false,
            unreadable_since: None,
        })
    }

    pub(in crate::process) fn refresh(&mut self, roots: &HashMap<Pid, Family>, now: Instant) {
        let before = mem::take(&mut self.entries);
        self.entries.reserve(before.len());
        self.lost_track = false;
        let mut unclaimed = Vec::new();
        for (pid, inode) in self.list().into_iter().filter(|(pid, _)| !roots.contains_key(pid)) {
            match before.get(&pid) {
                Some(&known) if known.inode == inode && !matches!(known.owner, Owner::UnreadableSince(_)) => {
                    self.entries.insert(pid, known);
                }
                known => unclaimed.extend(self.examine(pid, inode, known, now).map(|process| (pid, process))),
            }
        }
        self.inherit(unclaimed, roots);
        self.summarize();
    }

    fn list(&mut self) -> Vec<(Pid, u64)> {
        self.proc.rewind();
        let entries = self.proc.by_ref().map_while(Result::ok);
        entries
            .filter_map(|entry| Some((Pid::from_raw(entry.file_name().to_str().ok()?.parse().ok()?)?, entry.ino())))
            .collect()
    }

    /// Enters a process, and returns it if only its elders can tell whose it is.
    fn examine(&mut self, pid: Pid, inode: u64, known: Option<&Entry>, now: Instant) -> Option<Process> {
        let Ok(Some(process)) = Process::read(pid) else {
            self.lost_track = true;
            return None;
        };
        let start_time = process.start_time();
        let earlier = known.filter(|known| known.start_time == start_time).map(|known| known.owner);
        // The host's own children are not orphans, unless it is init. Ours will be adopted in a moment.
        let is_hosts_child = process.parent() == Some(self.host) && !self.host.is_init();
        let owner = match (process.mark(&self.assignment), earlier) {
            (_, Some(Owner::Family(family))) | (Mark::Family(family), _) => Owner::Family(family),
            (Mark::Unreadable, _) if is_hosts_child => return None,
            (Mark::None, _) if is_hosts_child && process.has_yet_to_exec() => return None,
            (Mark::Unreadable, Some(Owner::UnreadableSince(since))) if now - since > MAX_UNREADABLE => Owner::Stranger,
            (Mark::Unreadable, Some(waiting @ Owner::UnreadableSince(_))) => waiting,
            (Mark::Unreadable, _) => Owner::UnreadableSince(now),
            (Mark::None, _) => Owner::Stranger,
        };
        self.lost_track |= process.is_leaving() && !is_hosts_child;
        self.entries.insert(pid, Entry { inode, start_time, owner });
        (!matches!(owner, Owner::Family(_))).then_some(process)
    }

    /// Repeats because a child can be listed before its parent once pids have wrapped.
    fn inherit(&mut self, mut unclaimed: Vec<(Pid, Process)>, roots: &HashMap<Pid, Family>) {
        loop {
            let count = unclaimed.len();
            unclaimed.retain(|(pid, process)| {
                let family = process.elders().find_map(|elder| roots.get(&elder).copied().or(self.family_of(elder)));
                if let Some((family, entry)) = family.zip(self.entries.get_mut(pid)) {
                    entry.owner = Owner::Family(family);
                }
                family.is_none()
            });
            if unclaimed.len() == count {
                return;
            }
        }
    }

    fn family_of(&self, pid: Pid) -> Option<Family> {
        match self.entries.get(&pid)?.owner {
            Owner::Family(family) => Some(family),
            _ => None,
        }
    }

    fn summarize(&mut self) {
        self.members.clear();
        self.unreadable_since = None;
        for (&pid, entry) in &self.entries {
            match entry.owner {
                Owner::Family(family) => self.members.entry(family).or_default().push((pid, entry.start_time)),
                Owner::UnreadableSince(since) => {
                    self.unreadable_since = Some(self.unreadable_since.map_or(since, |oldest| oldest.min(since)));
                }
                Owner::Stranger => {}
            }
        }
    }

    /// Whether a new process ended before it could be read. It may have left a child that was not listed.
    pub(in crate::process) fn lost_track(&self) -> bool {
        self.lost_track
    }

    /// When the oldest process whose family is still unknown was first seen.
    pub(in crate::process) fn unreadable_since(&self) -> Option<Instant> {
        self.unreadable_since
    }

    /// Whether a member of the child's group is alive and handling the SIGINT that the group got.
    pub(in crate::process) fn is_winding_down(&self, family: Family, group: Pid) -> bool {
        let mut members = self.members.get(&family).into_iter().flatten();
        members
            .any(|&(pid, start)| matches!(proc::alive(pid, start), Ok(Some(member)) if member.handles_sigint_in(group)))
    }

    /// Kills the family, its root aside. Returns whether any was alive at the last refresh, or may have been.
    pub(in crate::process) fn kill(&mut self, family: Family) -> bool {
        let mut any_alive = false;
        for (pid, start_time) in self.members.remove(&family).unwrap_or_default() {
            // One that turns out dead may have forked since the refresh, so it costs one more look too.
            any_alive = true;
            match proc::kill(pid, start_time) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    tracing::warn!(pid = pid.as_raw_pid(), "not permitted to end a process that a turn started");
                }
                Err(_) => continue,
            }
            self.entries.entry(pid).and_modify(|entry| entry.owner = Owner::Stranger);
        }
        any_alive
    }
}
