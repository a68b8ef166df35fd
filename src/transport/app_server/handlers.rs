//! Answers a server's requests with the user's approval handler and tools.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::plan::Plan;
use super::server::Server;
use super::translate::{elements, text};
use super::wire;
use crate::options::{ApprovalRequest, Decision};
use crate::thread_pool::ThreadPool;

/// How long a handler that blocks is waited for once its turn is over.
const DROP_GRACE: Duration = Duration::from_secs(1);

/// The handlers of one attempt. Dropping it has their futures dropped.
pub(super) struct Handlers {
    plan: Arc<Plan>,
    server: Arc<Server>,
    pool: Arc<ThreadPool>,
    /// Each running handler has a receiver.
    cancel: watch::Sender<bool>,
    /// The changes of each open patch, which its request for approval does not repeat.
    open_patches: HashMap<String, Value>,
}

impl Handlers {
    pub(super) fn new(plan: Arc<Plan>, server: Arc<Server>, pool: Arc<ThreadPool>) -> Self {
        Self {
            plan,
            server,
            pool,
            cancel: watch::Sender::new(false),
            open_patches: HashMap::new(),
        }
    }

    pub(super) fn observe(&mut self, method: &str, params: &Value) {
        let item = &params["item"];
        if item["type"] != "fileChange" {
            return;
        }
        if method == "item/started" {
            self.open_patches
                .insert(text(&item["id"]), item["changes"].clone());
        } else {
            self.open_patches.remove(&text(&item["id"]));
        }
    }

    /// Every request gets an answer, because the turn would wait for ever without one.
    pub(super) fn answer(&self, id: Value, method: &str, params: &Value) {
        match method {
            "item/tool/call" => self.call_tool(id, params),
            "item/commandExecution/requestApproval" => {
                self.ask(id, "decision", command_request(params));
            }
            "item/fileChange/requestApproval" => {
                self.ask(id, "decision", self.patch_request(params));
            }
            "mcpServer/elicitation/request" => match mcp_request(params) {
                Some(request) => self.ask(id, "action", request),
                None => self.reply(&id, &json!({"action": "cancel"})),
            },
            "item/permissions/requestApproval" => self.reply(&id, &json!({"permissions": {}})),
            _ => self.server.router().send(wire::refusal(&id)),
        }
    }

    fn reply(&self, id: &Value, result: &Value) {
        self.server.router().send(wire::reply(id, result));
    }

    /// `field` is where the reply has the decision.
    fn ask(&self, id: Value, field: &'static str, request: ApprovalRequest) {
        let result = move |decision| match decision {
            Decision::Accept => json!({field: "accept"}),
            Decision::Decline => json!({field: "decline"}),
        };
        match self.plan.on_approval.clone() {
            Some(handler) => {
                let work = handler.call(request).map(result);
                self.run(id, work, result(Decision::Decline));
            }
            // This fails the item, which is what `exec` does.
            None => self.server.router().send(wire::refusal(&id)),
        }
    }

    fn call_tool(&self, id: Value, params: &Value) {
        let mut tools = self.plan.tools.iter();
        match tools.find(|tool| params["tool"] == tool.name) {
            Some(tool) => {
                let work = tool.handler.clone().call(params["arguments"].clone());
                let after_panic = tool_result(Err("The tool has crashed.".to_owned()));
                self.run(id, work.map(tool_result), after_panic);
            }
            None => self.reply(
                &id,
                &tool_result(Err("The tool is not available.".to_owned())),
            ),
        }
    }

    /// Polls and drops the user's future on the pool, where it may block. It takes no thread while
    /// it waits.
    fn run(
        &self,
        id: Value,
        work: impl Future<Output = Value> + Send + 'static,
        after_panic: Value,
    ) {
        let server = self.server.clone();
        let mut cancel = self.cancel.subscribe();
        let task = async move {
            let unless_cancelled = async {
                tokio::select! {
                    biased;
                    _ = cancel.wait_for(|&is_cancelled| is_cancelled) => None,
                    result = work => Some(result),
                }
            };
            let result = match AssertUnwindSafe(unless_cancelled).catch_unwind().await {
                Ok(Some(result)) => result,
                Ok(None) => return,
                Err(_) => {
                    tracing::warn!("an approval handler or a tool panicked");
                    after_panic
                }
            };
            server.router().send(wire::reply(&id, &result));
        };
        let pool = self.pool.clone();
        let schedule = move |runnable: async_task::Runnable| {
            pool.run(move || {
                runnable.run();
            });
        };
        let (runnable, task) = async_task::spawn(task, schedule);
        task.detach();
        runnable.schedule();
    }

    pub(super) fn are_running(&self) -> bool {
        !self.cancel.is_closed()
    }

    /// Waits until none is running.
    pub(super) async fn idle(&self) {
        self.cancel.closed().await;
    }

    pub(super) fn cancel(&self) {
        self.cancel.send_replace(true);
    }

    /// Cancels them, and waits until their futures have been dropped.
    pub(super) async fn finish(&self) {
        self.cancel();
        let _ = tokio::time::timeout(DROP_GRACE, self.idle()).await;
    }

    fn patch_request(&self, params: &Value) -> ApprovalRequest {
        let item_id = text(&params["itemId"]);
        let mut paths = Vec::new();
        let mut diff = String::new();
        for change in elements(self.open_patches.get(&item_id).unwrap_or(&Value::Null)) {
            let path = text(&change["path"]);
            diff += &format!("{path}\n{}\n", text(&change["diff"]).trim_end_matches('\n'));
            paths.push(path.into());
            paths.extend(change["kind"]["move_path"].as_str().map(PathBuf::from));
        }
        ApprovalRequest::Patch {
            item_id,
            paths,
            diff,
            reason: params["reason"].as_str().map(str::to_owned),
        }
    }
}

fn command_request(params: &Value) -> ApprovalRequest {
    let mut reason = params["reason"].as_str().map(str::to_owned);
    if reason.is_none()
        && let Some(host) = params["networkApprovalContext"]["host"].as_str()
    {
        reason = Some(format!("It wants to reach {host}."));
    }
    ApprovalRequest::Command {
        item_id: text(&params["itemId"]),
        command: text(&params["command"]),
        working_directory: params["cwd"].as_str().map(PathBuf::from),
        reason,
    }
}

/// `None` if an MCP server is asking the user a question of its own.
fn mcp_request(params: &Value) -> Option<ApprovalRequest> {
    let details = &params["_meta"];
    if details["codex_approval_kind"] != "mcp_tool_call" {
        return None;
    }
    Some(ApprovalRequest::McpCall {
        server: text(&params["serverName"]),
        tool: text(&details["tool_name"]),
        arguments: details["tool_params"].clone(),
    })
}

fn tool_result(outcome: Result<String, String>) -> Value {
    let (Ok(text) | Err(text)) = &outcome;
    json!({"success": outcome.is_ok(), "contentItems": [{"type": "inputText", "text": text}]})
}
