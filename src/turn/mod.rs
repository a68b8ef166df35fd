//! One turn: the actor that runs an attempt, the decisions that it follows, and the user's handle.

mod actor;
mod clock;
mod decide;
mod handle;
mod open_turns;
mod shared;
mod snapshot;
mod state;

pub(crate) use actor::{BackgroundProcesses, Broadcast, Observers, TurnActor};
pub(crate) use clock::{Limits, Timeout, sleep_past};
pub(crate) use decide::{AttemptReport, StopReason, decide_outcome};
pub use handle::TurnHandle;
pub(crate) use open_turns::OpenTurns;
pub(crate) use shared::{Cancel, TurnShared};
pub use snapshot::{Snapshot, Stage, TurnStatus};
pub(crate) use state::AttemptState;
