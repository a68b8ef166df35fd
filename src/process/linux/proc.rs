//! One process, as `/proc` shows it.

use std::{fs, io};

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::process::marker::Family;

pub(super) struct Process {
    pid: Pid,
    stat: Stat,
}

/// What a process's environment says.
pub(super) enum Mark {
    Family(Family),
    None,
    /// In the middle of `exec`, it reads as empty.
    Unreadable,
}

impl Process {
    /// `None` if it is gone, or hidden from us.
    pub(super) fn read(pid: Pid) -> io::Result<Option<Self>> {
        let stat = read_file(pid, "stat")?.and_then(|text| Stat::from_read(text.as_slice()).ok());
        Ok(stat.map(|stat| Self { pid, stat }))
    }

    /// With the pid, this names a process for good.
    pub(super) fn start_time(&self) -> u64 {
        self.stat.starttime
    }

    pub(super) fn parent(&self) -> Option<Pid> {
        Pid::from_raw(self.stat.ppid)
    }

    /// Its parent, and the leaders of its group and its session.
    pub(super) fn elders(&self) -> impl Iterator<Item = Pid> {
        [self.stat.ppid, self.stat.pgrp, self.stat.session].into_iter().filter(|&pid| pid > 0).filter_map(Pid::from_raw)
    }

    pub(super) fn is_dead(&self) -> bool {
        // A main thread that exits before the others shows as a zombie too.
        matches!(self.stat.state, 'Z' | 'X') && self.stat.num_threads <= 1
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.has(StatFlags::PF_EXITING)
    }

    pub(super) fn has_yet_to_exec(&self) -> bool {
        self.has(StatFlags::PF_FORKNOEXEC)
    }

    pub(super) fn handles_sigint_in(&self, group: Pid) -> bool {
        self.stat.pgrp == group.as_raw_pid() && self.stat.sigcatch & (1 << (Signal::INT.as_raw() - 1)) != 0
    }

    fn has(&self, flag: StatFlags) -> bool {
        self.stat.flags & flag.bits() != 0
    }

    /// `assignment` is the marker's name and `=`.
    pub(super) fn mark(&self, assignment: &[u8]) -> Mark {
        if self.has(StatFlags::PF_KTHREAD) || self.is_leaving() {
            return Mark::None;
        }
        let environ = match read_file(self.pid, "environ") {
            Ok(Some(environ)) => environ,
            Ok(None) => return Mark::None,
            Err(_) => return Mark::Unreadable,
        };
        let value = environ.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(assignment));
        let expected = self.stat.env_end.unwrap_or_default().saturating_sub(self.stat.env_start.unwrap_or_default());
        match value.and_then(|value| str::from_utf8(value).ok()?.parse().ok()) {
            Some(family) => Mark::Family(family),
            None if self.stat.startcode == 0 || environ.len() as u64 != expected => Mark::Unreadable,
            None => Mark::None,
        }
    }
}

/// The process that has this pid and start time, if it lives.
pub(super) fn alive(pid: Pid, start_time: u64) -> io::Result<Option<Process>> {
    Ok(Process::read(pid)?.filter(|process| process.start_time() == start_time && !process.is_dead()))
}

/// Returns whether it was alive. The descriptor is opened first, so what passes the check is what is signalled.
pub(super) fn kill(pid: Pid, start_time: u64) -> io::Result<bool> {
    let pidfd = pidfd_open(pid, PidfdFlags::empty());
    if alive(pid, start_time)?.is_none() {
        return Ok(false);
    }
    let sent = match pidfd {
        // Kernels before 5.3, and some sandboxes, have no pidfds.
        Err(Errno::NOSYS | Errno::PERM) => kill_process(pid, Signal::KILL),
        pidfd => pidfd.and_then(|pidfd| pidfd_send_signal(pidfd, Signal::KILL)),
    };
    Ok(sent.map(|()| true).or_else(|errno| if errno == Errno::SRCH { Ok(false) } else { Err(errno) })?)
}

fn read_file(pid: Pid, name: &str) -> io::Result<Option<Vec<u8>>> {
    match fs::read(format!("/proc/{}/{name}", pid.as_raw_pid())) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) => match Errno::from_io_error(&cause) {
            Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
            _ => Err(cause),
        },
    }
}
