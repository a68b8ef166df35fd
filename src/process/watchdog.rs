//! The process that cleans up when the host dies without warning. `watchdog.sh` is its program.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use rustix::process::Pid;

use super::exit::ExitWatch;
use super::marker::Marker;

const RESTART_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it ends the process without a clean-up, so keep it until all turns are gone.
pub(crate) struct Watchdog {
    marker: Marker,
    process: Child,
}

impl Watchdog {
    pub(super) fn start(marker: Marker) -> io::Result<Self> {
        let mut path = env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/bin:/bin");
        let process = Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh"), "codex-supervisor-watchdog", &marker.variable])
            .arg(marker.temp_dir.join(&marker.folder_prefix))
            .env_clear()
            .envs([("PATH", path), ("LC_ALL", "C".into())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a Ctrl-C that is meant for the host.
            .process_group(0)
            .spawn()?;
        Ok(Self { marker, process })
    }

    /// Replaces the process whenever it dies. Never returns.
    pub(crate) async fn keep_alive(mut self) {
        loop {
            let status = ExitWatch::new(Pid::from_child(&self.process)).wait().await;
            tracing::warn!(?status, "the watchdog died; starting another");
            if let Ok(successor) = Self::start(self.marker.clone()) {
                self = successor;
            }
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) && self.process.kill().is_ok() {
            let _ = self.process.wait();
        }
    }
}
