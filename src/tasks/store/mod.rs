//! What the journal keeps of a task, and what its status is.

mod commands;
mod cost;
mod events;
mod fact;
mod landing;
mod progress;
mod pull_request;
mod reader;
mod record;
mod repair_order;
mod repair_view;
mod result;
mod review;
mod run_record;
mod settings;
mod status;
mod task_store;
mod timeline;
mod turn_key;

pub(super) use commands::{Commands, NAME_THE_VARIABLE, TaskCommand};
pub use cost::Cost;
pub use events::RunEvent;
pub(super) use events::{EventHub, EventQueue};
pub(super) use fact::{Fact, Restart};
pub(super) use landing::{
    Decision, LandedBranch, LandedCommit, LandedCommits, LandingPart, TreeVerdict,
};
#[cfg(feature = "cluster")]
pub(super) use progress::Assignment;
pub(super) use progress::{Progress, Repair, RepairEnd, Round, TakenCommands};
pub(super) use pull_request::{LandedLink, PUBLICATION_KIND, PullRequestLink};
pub use reader::StateReader;
#[cfg(feature = "cluster")]
pub(super) use record::parse_part;
pub(super) use record::{TaskRecord, key_of};
pub(super) use repair_order::RepairOrder;
pub use result::{CheckResult, PullRequestState, Review, TaskResult, TaskStatus};
pub(super) use review::ReviewedCommit;
pub(super) use run_record::RunRecord;
pub(super) use settings::TaskSettings;
pub(super) use status::{Ending, StoredTask, show_branch, status};
pub(super) use task_store::{Prompt, Store, TaskStore};
pub use timeline::{Activity, Phase};
pub(super) use timeline::{Span, now_ms};
pub(super) use turn_key::{Origin, TurnKey};
