//! The typed requests that need no turn, with the fields of their replies that this crate uses.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::items::ServerItem;
use super::notifications::{TurnError, TurnStatus};
use super::requester::Requester;
use super::{translate, wire};
use crate::account::{Model, RateLimitWindow, RateLimits};
use crate::error::{Error, ErrorKind, Result};
use crate::history::{PastStatus, PastTurn, ThreadHistory, ThreadInfo, ThreadPage, ThreadQuery};
use crate::input::absolute;
use crate::protocol::{HistoryId, ThreadId};

/// A reply is one line, which must not grow too long, and a turn can have megabytes of output.
const TURNS_PER_PAGE: u32 = 8;

impl Requester {
    pub(crate) async fn list_threads(&self, query: ThreadQuery) -> Result<ThreadPage> {
        let directory = query
            .working_directory
            .as_deref()
            .map(absolute)
            .transpose()?;
        let params = json!({
            "archived": query.is_for_archived,
            "searchTerm": query.search,
            "cwd": directory.as_deref().map(wire::path).transpose()?,
            "limit": query.limit,
            "cursor": query.cursor,
            // A server would otherwise leave out the threads of `exec`, and those of other providers.
            "sourceKinds": ["cli", "vscode", "exec", "appServer", "unknown"],
            "modelProviders": [],
        });
        let page: Page<ServerThread> = self.ask("thread/list", &params).await?;
        Ok(ThreadPage {
            threads: page.data.into_iter().map(ThreadInfo::from).collect(),
            next_cursor: page.next_cursor,
        })
    }

    pub(crate) async fn read_thread(&self, id: &ThreadId) -> Result<ThreadHistory> {
        let read: ThreadRead = self.ask("thread/read", &json!({"threadId": id})).await?;
        let params = json!({"threadId": id, "itemsView": "full", "sortDirection": "asc", "limit": TURNS_PER_PAGE});
        let method = "thread/turns/list";
        let turns = self.ask_for_all(method, params).await?;
        let turns: serde_json::Result<_> = turns.into_iter().map(past_turn).collect();
        Ok(ThreadHistory {
            info: read.thread.into(),
            turns: turns.map_err(|cause| unreadable(method, &cause))?,
        })
    }

    pub(crate) async fn name_thread(&self, id: &ThreadId, name: &str) -> Result<()> {
        let params = json!({"threadId": id, "name": name});
        self.request_of_pool("thread/name/set", &params).await?;
        Ok(())
    }

    pub(crate) async fn models(&self) -> Result<Vec<Model>> {
        let params = json!({"includeHidden": true});
        let models: Vec<ServerModel> = self.ask_for_all("model/list", params).await?;
        Ok(models.into_iter().map(Model::from).collect())
    }

    pub(crate) async fn rate_limits(&self) -> Result<RateLimits> {
        let read: RateLimitsRead = self.ask("account/rateLimits/read", &Value::Null).await?;
        let limits = read.rate_limits;
        Ok(RateLimits {
            plan: limits.plan_type,
            primary: limits.primary.map(RateLimitWindow::from),
            secondary: limits.secondary.map(RateLimitWindow::from),
        })
    }

    async fn ask<T: DeserializeOwned>(&self, method: &str, params: &Value) -> Result<T> {
        let reply = self.request_of_pool(method, params).await?;
        T::deserialize(reply).map_err(|cause| unreadable(method, &cause))
    }

    async fn ask_for_all<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.ask(method, &params).await?;
            all.extend(page.data);
            match page.next_cursor {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(all),
            }
        }
    }
}

fn unreadable(method: &str, cause: &serde_json::Error) -> Error {
    let message = format!("cannot read the reply of codex to {method}: {cause}");
    Error::new(ErrorKind::Protocol, message)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    data: Vec<T>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct ThreadRead {
    thread: ServerThread,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerThread {
    id: ThreadId,
    name: Option<String>,
    preview: String,
    cwd: PathBuf,
    model: Option<String>,
    forked_from_id: Option<ThreadId>,
    created_at: UnixTime,
    updated_at: UnixTime,
}

impl From<ServerThread> for ThreadInfo {
    fn from(thread: ServerThread) -> Self {
        Self {
            id: thread.id,
            name: thread.name,
            preview: thread.preview,
            working_directory: thread.cwd,
            model: thread.model,
            forked_from: thread.forked_from_id,
            created_at: thread.created_at.into(),
            updated_at: thread.updated_at.into(),
        }
    }
}

/// Seconds since 1970. Any `u32` of them can be added to that without overflow.
#[derive(Deserialize)]
struct UnixTime(u32);

impl From<UnixTime> for SystemTime {
    fn from(time: UnixTime) -> Self {
        Self::UNIX_EPOCH + Duration::from_secs(time.0.into())
    }
}

#[derive(Deserialize)]
struct ServerTurn {
    id: HistoryId,
    status: TurnStatus,
    items: Vec<Value>,
    error: Option<TurnError>,
}

fn past_turn(turn: ServerTurn) -> serde_json::Result<PastTurn> {
    let mut prompt = None;
    let mut items = Vec::new();
    for raw in turn.items {
        match ServerItem::deserialize(&raw)? {
            ServerItem::UserMessage(message) if prompt.is_none() && items.is_empty() => {
                prompt = Some(message.text());
            }
            ServerItem::UserMessage(message) => items.push(translate::correction(message)),
            item => {
                let normalized = translate::item(item);
                items.push(normalized.unwrap_or_else(|| translate::unknown(raw)));
            }
        }
    }
    Ok(PastTurn {
        id: turn.id,
        status: match turn.status {
            TurnStatus::Completed => PastStatus::Completed,
            TurnStatus::Interrupted => PastStatus::Interrupted,
            TurnStatus::Failed => PastStatus::Failed,
            TurnStatus::Other => PastStatus::InProgress,
        },
        prompt: prompt.unwrap_or_default(),
        items,
        error: turn.error.as_ref().map(translate::error_message),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerModel {
    model: String,
    display_name: String,
    description: String,
    is_default: bool,
    hidden: bool,
    supported_reasoning_efforts: Vec<EffortOption>,
    default_reasoning_effort: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EffortOption {
    reasoning_effort: String,
}

impl From<ServerModel> for Model {
    fn from(model: ServerModel) -> Self {
        let efforts = model.supported_reasoning_efforts.into_iter();
        Self {
            name: model.model,
            display_name: model.display_name,
            description: model.description,
            is_default: model.is_default,
            is_hidden: model.hidden,
            efforts: efforts.map(|it| it.reasoning_effort.into()).collect(),
            default_effort: model.default_reasoning_effort.into(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RateLimitsRead {
    rate_limits: ServerLimits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerLimits {
    plan_type: Option<String>,
    primary: Option<ServerWindow>,
    secondary: Option<ServerWindow>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerWindow {
    used_percent: u32,
    window_duration_mins: Option<u32>,
    resets_at: Option<UnixTime>,
}

impl From<ServerWindow> for RateLimitWindow {
    fn from(window: ServerWindow) -> Self {
        let from_minutes = |minutes: u32| Duration::from_secs(60) * minutes;
        Self {
            used_percent: window.used_percent,
            length: window.window_duration_mins.map(from_minutes),
            resets_at: window.resets_at.map(SystemTime::from),
        }
    }
}
