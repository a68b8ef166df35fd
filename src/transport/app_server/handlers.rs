//! Answers a server's requests with the user's tools, approval handler and answers to questions.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::approval_request::Asked;
use super::calls::Calls;
use super::items::{Change, ServerItem};
use super::links::Links;
use super::notifications::Notification;
use super::plan::Plan;
use super::requests::{Questions, Request, ToolCall};
use super::server::Server;
use super::wire;
use crate::options::{CallContext, UNAVAILABLE};
use crate::protocol::{Decision, Event, PendingApproval, ThreadId};

/// A line for the server, and what subscribers are told of it.
struct Reply {
    line: String,
    event: Option<Event>,
}

/// The handlers of one attempt.
pub(super) struct Handlers {
    plan: Arc<Plan>,
    server: Arc<Server>,
    links: Arc<Links>,
    calls: Calls<Reply>,
    /// The changes of each open patch, which its request for approval does not repeat.
    open_patches: HashMap<String, Vec<Change>>,
}

impl Handlers {
    pub(super) fn new(plan: Arc<Plan>, server: Arc<Server>, links: Arc<Links>) -> Self {
        Self {
            plan,
            server,
            calls: Calls::new(links.clone()),
            links,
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

    /// Every request gets an answer, because the turn would wait for ever without one. Returns the
    /// events that tell of the request.
    pub(super) fn take(&mut self, id: Value, request: Request, thread: &ThreadId) -> Vec<Event> {
        let asked = match request {
            Request::ToolCall(call) => {
                self.call_tool(id, call, thread);
                return Vec::new();
            }
            Request::Questions(questions) => return self.ask(id, questions, thread),
            Request::McpQuestion(raw) => {
                self.send(wire::reply(&id, &json!({"action": "cancel"})));
                return vec![Event::Unknown { raw }];
            }
            Request::Unknown(raw) => {
                self.refuse(&id);
                return vec![Event::Unknown { raw }];
            }
            Request::CommandApproval(approval) => Asked::for_command(approval),
            Request::PatchApproval(approval) => {
                let changes = self.open_patches.get(&approval.item_id);
                Asked::for_patch(approval, changes.map_or(&[], Vec::as_slice))
            }
            Request::McpApproval(approval) => Asked::for_mcp_call(&approval),
            Request::PermissionsApproval(approval) => Asked::for_permissions(approval),
        };
        vec![self.seek_approval(id, asked, thread)]
    }

    pub(super) fn refuse(&self, id: &Value) {
        self.send(wire::refusal(id));
    }

    fn send(&self, line: String) {
        self.server.router().send(line);
    }

    fn context(&self, thread: &ThreadId, call_id: &str) -> CallContext {
        let as_text = |name: &Option<Arc<str>>| name.as_deref().map(str::to_owned);
        CallContext {
            thread_id: thread.clone(),
            turn_id: self.links.turn_id,
            call_id: call_id.to_owned(),
            label: as_text(&self.links.label),
            group: as_text(&self.links.group),
            key: as_text(&self.links.key),
        }
    }

    fn call_tool(&mut self, id: Value, call: ToolCall, thread: &ThreadId) {
        let mut tools = self.plan.tools.iter();
        let Some(tool) = tools.find(|tool| tool.name == call.tool) else {
            return self.send(wire::reply(&id, &tool_result(Err(UNAVAILABLE.to_owned()))));
        };
        let context = self.context(thread, &call.call_id);
        let outcome = self
            .calls
            .spawn(tool.handler.clone().call(call.arguments, context));
        self.calls.add(async move {
            let crashed = |_| Err("The tool has crashed.".to_owned());
            let result = tool_result(outcome.await.unwrap_or_else(crashed));
            Reply {
                line: wire::reply(&id, &result),
                event: None,
            }
        });
    }

    fn ask(&mut self, id: Value, asked: Questions, thread: &ThreadId) -> Vec<Event> {
        let context = self.context(thread, &asked.item_id);
        let questions = asked.by_id();
        let events = questions.iter().map(|(_, question)| Event::QuestionAsked {
            question: question.clone(),
        });
        let events = events.collect();
        let Some(handler) = self.plan.on_question.clone() else {
            self.refuse(&id);
            return events;
        };
        let answers = self.calls.spawn(async move {
            let mut answers = Map::new();
            for (name, question) in questions {
                if let Some(answer) = handler.clone().call(question, context.clone()).await {
                    answers.insert(name, json!({"answers": [answer]}));
                }
            }
            answers
        });
        self.calls.add(async move {
            let result = json!({"answers": answers.await.unwrap_or_default()});
            Reply {
                line: wire::reply(&id, &result),
                event: None,
            }
        });
        events
    }

    /// The handler and the turn's handles may both decide, and the first one counts.
    fn seek_approval(&mut self, id: Value, asked: Asked, thread: &ThreadId) -> Event {
        let mut approval = PendingApproval {
            id: format!("{:016x}", fastrand::u64(..)),
            request: asked.request.clone(),
        };
        self.plan.secrets.redact_request(&mut approval.request);
        let approval_id = approval.id.clone();
        let grants = self.links.session_grants.clone();

        match self.plan.on_approval.clone() {
            None => {
                let answer = decided(approval_id, Decision::Decline, asked.refusal(&id));
                self.calls.add(async move { answer });
            }
            Some(_) if grants.cover(&asked.grants) => {
                let decision = Decision::AcceptForSession;
                let answer = decided(approval_id, decision, asked.reply(&id, decision));
                self.calls.add(async move { answer });
            }
            Some(handler) => {
                let by_handle = self.links.controls.approvals.add(approval.clone());
                let context = self.context(thread, &approval_id);
                let by_handler = self
                    .calls
                    .spawn(handler.call(asked.request.clone(), context));
                self.calls.add(async move {
                    let decision = tokio::select! {
                        biased;
                        decision = by_handle => decision,
                        decision = by_handler => decision,
                    };
                    let decision = decision.unwrap_or(Decision::Decline);
                    let line = asked.reply(&id, decision);
                    if decision == Decision::AcceptForSession {
                        grants.add(asked.grants);
                    }
                    decided(approval_id, decision, line)
                });
            }
        }
        Event::ApprovalRequested {
            approval: Box::new(approval),
        }
    }

    /// Waits for answers, sends them, and returns the events that tell of them. It is cancel safe.
    pub(super) async fn send_next_answers(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for answer in self.calls.next_answers().await {
            self.send(answer.line);
            events.extend(answer.event);
        }
        events
    }

    pub(super) fn are_awaited(&self) -> bool {
        self.calls.are_awaited()
    }

    pub(super) fn cancel(&mut self) {
        self.calls.cancel();
    }

    /// Cancels them, and waits until their futures have been dropped.
    pub(super) async fn finish(&mut self) {
        self.calls.finish().await;
    }
}

fn decided(approval_id: String, decision: Decision, line: String) -> Reply {
    let event = Event::ApprovalDecided {
        approval_id,
        decision,
    };
    Reply {
        line,
        event: Some(event),
    }
}

fn tool_result(outcome: Result<String, String>) -> Value {
    let (Ok(text) | Err(text)) = &outcome;
    json!({"success": outcome.is_ok(), "contentItems": [{"type": "inputText", "text": text}]})
}
