//! What each step does. None of them decides what comes next.

pub(super) mod branch;
pub(super) mod commit;
pub(super) mod fix;
pub(super) mod restart;
pub(super) mod turn;
pub(super) mod verify;
pub(super) mod worktree;
