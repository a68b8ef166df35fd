use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io, thread};

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::reply::{Kind, Reply, message};
use super::request::Request;
use crate::{CodexOptions, Usage};

/// A model server on loopback, for the real CLI to talk to. Dropping it stops the server.
///
/// ```no_run
/// use codex_supervisor::Codex;
/// use codex_supervisor::testing::{Reply, ScriptedModel};
///
/// let model = ScriptedModel::start(|request| match request.tool_outputs().len() {
///     0 => Reply::shell("ls"),
///     _ => Reply::say("Done."),
/// })?;
/// let codex = Codex::new(model.codex_options("target/codex-home"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ScriptedModel {
    url: String,
    state: Arc<Mutex<ServerState>>,
    /// The server stops when this is dropped.
    _stop: oneshot::Sender<()>,
}

/// What the request handler and the [`ScriptedModel`] share.
struct ServerState {
    script: Box<dyn FnMut(&Request) -> Reply + Send>,
    requests: Vec<Request>,
    billed: Usage,
}

impl ScriptedModel {
    /// Starts the server on a thread of its own. `script` is called for one request at a time.
    ///
    /// # Errors
    ///
    /// If it cannot bind a port or start a thread.
    pub fn start(script: impl FnMut(&Request) -> Reply + Send + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}/v1", listener.local_addr()?);
        let state = ServerState {
            script: Box::new(script),
            requests: Vec::new(),
            billed: Usage::default(),
        };
        let state = Arc::new(Mutex::new(state));

        // The CLI tries a WebSocket first. After 426 it falls back at once; any other refusal costs
        // seconds.
        let responses = post(respond)
            .get(async || StatusCode::UPGRADE_REQUIRED)
            .layer(DefaultBodyLimit::disable());
        let app = Router::new()
            .route("/v1/responses", responses)
            .with_state(state.clone());
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("scripted-model".into())
            .spawn(move || runtime.block_on(serve(listener, app, stopped)))?;
        Ok(Self {
            url,
            state,
            _stop: stop,
        })
    }

    /// The server's base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Options under which the CLI talks to this server and to no other host: a dummy key, no
    /// analytics, no plugins, and `codex_home`, a folder that must exist, in place of the user's
    /// own.
    pub fn codex_options(&self, codex_home: impl Into<PathBuf>) -> CodexOptions {
        CodexOptions::new()
            .base_url(&self.url)
            .api_key("scripted-model-dummy-key")
            .env("CODEX_HOME", codex_home.into())
            .env("NO_PROXY", "127.0.0.1")
            .env("no_proxy", "127.0.0.1")
            .config("analytics.enabled", false)
            .config("features.plugins", false)
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// The cost of the answers so far. Each is 100 input tokens, 20 of them cached, and 10 output
    /// tokens, 4 of them reasoning. Errors and stalls are free.
    pub fn billed(&self) -> Usage {
        self.state.lock().billed
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

async fn serve(
    listener: TcpListener,
    app: Router,
    stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let server = axum::serve(listener, app);
    tokio::select! {
        result = server.into_future() => result,
        _ = stopped => Ok(()),
    }
}

async fn respond(
    State(state): State<Arc<Mutex<ServerState>>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let response = state.lock().answer(Request::new(headers, body));
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl ServerState {
    /// Records the request and returns the script's response, or `None` if the script stalls.
    fn answer(&mut self, request: Request) -> Option<Response> {
        let Reply(reply) = (self.script)(&request);
        self.requests.push(request);
        match reply {
            Kind::Output { items, deltas } => {
                let mut cost = Usage::new(100, 10);
                cost.cached_input_tokens = 20;
                cost.reasoning_output_tokens = 4;
                self.billed += cost;
                let stream = event_stream(self.requests.len(), items, &deltas, cost);
                Some(([(header::CONTENT_TYPE, "text/event-stream")], stream).into_response())
            }
            Kind::HttpError { status, code } => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
                let message = format!("scripted {code}");
                let body = json!({"error": {"message": message, "type": code, "code": code}});
                Some((status, Json(body)).into_response())
            }
            Kind::Stall => None,
        }
    }
}

/// Formats a response as server-sent events. `serial` numbers the request, to make ids unique.
fn event_stream(serial: usize, items: Vec<Value>, deltas: &[String], cost: Usage) -> String {
    let id = format!("resp_{serial}");
    let usage = json!({
        "input_tokens": cost.input_tokens,
        "input_tokens_details": {"cached_tokens": cost.cached_input_tokens},
        "output_tokens": cost.output_tokens,
        "output_tokens_details": {"reasoning_tokens": cost.reasoning_output_tokens},
        "total_tokens": cost.total_tokens(),
    });
    let mut events = vec![json!({"type": "response.created", "response": {"id": id}})];
    for (index, mut item) in items.into_iter().enumerate() {
        let is_tool_call = matches!(
            item["type"].as_str(),
            Some("function_call" | "custom_tool_call")
        );
        let id_field = if is_tool_call { "call_id" } else { "id" };
        if let Some(fields) = item.as_object_mut() {
            let item_id = format!("out_{serial}_{index}");
            fields.entry(id_field).or_insert(item_id.into());
        }
        if index == 0 && !deltas.is_empty() {
            let mut empty = message("");
            empty["id"] = item["id"].clone();
            events.push(json!({"type": "response.output_item.added", "item": empty}));
            for delta in deltas {
                events.push(json!({"type": "response.output_text.delta", "delta": delta}));
            }
        }
        events.push(json!({"type": "response.output_item.done", "item": item}));
    }
    events.push(json!({"type": "response.completed", "response": {"id": id, "usage": usage}}));

    let mut stream = String::new();
    for event in &events {
        let event_type = event["type"].as_str().unwrap_or_default();
        stream.push_str(&format!("event: {event_type}\ndata: {event}\n\n"));
    }
    stream
}
