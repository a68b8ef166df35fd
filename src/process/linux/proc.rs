//! One process, as `/proc` shows it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use memchr::memmem;
use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::process::mark::{Mark, Marks};
use crate::shortage::Shortage;

/// Enough for most files in one read. `/proc` gives no sizes.
const USUAL_FILE_BYTES: usize = 4096;

pub(super) struct Process {
    pid: Pid,
    stat: Stat,
}

/// What a process's environment and limits say.
pub(super) enum Marking {
    Marked(Mark),
    Unmarked,
    /// It has no mark so far, and is about to `exec` or in the middle of that, when its environment
    /// reads as empty.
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
    pub(super) fn relatives(&self) -> impl Iterator<Item = Pid> {
        [self.stat.ppid, self.stat.pgrp, self.stat.session]
            .into_iter()
            .filter(|&pid| pid > 0)
            .filter_map(Pid::from_raw)
    }

    pub(super) fn is_dead(&self) -> bool {
        // A main thread that exits before the others shows as a zombie too.
        matches!(self.stat.state, 'Z' | 'X') && self.stat.num_threads <= 1
    }

    pub(super) fn is_exiting(&self) -> bool {
        self.has(StatFlags::PF_EXITING)
    }

    pub(super) fn has_yet_to_exec(&self) -> bool {
        self.has(StatFlags::PF_FORKNOEXEC)
    }

    pub(super) fn handles_sigint_in(&self, group: Pid) -> bool {
        self.stat.pgrp == group.as_raw_pid()
            && self.stat.sigcatch & (1 << (Signal::INT.as_raw() - 1)) != 0
    }

    fn has(&self, flag: StatFlags) -> bool {
        self.stat.flags & flag.bits() != 0
    }

    pub(super) fn marking(&self, marks: &Marks) -> io::Result<Marking> {
        let is_ending = self.is_exiting() && self.stat.num_threads <= 1;
        if self.has(StatFlags::PF_KTHREAD) || is_ending {
            return Ok(Marking::Unmarked);
        }
        match self.limit_mark(marks)? {
            Some(mark) => Ok(Marking::Marked(mark)),
            None => self.variable_marking(&marks.variable, marks),
        }
    }

    pub(super) fn subtree_marking(&self, marks: &Marks) -> io::Result<Marking> {
        let tree = self.marking(marks)?;
        if !matches!(tree, Marking::Marked(_)) {
            return Ok(tree);
        }
        match self.variable_marking(&marks.subtree_variable, marks)? {
            // A child has its parent's environment until `exec` gives it its own.
            Marking::Unmarked if self.has_yet_to_exec() => Ok(Marking::Unreadable),
            marking => Ok(marking),
        }
    }

    /// Everybody may read a process's limits, even where its environment is hidden.
    fn limit_mark(&self, marks: &Marks) -> io::Result<Option<Mark>> {
        const LABEL: &[u8] = b"Max file locks";
        let limits = read_file(self.pid, "limits")?.unwrap_or_default();
        let Some(line_start) = memmem::find(&limits, LABEL) else {
            return Ok(None);
        };
        let columns = limits[line_start + LABEL.len()..].trim_ascii_start();
        let soft_limit = columns.split(u8::is_ascii_whitespace).next();
        Ok(soft_limit.and_then(|text| marks.parse(text)))
    }

    fn variable_marking(&self, variable: &str, marks: &Marks) -> io::Result<Marking> {
        if self.is_exiting() {
            return Ok(Marking::Unmarked);
        }
        let Some(environment) = read_file(self.pid, "environ")? else {
            return Ok(Marking::Unmarked);
        };
        let value = environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(variable.as_bytes())?.strip_prefix(b"="));
        if let Some(mark) = value.and_then(|text| marks.parse(text)) {
            return Ok(Marking::Marked(mark));
        }

        let start = self.stat.env_start.unwrap_or_default();
        let end = self.stat.env_end.unwrap_or_default();
        let is_whole =
            self.stat.startcode != 0 && environment.len() as u64 == end.saturating_sub(start);
        Ok(if is_whole {
            Marking::Unmarked
        } else {
            Marking::Unreadable
        })
    }
}

/// Whether the pids in `/proc` are those that this process signals by. They are not after
/// `unshare --pid` without `--mount-proc`.
pub(super) fn is_of_this_namespace() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()))
}

/// The process that has this pid and start time, if it lives.
pub(super) fn alive(pid: Pid, start_time: u64) -> io::Result<Option<Process>> {
    Ok(Process::read(pid)?
        .filter(|process| process.start_time() == start_time && !process.is_dead()))
}

/// Returns whether it was alive. The descriptor is opened first, so what passes the check is what
/// is signalled.
pub(super) fn kill(pid: Pid, start_time: u64) -> io::Result<bool> {
    let pidfd = pidfd_open(pid, PidfdFlags::empty());
    if alive(pid, start_time)?.is_none() {
        return Ok(false);
    }
    let sent = match pidfd {
        Ok(pidfd) => pidfd_send_signal(pidfd, Signal::KILL),
        // Kernels before 5.3, and some sandboxes, have no pidfds.
        Err(Errno::NOSYS | Errno::PERM) => kill_process(pid, Signal::KILL),
        Err(errno) => Err(errno),
    };
    match sent {
        Ok(()) => Ok(true),
        Err(Errno::SRCH) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// `None` if the process is gone or the file is hidden from us. The only errors are shortages.
fn read_file(pid: Pid, name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(USUAL_FILE_BYTES);
    let read = File::open(format!("/proc/{}/{name}", pid.as_raw_pid()))
        // Without `take`, std would spend two system calls on asking for the size.
        .and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    match read {
        Ok(_) => Ok(Some(bytes)),
        Err(cause) if Shortage::of(&cause).is_some() => Err(cause),
        Err(_) => Ok(None),
    }
}
