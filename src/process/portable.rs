//! Unix systems other than Linux, where only the child's process group is stopped.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::process::Pid;

use super::marker::{Family, Marker};

pub(super) fn exit_signal(_: Pid) -> Option<OwnedFd> {
    None
}

pub(super) fn widen_pipe(_: impl AsFd, _: usize) {}

/// Knows of no process.
pub(super) struct ProcessTable;

impl ProcessTable {
    pub(super) fn new(_: &Marker) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn refresh(&mut self, _: &HashMap<Pid, Family>, _: Instant) {}

    pub(super) fn lost_track(&self) -> bool {
        false
    }

    pub(super) fn unreadable_since(&self) -> Option<Instant> {
        None
    }

    pub(super) fn is_winding_down(&self, _: Family, _: Pid) -> bool {
        false
    }

    pub(super) fn kill(&mut self, _: Family) -> bool {
        false
    }
}
