use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::ErrorKind;
use crate::outcome::{Spend, TurnId};
use crate::protocol::{PendingApproval, ThreadId};

/// What a [`Codex`](crate::Codex) is doing and has done. Serializes with kebab-case keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Snapshot {
    /// The turns that have an attempt under way, oldest first. One that waits for a handler may have lent its slot.
    pub running: Vec<TurnStatus>,
    /// The turns that wait to begin or to be retried, oldest first.
    pub waiting: Vec<TurnStatus>,
    /// How many turns succeeded.
    pub completed: u64,
    /// How many ended otherwise, by kind. Turns that were refused at once are not counted.
    pub failed: BTreeMap<ErrorKind, u64>,
    /// What all turns have used.
    pub spend: Spend,
}

/// A turn that has not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct TurnStatus {
    /// The turn.
    pub turn_id: TurnId,
    /// Its thread, once the CLI has named it.
    pub thread_id: Option<ThreadId>,
    /// The thread's [`label`](crate::ThreadOptions::label).
    pub label: Option<String>,
    /// The name of its [group](crate::Group), if it is in one.
    pub group: Option<String>,
    /// Its key, if it is in a journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// What it is doing.
    pub stage: Stage,
    /// The latest attempt, from 1; 0 before the first.
    pub attempt: u32,
    /// The CLI's pid, while it runs.
    pub process_id: Option<u32>,
    /// The time since the turn was asked for.
    pub age: Duration,
    /// The time since its last event, if it has had one.
    pub since_last_event: Option<Duration>,
    /// The subscriber that it waits for, in words, if one is too far behind to take more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back_by: Option<String>,
    /// The requests that it waits to have decided, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<PendingApproval>,
}

/// What a turn is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stage {
    /// It waits for its thread, or for a slot.
    Waiting,
    /// It has a slot.
    Running,
    /// It waits to be retried.
    Backoff,
    /// It waits for a decision on one of its [`approvals`](TurnStatus::approvals).
    AwaitingApproval,
    /// It waits for a tool of yours or for an answer to a question, or for a slot to go on with after that.
    AwaitingHandler,
}
