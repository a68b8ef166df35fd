//! The process that cleans up when the host dies without warning. `watchdog.sh` is its program.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;

use super::exit::ExitWatch;
use super::mark::Marks;

const RESTART_PAUSE: Duration = Duration::from_millis(50);
/// `PATH` is not searched, because it may lead to a folder that an agent can write to.
const RM_PATHS: [&str; 3] = ["/bin/rm", "/usr/bin/rm", "/run/current-system/sw/bin/rm"];

/// Dropping it ends the process without a clean-up, so keep it until all turns are gone.
pub(crate) struct Watchdog {
    marks: Arc<Marks>,
    rm: PathBuf,
    process: Child,
}

impl Watchdog {
    pub(super) fn start(marks: Arc<Marks>) -> io::Result<Self> {
        let rm = find_rm();
        let process = spawn(&marks, &rm)?;
        Ok(Self { marks, rm, process })
    }

    /// Replaces the process whenever it dies. Never returns.
    pub(crate) async fn keep_alive(mut self) {
        loop {
            let status = ExitWatch::new(Pid::from_child(&self.process)).wait().await;
            tracing::warn!(?status, "the watchdog died; starting another");
            // Reaping it first makes room for the next, if the user is at the process limit.
            let _ = self.process.try_wait();
            self.process = self.spawn_patiently().await;
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    }

    async fn spawn_patiently(&self) -> Child {
        loop {
            match spawn(&self.marks, &self.rm) {
                Ok(process) => return process,
                Err(_) => tokio::time::sleep(RESTART_PAUSE).await,
            }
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

fn spawn(marks: &Marks, rm: &Path) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args([
            "-c",
            include_str!("watchdog.sh"),
            "codex-supervisor-watchdog",
        ])
        .arg(&marks.variable)
        .arg(marks.prefix.to_string())
        .arg(marks.temp_dir.join(&marks.folder_prefix))
        .arg(rm)
        .env_clear()
        // Without a PATH, some shells would look for a command in the current folder.
        .env("PATH", "/usr/bin:/bin")
        .env("LC_ALL", "C")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // This puts it out of reach of a Ctrl-C that is meant for the host.
        .process_group(0)
        .spawn()
}

fn find_rm() -> PathBuf {
    if let Some(path) = RM_PATHS.iter().map(Path::new).find(|path| path.is_file()) {
        return path.to_owned();
    }
    tracing::warn!(
        "there is no /bin/rm: if the host is killed, its temp folders stay until the next start"
    );
    RM_PATHS[0].into()
}
