//! Unix systems other than Linux, where only the child's process group is stopped.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use rustix::process::Pid;

use super::mark::{Level, Mark, Marks};

pub(super) fn pidfd(_: Pid) -> Option<OwnedFd> {
    None
}

pub(super) fn widen_pipe(_: impl AsFd, _: usize) {}

/// Marks nothing.
pub(super) struct LimitMarker;

impl LimitMarker {
    pub(super) fn new(_: &Path) -> Self {
        Self
    }

    pub(super) fn command(&self, program: &Path, _: Mark) -> Command {
        Command::new(program)
    }

    pub(super) fn mark_after_spawn(&self, _: Pid, _: Mark) {}
}

/// Knows of no process.
pub(super) struct ProcessTable;

impl ProcessTable {
    pub(super) fn new(_: Arc<Marks>, _: Level) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn scan(&mut self, _: &HashMap<Pid, Mark>, _: Instant) {}

    pub(super) fn missed_a_process(&self) -> bool {
        false
    }

    pub(super) fn is_incomplete(&self) -> bool {
        false
    }

    pub(super) fn refill_reserve(&mut self) {}

    pub(super) fn unreadable_since(&self) -> Option<Instant> {
        None
    }

    pub(super) fn is_handling_sigint(&mut self, _: Mark, _: Pid) -> bool {
        false
    }

    pub(super) fn kill(&mut self, _: Mark) -> bool {
        false
    }
}
