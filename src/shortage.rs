//! What a machine can run out of, such that waiting for another turn to end may help.

use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Descriptors,
    SystemFiles,
    /// Threads count as processes.
    Processes,
    Memory,
}

impl Shortage {
    pub(crate) fn of(error: &io::Error) -> Option<Self> {
        match Errno::from_io_error(error)? {
            Errno::MFILE => Some(Self::Descriptors),
            Errno::NFILE => Some(Self::SystemFiles),
            Errno::AGAIN => Some(Self::Processes),
            Errno::NOMEM => Some(Self::Memory),
            _ => None,
        }
    }

    /// Whether the limit is one that the agents' own commands run into as well, so that it is
    /// better kept clear of. A limit on descriptors is each process's own.
    pub(crate) fn harms_running_turns(self) -> bool {
        self != Self::Descriptors
    }
}

/// Names what is short, and the limit to raise.
impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Descriptors => write!(
                f,
                "file descriptors (`ulimit -n` is {})",
                soft_limit(Resource::Nofile)
            ),
            Self::SystemFiles => f.write_str("open files (see the sysctl `fs.file-max`)"),
            Self::Processes => write!(
                f,
                "processes or threads (`ulimit -u` is {}; a cgroup's `pids.max` counts too)",
                soft_limit(Resource::Nproc)
            ),
            Self::Memory => f.write_str("memory (see `ulimit -v` and a cgroup's `memory.max`)"),
        }
    }
}

fn soft_limit(resource: Resource) -> String {
    match getrlimit(resource).current {
        Some(limit) => limit.to_string(),
        None => "unlimited".to_owned(),
    }
}
