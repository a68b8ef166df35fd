//! Answers a server's requests with the user's approval handler and tools.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::items::{Change, ServerItem};
use super::notifications::Notification;
use super::plan::Plan;
use super::requests::{CommandApproval, McpQuestion, PatchApproval, Request, ToolCall};
use super::server::Server;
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
    open_patches: HashMap<String, Vec<Change>>,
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

    pub(super) fn observe(&mut self, notification: &Notification) {
        let Some(ServerItem::FileChange(patch)) = notification.item() else {
            return;
        };
        if let Notification::ItemStarted(_) = notification {
            self.open_patches
                .insert(patch.id.clone(), patch.changes.clone());
        } else {
            self.open_patches.remove(&patch.id);
        }
    }

    /// Every request gets an answer, because the turn would wait for ever without one.
    pub(super) fn answer(&self, id: Value, request: Request) {
        match request {
            Request::ToolCall(call) => self.call_tool(id, call),
            Request::CommandApproval(approval) => {
                self.ask(id, "decision", command_request(approval));
            }
            Request::PatchApproval(approval) => {
                self.ask(id, "decision", self.patch_request(approval));
            }
            Request::McpQuestion(question) => match mcp_request(question) {
                Some(request) => self.ask(id, "action", request),
                None => self.reply(&id, &json!({"action": "cancel"})),
            },
            Request::MorePermissions => self.reply(&id, &json!({"permissions": {}})),
            Request::Unknown => self.refuse(&id),
        }
    }

    pub(super) fn refuse(&self, id: &Value) {
        self.server.router().send(wire::refusal(id));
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
            None => self.refuse(&id),
        }
    }

    fn call_tool(&self, id: Value, call: ToolCall) {
        let mut tools = self.plan.tools.iter();
        match tools.find(|tool| tool.name == call.tool) {
            Some(tool) => {
                let work = tool.handler.clone().call(call.arguments);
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

    fn patch_request(&self, approval: PatchApproval) -> ApprovalRequest {
        let mut paths = Vec::new();
        let mut diff = String::new();
        for change in self
            .open_patches
            .get(&approval.item_id)
            .into_iter()
            .flatten()
        {
            let path = change.path.display();
            diff += &format!("{path}\n{}\n", change.diff.trim_end_matches('\n'));
            paths.push(change.path.clone());
            paths.extend(change.action.move_path.clone());
        }
        ApprovalRequest::Patch {
            item_id: approval.item_id,
            paths,
            diff,
            reason: approval.reason,
        }
    }
}

fn command_request(approval: CommandApproval) -> ApprovalRequest {
    let mut reason = approval.reason;
    if reason.is_none()
        && let Some(access) = approval.network_approval_context
    {
        reason = Some(format!("It wants to reach {}.", access.host));
    }
    ApprovalRequest::Command {
        item_id: approval.item_id,
        command: approval.command.unwrap_or_default(),
        working_directory: approval.cwd,
        reason,
    }
}

/// `None` if an MCP server is asking the user a question of its own.
fn mcp_request(question: McpQuestion) -> Option<ApprovalRequest> {
    let details = &question.meta;
    if details["codex_approval_kind"] != "mcp_tool_call" {
        return None;
    }
    Some(ApprovalRequest::McpCall {
        server: question.server_name,
        tool: details["tool_name"].as_str().unwrap_or_default().to_owned(),
        arguments: details["tool_params"].clone(),
    })
}

fn tool_result(outcome: Result<String, String>) -> Value {
    let (Ok(text) | Err(text)) = &outcome;
    json!({"success": outcome.is_ok(), "contentItems": [{"type": "inputText", "text": text}]})
}
