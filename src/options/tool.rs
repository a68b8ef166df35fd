use serde_json::Value;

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
        Self {
            name: name.into(),
            description: description.into(),
            schema,
            handler: Handler::new(f),
        }
    }
}
