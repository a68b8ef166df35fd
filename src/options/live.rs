//! The options by which an agent calls the user's own code.

use std::future::pending;
use std::sync::Arc;

use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};

use super::context::CallContext;
use super::handler::Handler;
use super::thread::ThreadOptions;
use super::tool::Tool;
use crate::protocol::{ApprovalRequest, Decision, Question};

/// Asks an [approver](ThreadOptions::approver) for its decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approve {
    /// What the agent wants to do.
    pub request: ApprovalRequest,
    /// Who wants it.
    pub context: CallContext,
}

impl Approve {
    /// The message, as a turn would send it.
    pub fn new(request: ApprovalRequest, context: CallContext) -> Self {
        Self { request, context }
    }
}

impl Message for Approve {
    type Result = Decision;
}

/// These need an app-server [transport](crate::CodexOptions::transport).
///
/// Their functions run on background threads, in the context of a Tokio runtime and inside the turn's
/// span. Several may run at once. If the turn is stopped, their futures are dropped.
///
/// While a turn waits for one, its stall clock stands still. After a tenth of a second it also lends its
/// slot to other turns, and takes one again before it goes on. A turn that one of these functions asks for
/// goes before all that wait, so a tool may run turns of its own, on any thread but its caller's.
impl ThreadOptions {
    /// Decides what the agent asks to be allowed. Without it, or if it panics, the answer is no.
    ///
    /// It makes [`OnRequest`](crate::ApprovalPolicy::OnRequest) the approval policy, unless another is
    /// set, here or in the user's `config.toml`. It is not called under the policy `never`, or if the
    /// config has an `approvals_reviewer` decide.
    ///
    /// ```
    /// # use codex_supervisor::{ApprovalRequest, Decision, ThreadOptions};
    /// let options = ThreadOptions::new().on_approval(|request| async move {
    ///     match request {
    ///         ApprovalRequest::McpCall { server, .. } if server == "tracker" => Decision::Accept,
    ///         _ => Decision::Decline,
    ///     }
    /// });
    /// ```
    pub fn on_approval<F, Fut>(self, f: F) -> Self
    where
        F: Fn(ApprovalRequest) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Decision> + Send + 'static,
    {
        self.on_approval_with_context(move |request, _| f(request))
    }

    /// As [`on_approval`](Self::on_approval), for a function that needs to know who asks.
    pub fn on_approval_with_context<F, Fut>(mut self, f: F) -> Self
    where
        F: Fn(ApprovalRequest, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Decision> + Send + 'static,
    {
        self.on_approval = Some(Handler::new(f));
        self
    }

    /// As [`on_approval`](Self::on_approval), with an actor to decide. Once that has stopped, the answer is no.
    pub fn approver(self, actor: Recipient<Approve>) -> Self {
        self.on_approval_with_context(move |request, context| {
            let answer = actor.send(Approve::new(request, context));
            async move { answer.await.unwrap_or(Decision::Decline) }
        })
    }

    /// As [`on_approval`](Self::on_approval), but each request waits for
    /// [`TurnHandle::decide`](crate::TurnHandle::decide). You hear of it by
    /// [`ApprovalRequested`](crate::Event::ApprovalRequested), or from a snapshot.
    pub fn hold_approvals(self) -> Self {
        self.on_approval(|_| pending())
    }

    /// Lets the agent ask questions in the middle of a turn, and answers each. With `None`, or after a
    /// panic, the agent goes on without an answer.
    ///
    /// This turns on the CLI's feature `default_mode_request_user_input`.
    pub fn on_question<F, Fut>(mut self, f: F) -> Self
    where
        F: Fn(Question, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<String>> + Send + 'static,
    {
        self.on_question = Some(Handler::new(f));
        self
    }

    /// Adds a tool. The CLI fixes a thread's tools when it creates it, so to resume or fork one,
    /// give the same tools again. A tool that the thread was created without, or with another schema, is
    /// refused. The model keeps the description that it was first given.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }
}
