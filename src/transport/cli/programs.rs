//! Programs other than turns, which are marked and swept in the same way.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{Cli, Environment};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Captured, ChildPipes, ProcessTree, capture};

const TIMEOUT: Duration = Duration::from_secs(120);
const OUTPUT_BYTES: usize = 64 << 10;

impl Cli {
    pub(in crate::transport) async fn spawn(
        self: &Arc<Self>,
        command: Command,
        cleanup_guard: oneshot::Sender<()>,
    ) -> Result<(ProcessTree, ChildPipes)> {
        let cli = self.clone();
        let spawn = move || {
            let action = format!("cannot start {:?}", command.get_program());
            let tree = cli.launcher.prepare(false);
            tree.and_then(|tree| tree.spawn(command, true, cleanup_guard))
                .map_err(|cause| Error::from_io(ErrorKind::Spawn, &action, &cause))
        };
        self.run_blocking(spawn).await
    }

    /// Runs a subcommand that only prints an answer, and returns once nothing of it is left.
    pub(in crate::transport) async fn ask(
        self: &Arc<Self>,
        arguments: &[&OsStr],
        env: &Environment,
    ) -> Result<Captured> {
        let mut command = Command::new(self.launcher.program());
        command.args(arguments);
        env.apply(&mut command);
        let (cleanup_guard, cleaned_up) = oneshot::channel();
        let (tree, pipes) = self.spawn(command, cleanup_guard).await?;
        let captured = capture(&tree, pipes, &[], OUTPUT_BYTES, |_| {}, sleep(TIMEOUT)).await;
        drop(tree);
        let _ = cleaned_up.await;
        captured.map_err(Self::cannot_watch)
    }
}
