//! The merge queue: puts the completed tasks of one repository on one branch that has passed a check.
//!
//! [`queue`] decides what happens next, and [`lander`] is the loop that does it.

mod builder;
mod decisions;
mod entrant;
mod gains;
mod lander;
mod lineup;
mod prompts;
mod queue;
mod reasons;
mod repairs;
mod verdicts;

pub(super) use gains::Gains;
pub(super) use lander::{LandingEnd, land};
pub(super) use lineup::{Lineup, Member, Services, in_landing_order};
