//! Waits for a child's exit without reaping it, so that its pid, and its group's, cannot be reused
//! yet.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::net::unix::pipe::Receiver;

use super::os;

/// Only where there is no descriptor to wait on. The alternative is a handler for SIGCHLD.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct ExitWatch {
    pid: Pid,
    /// Not a pipe, and never read. This is how tokio waits on a descriptor without `unsafe`.
    signal: Option<Receiver>,
}

impl ExitWatch {
    pub(super) fn new(pid: Pid) -> Self {
        let signal = os::exit_signal(pid).and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        Self { pid, signal }
    }

    /// Cancel safe.
    pub(super) async fn wait(&self) -> io::Result<ExitStatus> {
        if let Some(signal) = &self.signal {
            signal.readable().await?;
        }
        loop {
            if let Some(status) = peek(self.pid)? {
                return Ok(status);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

pub(super) fn peek(pid: Pid) -> io::Result<Option<ExitStatus>> {
    let status = waitid(
        WaitId::Pid(pid),
        WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
    )?;
    let raw = status.and_then(|status| {
        status
            .exit_status()
            .map(|code| code << 8)
            .or(status.terminating_signal())
    });
    Ok(raw.map(ExitStatus::from_raw))
}
