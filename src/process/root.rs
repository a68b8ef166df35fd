//! The CLI's own process, from which a process tree descends.

use std::process;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::oneshot;

use super::exit;
use super::temp_folder::TempFolder;

/// Dropping it reaps the process, removes its folder, and then says so.
pub(super) struct Root {
    pub(super) process: process::Child,
    pub(super) _temp_folder: Option<TempFolder>,
    pub(super) _gone: oneshot::Sender<()>,
}

impl Root {
    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Sends SIGINT to its group.
    pub(super) fn interrupt(&self) {
        // If somebody else has reaped it, its pid is no longer ours to signal.
        if exit::peek(self.pid()).is_ok() {
            let _ = kill_process_group(self.pid(), Signal::INT);
        }
    }

    /// Sends SIGKILL to it and its group. Returns whether it was still running.
    pub(super) fn kill(&self) -> bool {
        let Ok(exit_status) = exit::peek(self.pid()) else {
            return false;
        };
        let _ = kill_process_group(self.pid(), Signal::KILL);
        if exit_status.is_none() {
            // It may have left its own group.
            let _ = kill_process(self.pid(), Signal::KILL);
        }
        exit_status.is_none()
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let _ = self.process.try_wait();
    }
}
