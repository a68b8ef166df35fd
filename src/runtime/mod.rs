//! Where turns run, and when they may.

mod admission;
mod arbiters;
mod outage;

pub(crate) use admission::{Admission, QueueEntry};
pub(crate) use arbiters::{Closed, Runtime};
pub(crate) use outage::{OutageGate, Probe};
