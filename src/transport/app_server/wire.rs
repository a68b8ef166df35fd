//! The lines that go to and from a server. It does no I/O.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::support::needs_exec;
use crate::error::Result;
use crate::input::Input;
use crate::protocol::ThreadId;

/// The code with which a server says that its queue is full.
pub(super) const OVERLOADED: i64 = -32001;
const METHOD_NOT_FOUND: i64 = -32601;

/// One line from a server. Its content is left unparsed, so that JSON which is nested too deeply
/// fails only the turn that it belongs to.
#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    /// A reply has the id of our call, and a request of the server's has one of its own.
    pub(super) id: Option<Value>,
    /// A reply has none.
    pub(super) method: Option<String>,
    #[serde(borrow)]
    pub(super) params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) result: Option<&'a RawValue>,
    pub(super) error: Option<Refusal>,
}

#[derive(Deserialize)]
pub(super) struct Refusal {
    pub(super) code: i64,
    pub(super) message: String,
}

/// What the router needs of a message's params.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Address {
    pub(super) thread_id: Option<ThreadId>,
    item: Option<ItemAddress>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ItemAddress {
    tool: Option<String>,
    agent_thread_id: Option<ThreadId>,
    receiver_thread_ids: Option<Vec<ThreadId>>,
}

impl Address {
    /// A message with an item that cannot be read still has to reach its thread, whose turn decides
    /// whether that is an error.
    pub(super) fn of(params: &RawValue) -> Self {
        serde_json::from_str(params.get()).unwrap_or_else(|_| Self::without_item(params))
    }

    fn without_item(params: &RawValue) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ThreadAddress {
            thread_id: ThreadId,
        }

        let address = serde_json::from_str::<ThreadAddress>(params.get());
        Self {
            thread_id: address.ok().map(|address| address.thread_id),
            item: None,
        }
    }

    /// The sub-agents that the message announces.
    pub(super) fn into_sub_agents(self) -> Vec<ThreadId> {
        let Some(item) = self.item else {
            return Vec::new();
        };
        // With any other tool, an agent can name a thread that is not its own.
        match item.tool.as_deref() {
            Some("spawnAgent" | "resumeAgent") => item.receiver_thread_ids.unwrap_or_default(),
            _ => Vec::from_iter(item.agent_thread_id),
        }
    }
}

pub(super) fn call(id: u64, method: &str, params: &impl Serialize) -> serde_json::Result<String> {
    let method = serde_json::to_string(method)?;
    let params = serde_json::to_string(params)?;
    Ok(format!(
        r#"{{"id":{id},"method":{method},"params":{params}}}"#
    ))
}

pub(super) fn reply(id: &Value, result: &Value) -> String {
    json!({"id": id, "result": result}).to_string()
}

pub(super) fn refusal(id: &Value) -> String {
    let error = json!({"code": METHOD_NOT_FOUND, "message": "nobody is there to answer"});
    json!({"id": id, "error": error}).to_string()
}

/// A message as subscribers get it. Params that are nested too deeply to be read are given as text.
pub(super) fn raw_message(method: &str, params: &RawValue) -> Value {
    json!({"method": method, "params": raw_params(params)})
}

pub(super) fn raw_params(params: &RawValue) -> Value {
    serde_json::from_str(params.get()).unwrap_or_else(|_| params.get().into())
}

/// The params of `turn/start` or `turn/steer` that hold a prompt or a correction.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InputParams {
    pub(super) input: Vec<Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    additional_context: Map<String, Value>,
    /// A server takes an untrusted text in this form if there is no prompt, and only then.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_output: Option<Value>,
}

/// The prompt and the images are put together as `exec` does it.
pub(super) fn input(input: &Input) -> Result<InputParams> {
    let mut params = InputParams::default();
    for image in input.images() {
        params
            .input
            .push(json!({"type": "localImage", "path": path(image)?}));
    }
    let prompt = input.prompt();
    let text = prompt.strip_prefix('\u{feff}').unwrap_or(prompt);
    let mut untrusted = input.untrusted.iter();
    if !text.trim().is_empty() {
        params.input.push(json!({"type": "text", "text": text}));
    } else if let Some(last) = untrusted.next_back() {
        params.tool_output = Some(json!({"name": last.source, "output": last.text}));
    }
    // A server passes over an entry that it has had before under the same key.
    let batch = fastrand::u32(..);
    for (position, part) in untrusted.enumerate() {
        let key = format!("text_{batch:08x}_{position:04}");
        let entry = json!({"kind": "untrusted", "name": part.source, "value": part.text});
        params.additional_context.insert(key, entry);
    }
    Ok(params)
}

pub(super) fn path(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| needs_exec(&format!("the path {path:?}, which is not UTF-8")))
}
