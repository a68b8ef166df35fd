use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::retry::RetryPolicy;
use super::values::{CyberAccessProgram, ReasoningEffort};
use crate::schema::OutputSchema;

/// Settings for one turn.
#[derive(Clone, Debug)]
#[must_use]
pub struct TurnOptions {
    pub(crate) model: Option<String>,
    pub(crate) model_reasoning_effort: Option<ReasoningEffort>,
    pub(crate) output_schema: Option<Arc<OutputSchema>>,
    pub(crate) cyber_access_program: Option<CyberAccessProgram>,
    pub(crate) keep_items: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) priority: i32,
    pub(crate) retry: Option<RetryPolicy>,
    #[cfg(feature = "app-server")]
    pub(crate) token_limit: Option<u64>,
    /// Another turn may follow for as long as this has a sender, so a shared server keeps the thread loaded.
    #[cfg(feature = "app-server")]
    pub(crate) task_ended: Option<tokio::sync::watch::Receiver<()>>,
}

impl Default for TurnOptions {
    fn default() -> Self {
        Self {
            model: None,
            model_reasoning_effort: None,
            output_schema: None,
            cyber_access_program: None,
            keep_items: true,
            timeout: None,
            stall_timeout: None,
            priority: 0,
            retry: None,
            #[cfg(feature = "app-server")]
            token_limit: None,
            #[cfg(feature = "app-server")]
            task_ended: None,
        }
    }
}

impl TurnOptions {
    /// No schema, no clocks and no retry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the thread's model, for this turn only. The CLI may compact the conversation when its
    /// model changes, which costs tokens.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Replaces the thread's effort, for this turn only.
    pub fn model_reasoning_effort(mut self, effort: impl Into<ReasoningEffort>) -> Self {
        self.model_reasoning_effort = Some(effort.into());
        self
    }

    /// Asks for an answer that fits this JSON Schema, which must be an object. Read the answer with
    /// [`Turn::parse`](crate::Turn::parse).
    ///
    /// The model writes fields in the order of `properties`. serde_json sorts a [`Value`]'s keys,
    /// so each object's properties are sent in the order of its `required` list. If serde_json's
    /// `preserve_order` feature is on, they are sent in the order that they have.
    pub fn output_schema(self, schema: Value) -> Self {
        self.with_schema(OutputSchema::from_value(schema))
    }

    pub(crate) fn with_schema(mut self, schema: OutputSchema) -> Self {
        self.output_schema = Some(Arc::new(schema));
        self
    }

    /// The cyber access program to run under.
    pub fn cyber_access_program(mut self, program: impl Into<CyberAccessProgram>) -> Self {
        self.cyber_access_program = Some(program.into());
        self
    }

    /// Whether the outcome holds the completed items, as it does by default. Without them a turn's
    /// memory does not depend on its length; the final response is still kept, and subscribers
    /// still see everything.
    pub fn keep_items(mut self, keep: bool) -> Self {
        self.keep_items = keep;
        self
    }

    /// Stops the turn as [`TimedOut`](crate::ErrorKind::TimedOut) this long after it first got a
    /// slot. Retries, and the waits between them, count. A turn that has reported its end by then
    /// keeps its result.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Stops an attempt as [`Stalled`](crate::ErrorKind::Stalled) after this much silence.
    ///
    /// The clock stands still while a command or tool call is open, and while a subscriber holds
    /// the turn back. Notices such as "Reconnecting" do not reset it. A model that is thinking is
    /// silent too, so allow minutes.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = Some(timeout);
        self
    }

    /// Among the waiting turns of its [group](crate::Group), a higher one gets a slot first, and
    /// equals go in order. The default is 0. It stops no running turn. One that is
    /// [queued](crate::ThreadOptions::queue_turns) on its thread joins the others only once the turn
    /// before it has ended, and has passed on its slot.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Tries again after a failure that may pass.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.retry = Some(policy);
        self
    }

    /// Stops the turn as [`BudgetExceeded`](crate::ErrorKind::BudgetExceeded) once it has used this
    /// many input and output tokens, over all attempts and with its sub-agents. It needs an
    /// app-server [transport](crate::CodexOptions::transport).
    ///
    /// The turn stops within one model response. If the response that reaches the limit is the
    /// answer, the turn succeeds.
    #[cfg(feature = "app-server")]
    pub fn token_limit(mut self, tokens: u64) -> Self {
        self.token_limit = Some(tokens);
        self
    }

    /// The output schema, if one is set.
    pub fn get_output_schema(&self) -> Option<&Value> {
        self.output_schema.as_deref().map(OutputSchema::value)
    }

    /// Whether the outcome holds the completed items.
    pub fn get_keep_items(&self) -> bool {
        self.keep_items
    }

    /// What a retry of this turn would say: its policy's continuation prompt, or else the default
    /// one.
    pub fn get_continuation_prompt(&self) -> &str {
        self.retry
            .as_ref()
            .map_or(RetryPolicy::DEFAULT_CONTINUATION_PROMPT, |policy| {
                &policy.continuation_prompt
            })
    }
}
