//! A running CLI, as its turn holds it.

use std::io::{PipeReader, PipeWriter};
use std::sync::Arc;
use std::time::Instant;

use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::mark::Mark;
use super::output::Output;
use super::root::Root;
use super::sweep::SweepPolicy;
use super::sweeper::Sweeper;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::secrets::Secrets;

/// The guard of a running CLI and its temp folder. Dropping it ends the whole tree and removes the
/// folder.
///
/// The process is reaped only after that drop, so no signal sent through the guard can reach a
/// reused pid.
pub(crate) struct ProcessTree {
    pid: Pid,
    mark: Mark,
    sweeper: Arc<Sweeper>,
    policy: SweepPolicy,
}

impl ProcessTree {
    /// Gives the process to the sweeper, which alone signals and reaps it.
    pub(super) fn new(root: Root, mark: Mark, sweeper: Arc<Sweeper>) -> Self {
        let pid = root.pid();
        sweeper.adopt(mark, root);
        Self {
            pid,
            mark,
            sweeper,
            policy: SweepPolicy::default(),
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// Sends SIGINT to the group. If a launcher script dies of it first, the CLI still has until
    /// `kill_at`.
    pub(crate) fn interrupt(&mut self, kill_at: Option<Instant>) {
        self.policy.grace_until = kill_at;
        self.sweeper.signal(self.mark, Signal::INT);
    }

    pub(crate) fn kill(&self) {
        self.sweeper.signal(self.mark, Signal::KILL);
    }

    pub(crate) fn may_be_spared(&self) -> bool {
        self.mark.may_be_spared()
    }

    pub(crate) fn spare_descendants(&mut self) {
        self.policy.spare = true;
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.sweeper.sweep(self.mark, self.policy);
    }
}

/// A child's pipes, before they belong to an arbiter.
pub(crate) struct Pipes {
    pub(super) pid: Pid,
    pub(super) stdin: PipeWriter,
    pub(super) output: (PipeReader, PipeReader),
    pub(super) input: Arc<Input>,
    pub(super) secrets: Secrets,
}

impl Pipes {
    /// The future sends the prompt. It has to run beside the reads: the child may write a lot
    /// before it reads.
    pub(crate) fn open(self, max_line_bytes: usize) -> Result<(impl Future<Output = ()>, Output)> {
        let failed =
            |cause| Error::from_io(ErrorKind::Spawn, "cannot watch the pipes of codex", &cause);
        let mut stdin = pipe::Sender::from_owned_fd(self.stdin.into()).map_err(failed)?;
        let output =
            Output::new(self.pid, self.output, max_line_bytes, self.secrets).map_err(failed)?;
        // A broken pipe means that the child is leaving, and its exit will say why.
        let send_prompt =
            async move { drop(stdin.write_all(self.input.prompt().as_bytes()).await) };
        Ok((send_prompt, output))
    }
}
