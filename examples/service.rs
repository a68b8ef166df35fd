//! An HTTP service for several tenants, each with a limit and a budget of its own. It has no
//! authentication, so it listens on loopback only. Ctrl-C lets the running turns finish.
//!
//!     curl -N localhost:8080/acme/turns -d 'Why does the build fail?'   # streams the turn's events
//!     curl -X DELETE localhost:8080/acme/turns/1                         # or hang up on the stream
//!     curl localhost:8080/acme/spend

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use codex_supervisor::{
    Callbacks, Codex, CodexOptions, Delivery, ErrorKind, Group, GroupOptions, Spend, ThreadOptions,
    Transport, TurnId, TurnOptions, WhenSlow,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Refusal = (StatusCode, String);

struct Service {
    codex: Codex,
    /// These handles keep the groups alive, and with them what each has spent.
    tenants: HashMap<String, Group>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // On `exec`, a turn that is cancelled would cost its tenant nothing.
    let codex = Codex::new(CodexOptions::new().transport(Transport::AppServer))?;
    let listener = TcpListener::bind("127.0.0.1:8080").await?;
    let budgets = [("acme", 1_000_000), ("globex", 50_000)];
    let stop = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    Ok(serve(codex, &budgets, listener, stop).await?)
}

pub(crate) async fn serve(
    codex: Codex,
    budgets: &[(&str, u64)],
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let mut tenants = HashMap::new();
    for &(name, tokens) in budgets {
        let options = GroupOptions::new()
            .max_running_turns(4)
            .max_waiting_turns(100)
            .token_budget(tokens);
        tenants.insert(name.to_owned(), codex.group(name, options));
    }
    let routes = Router::new()
        .route("/{tenant}/turns", post(submit))
        .route("/{tenant}/turns/{id}", delete(cancel))
        .route("/{tenant}/spend", get(spend))
        .with_state(Arc::new(Service {
            codex: codex.clone(),
            tenants,
        }));
    let drained = async move {
        stop.await;
        codex.drain().await;
    };
    axum::serve(listener, routes)
        .with_graceful_shutdown(drained)
        .await
}

impl Service {
    fn group_of(&self, tenant: &str) -> Result<&Group, Refusal> {
        let unknown = || (StatusCode::NOT_FOUND, "there is no such tenant".to_owned());
        self.tenants.get(tenant).ok_or_else(unknown)
    }
}

async fn submit(
    State(service): State<Arc<Service>>,
    Path(tenant): Path<String>,
    prompt: String,
) -> Result<impl IntoResponse, Refusal> {
    let options = ThreadOptions::new().group(service.group_of(&tenant)?);
    let thread = service.codex.start_thread(options);
    let deliveries = thread.events(WhenSlow::Skip);
    let turn = thread
        .run_streamed(prompt, TurnOptions::new(), Callbacks::new())
        .map_err(refusal)?;

    let first = json!({"turn": turn.id()});
    let rest = deliveries.flat_map(move |delivery| {
        // The stream owns the handle, so a client that hangs up cancels its turn.
        let _turn = &turn;
        stream::iter(messages_of(&delivery))
    });
    let messages = stream::iter([first]).chain(rest);
    Ok(Sse::new(
        messages.map(|message| Event::default().json_data(message)),
    ))
}

fn messages_of(delivery: &Delivery) -> Vec<Value> {
    match delivery.outcome() {
        None => delivery.events().iter().map(|event| json!(event)).collect(),
        Some(Ok(turn)) => vec![json!({"answer": turn.final_response()})],
        Some(Err(error)) => vec![json!({"error": error.to_string()})],
    }
}

fn refusal(error: codex_supervisor::Error) -> Refusal {
    let status = match error.kind() {
        ErrorKind::BudgetExceeded => StatusCode::PAYMENT_REQUIRED,
        ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Shutdown => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    };
    (status, error.to_string())
}

async fn cancel(
    State(service): State<Arc<Service>>,
    Path((tenant, id)): Path<(String, TurnId)>,
) -> StatusCode {
    let snapshot = service.codex.snapshot();
    let mut turns = snapshot.running.iter().chain(&snapshot.waiting);
    let is_own = turns.any(|turn| turn.turn_id == id && turn.group.as_ref() == Some(&tenant));
    if is_own && service.codex.cancel(id) {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::NOT_FOUND
    }
}

async fn spend(
    State(service): State<Arc<Service>>,
    Path(tenant): Path<String>,
) -> Result<Json<Spend>, Refusal> {
    Ok(Json(service.group_of(&tenant)?.spend()))
}
