//! The CLI's own process, from which a family descends.

use std::process;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::oneshot;

use super::exit;
use super::scratch::Scratch;

/// Dropping it reaps the process, removes its folder, and then says so.
pub(super) struct Root {
    pub(super) process: process::Child,
    pub(super) _scratch: Option<Scratch>,
    pub(super) _gone: oneshot::Sender<()>,
}

impl Root {
    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Whether it still runs, or `None` if somebody else reaped it, so that its pid is no longer ours.
    pub(super) fn is_running(&self) -> Option<bool> {
        exit::peek(self.pid()).ok().map(|status| status.is_none())
    }

    pub(super) fn signal(&self, signal: Signal) {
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
