//! The page itself, and the four calls that its script makes. Each of those posts JSON, and gets JSON.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::watch;

use super::access::{objection, random_token};
use super::actions::Action;
use super::index::Index;
use super::watcher::Notice;
use crate::tasks::control::Controller;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::BranchReader;
use crate::tasks::report::document::{document, policy};
use crate::tasks::report::sentences::sentence_of;
use crate::tasks::report::view::{Found, MAX_TEXT_BYTES, read_views};
use crate::tasks::store::StateReader;

/// A page that waits for news gets an answer after this long in any case.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// There is room for a review of every task of a list.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Site {
    pub(super) folder: PathBuf,
    pub(super) reword: fn(&str) -> String,
    pub(super) index: watch::Receiver<Index>,
    pub(super) notices: mpsc::Sender<Notice>,
}

pub(super) fn router(site: Site, token: String) -> Router {
    Router::new()
        .route("/{token}/", get(page))
        .route("/{token}/update", post(update))
        .route("/{token}/task", post(task))
        .route("/{token}/search", post(search))
        .route("/{token}/action", post(action))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Arc::from(token), guard))
        .with_state(site)
}

async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let response = match objection(request.uri().path(), request.headers(), &token) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    // The referrer would have the token. With `no-referrer`, a browser would hide the page's own origin too.
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response).into_response()
}

async fn page(State(site): State<Site>) -> Response {
    let nonce = match random_token() {
        Ok(nonce) => nonce,
        Err(error) => return site.refusal(&error.into()),
    };
    site.tell(Notice::Opened);
    let policy = policy(&nonce, "'self'");
    let html = Html(document(&nonce, &policy).concat());
    (
        [(CONTENT_SECURITY_POLICY, policy + "; frame-ancestors 'none'")],
        html,
    )
        .into_response()
}

/// Answers once there is more than the page has seen at that version.
async fn update(State(mut site): State<Site>, Json(seen): Json<u64>) -> Response {
    let _ = site.index.wait_for(|index| index.is_whole).await;
    let news = site.index.wait_for(|index| index.version > seen);
    let _ = tokio::time::timeout(LONGEST_WAIT, news).await;
    Json(site.index.borrow().update_since(seen)).into_response()
}

async fn task(State(site): State<Site>, Json(name): Json<String>) -> Response {
    site.answer_blocking(move |site| {
        let state = StateReader::open(&site.folder)?.reword_with(site.reword);
        let found = [Found::read(&state, &name, &mut BranchReader::for_one())?];
        // The user may have moved its branch, and the lists are to agree with what is shown.
        site.tell(Notice::Changed(vec![name]));
        read_views(&state, &found, MAX_TEXT_BYTES)
            .next()
            .transpose()
    })
    .await
}

/// For each word, the names of the tasks that have it.
async fn search(State(site): State<Site>, Json(words): Json<Vec<String>>) -> Response {
    let index = site.index.borrow();
    Json(Vec::from_iter(
        words.iter().map(|word| index.names_with(word)),
    ))
    .into_response()
}

async fn action(State(site): State<Site>, Json(action): Json<Action>) -> Response {
    site.answer_blocking(move |site| {
        let effect = action.perform(&Controller::new(&site.folder));
        site.tell(Notice::Changed(action.task_names()));
        effect
    })
    .await
}

impl Site {
    fn tell(&self, notice: Notice) {
        // The watcher lives for as long as any site does.
        let _ = self.notices.send(notice);
    }

    async fn answer_blocking<T: Serialize + Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Response {
        let site = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&site)).await;
        match outcome.map_err(Error::refused).flatten() {
            Ok(answer) => Json(answer).into_response(),
            Err(error) => self.refusal(&error),
        }
    }

    fn refusal(&self, error: &Error) -> Response {
        (
            StatusCode::CONFLICT,
            sentence_of(&(self.reword)(&error.to_string())),
        )
            .into_response()
    }
}
