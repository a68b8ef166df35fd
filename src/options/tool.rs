use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::CallContext;
use super::handler::Handler;

/// A function of yours that the agent can call. See
/// [`ThreadOptions::tool`](crate::ThreadOptions::tool).
///
/// ```
/// # use codex_supervisor::Tool;
/// # use serde_json::json;
/// let schema = json!({"type": "object", "properties": {"service": {"type": "string"}}});
/// let tool = Tool::new("owner", "Says which team owns a service.", schema, |arguments| async move {
///     match arguments["service"].as_str() {
///         Some("billing") => Ok("Payments".to_owned()),
///         _ => Err("There is no such service.".to_owned()),
///     }
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Tool {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) schema: Value,
    pub(crate) handler: Handler<Value, Result<String, String>>,
}

impl Tool {
    /// The name has up to 64 ASCII letters, digits, `_` and `-`, and is none of the CLI's own, such as
    /// `exec` or `wait`. `schema` is the JSON Schema of the
    /// arguments, which must be an object. They are the model's own, and nothing checks them
    /// against it.
    ///
    /// The agent reads what `f` returns. An error, or a panic, fails the call and not the turn.
    pub fn new<F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        f: F,
    ) -> Self
    where
        F: Fn(Value) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send + 'static,
    {
        Self::with_context(name, description, schema, move |arguments, _| f(arguments))
    }

    /// As [`new`](Self::new), for a function that needs to know who calls.
    pub fn with_context<F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        f: F,
    ) -> Self
    where
        F: Fn(Value, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send + 'static,
    {
        Self {
            name: name.into(),
            description: description.into(),
            schema,
            handler: Handler::new(f),
        }
    }

    /// As [`new`](Self::new), with an actor to answer. Once that has stopped, calls fail.
    pub fn from_actor(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        actor: Recipient<CallTool>,
    ) -> Self {
        let name = name.into();
        Self::with_context(
            name.clone(),
            description,
            schema,
            move |arguments, context| {
                let answer = actor.send(CallTool::new(&name, arguments, context));
                async move { answer.await.unwrap_or_else(|_| Err(UNAVAILABLE.to_owned())) }
            },
        )
    }

    /// Calls it as an agent would, for its tests.
    ///
    /// # Errors
    ///
    /// The text that the agent would read if the call fails.
    pub async fn call(&self, arguments: Value, context: CallContext) -> Result<String, String> {
        self.handler.clone().call(arguments, context).await
    }
}

/// What the agent is told if nobody is there to answer its call.
pub(crate) const UNAVAILABLE: &str = "The tool is not available.";

/// Asks an [actor that is a tool](Tool::from_actor) for its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallTool {
    /// The tool's name. One actor can be several tools.
    pub tool: String,
    /// The arguments, as they came.
    pub arguments: Value,
    /// Who calls.
    pub context: CallContext,
}

impl CallTool {
    /// The message, as a turn would send it.
    pub fn new(tool: impl Into<String>, arguments: Value, context: CallContext) -> Self {
        Self {
            tool: tool.into(),
            arguments,
            context,
        }
    }
}

impl Message for CallTool {
    type Result = Result<String, String>;
}
