//! A server's replies to calls, with the fields that this crate uses.

use std::path::PathBuf;

use serde::Deserialize;

use crate::protocol::ThreadId;

/// The reply to `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Initialized {
    pub(super) user_agent: String,
}

/// The reply to `thread/start`, `thread/resume` and `thread/fork`.
#[derive(Deserialize)]
pub(super) struct ThreadOpened {
    pub(super) thread: ServerThread,
    pub(super) model: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct ServerThread {
    pub(super) id: ThreadId,
    /// The path of the rollout. An ephemeral thread has none.
    pub(super) path: Option<PathBuf>,
}

/// The reply to `turn/start`.
#[derive(Deserialize)]
pub(super) struct TurnAccepted {
    pub(super) turn: NewTurn,
}

#[derive(Deserialize)]
pub(super) struct NewTurn {
    pub(super) id: String,
}

/// The reply to `thread/unsubscribe`.
#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "camelCase")]
pub(super) enum Unsubscription {
    Unsubscribed,
    /// The server did not have the thread loaded for this client.
    #[serde(other)]
    Other,
}
