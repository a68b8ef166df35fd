//! Removes a state folder's branches: those that are merged, or all of them for a fresh start.

mod clean;
mod fresh;
mod merged;
mod survey;

pub use clean::{BranchFate, CleanOptions, CleanedBranch, clean};
pub(super) use fresh::start_afresh;
