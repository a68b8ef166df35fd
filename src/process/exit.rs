//! Waits for a child's exit without reaping it, so that its pid, and its group's, cannot be reused
//! yet.

use std::future::poll_fn;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::net::unix::pipe::Receiver;

use super::os;

/// Used only where there is no descriptor to wait on. The alternative is a handler for SIGCHLD.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct ExitWatch {
    pid: Pid,
    /// This is not a pipe, and is never read. It is how tokio waits on a descriptor without
    /// `unsafe`.
    pidfd: Option<Receiver>,
}

impl ExitWatch {
    pub(super) fn new(pid: Pid) -> Self {
        let pidfd = os::pidfd(pid).and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        Self { pid, pidfd }
    }

    /// Cancel safe. It fails if somebody else has reaped the child.
    pub(crate) async fn wait(&self) -> io::Result<ExitStatus> {
        if let Some(pidfd) = &self.pidfd {
            poll_fn(|cx| pidfd.poll_read_ready(cx)).await?;
        }
        loop {
            if let Some(status) = peek(self.pid)? {
                return Ok(status);
            }
            // The box keeps this rare wait out of the size of every reader's future.
            Box::pin(tokio::time::sleep(POLL_INTERVAL)).await;
        }
    }
}

/// How the child ended, or `None` while it runs. It fails if `pid` is not an unreaped child.
pub(super) fn peek(pid: Pid) -> io::Result<Option<ExitStatus>> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let Some(status) = waitid(WaitId::Pid(pid), options)? else {
        return Ok(None);
    };
    // A raw status has the exit code in its second byte, or else the signal in its first.
    let raw = match status.exit_status() {
        Some(code) => Some(code << 8),
        None => status.terminating_signal(),
    };
    Ok(raw.map(ExitStatus::from_raw))
}
