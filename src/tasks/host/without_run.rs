//! Lets a command that has no run start programs, and wait for them.

use std::thread;

use super::programs::Programs;
use crate::tasks::error::Result;
use crate::{Codex, CodexOptions, Error, ErrorKind};

/// It blocks. The work has a thread of its own, since the caller's may be that of a runtime.
pub(crate) fn with_programs<T: Send>(
    work: impl AsyncFnOnce(Programs) -> Result<T> + Send,
) -> Result<T> {
    let cannot_start = |cause| Error::from_io(ErrorKind::Spawn, "cannot start a thread", &cause);
    let run = || {
        // The client only supervises Git, so any program can stand for the CLI.
        let codex = Codex::new(CodexOptions::new().codex_path("/bin/sh"))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .map_err(cannot_start)?;
        let outcome = runtime.block_on(work(Programs::new(codex.clone())));
        runtime.block_on(codex.shutdown());
        outcome
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .spawn_scoped(scope, run)
            .map_err(cannot_start)?;
        thread
            .join()
            .map_err(|_| Error::new(ErrorKind::Internal, "the command has crashed"))?
    })
}
