//! Calls to a forge's API, at its pace and page by page. It blocks.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Method, Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};

use super::address::Address;
use super::login::Token;
use super::options::Forge;
use super::pace::{Pace, wait_asked_for};
use super::replies::{Refusal, Version};
use crate::secrets::shorten;

/// A path that begins with this goes behind the root of the API, and any other behind that of the repository.
pub(super) const OF_SERVER: &str = "~";

const TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 64 << 20;
const MESSAGE_CHARS: usize = 400;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 1000;
const MAX_TRIES: u32 = 5;
/// A read that meets a fault of the server's is tried again after each of these.
const PAUSES_AFTER_FAULTS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// GitHub's longest limit is by the hour.
const MAX_WAIT: Duration = Duration::from_secs(3700);
/// The user is told of a wait that is at least this long.
const LONG_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct CallError {
    /// It is `None` unless the forge has refused the call itself.
    pub(super) status: Option<StatusCode>,
    pub(super) message: String,
}

pub(super) type CallResult<T = ()> = Result<T, CallError>;

pub(super) struct Http {
    agent: Agent,
    forge: Forge,
    root: String,
    path_of_repository: String,
    token: Token,
    pace: Pace,
    /// The forge has asked for more patience than we have, so no other call is made.
    given_up: Option<CallError>,
}

/// It asks with no token, and fails with a clause if the server does not answer at all.
pub(super) fn is_gitea(address: &Address) -> Result<bool, String> {
    let url = format!("{}/version", address.root_of_api(Forge::Gitea));
    let reply = agent_for(address, PROBE_TIMEOUT)
        .get(&url)
        .call()
        .and_then(read_whole);
    let reply =
        reply.map_err(|cause| format!("{url} does not answer: {}", cause_in_words(&cause)))?;
    let version = serde_json::from_slice::<Version>(reply.body());
    Ok(reply.status().is_success() && version.is_ok_and(|it| !it.version.is_empty()))
}

fn cause_in_words(cause: &ureq::Error) -> String {
    match cause.to_string() {
        text if text.contains("UnknownIssuer") => {
            format!("{text}; name the certificate of your own authority in SSL_CERT_FILE")
        }
        text => text,
    }
}

fn agent_for(address: &Address, timeout: Duration) -> Agent {
    #[allow(
        deprecated,
        reason = "Temporal's SDK has this provider, and rustls picks none in a program that has two"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let mut config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("codex-supervisor/", env!("CARGO_PKG_VERSION")))
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        // A redirect could take the token to another host.
        .max_redirects(0);
    if address.is_loopback() {
        // A proxy could read a token that goes without TLS.
        config = config.proxy(None);
    }
    config.build().into()
}

fn read_whole(reply: Response<ureq::Body>) -> Result<Response<Vec<u8>>, ureq::Error> {
    let (head, body) = reply.into_parts();
    Ok(Response::from_parts(
        head,
        body.into_with_config()
            .limit(MAX_REPLY_BYTES)
            .read_to_vec()?,
    ))
}

impl Http {
    pub(super) fn new(forge: Forge, address: &Address, token: Token, pace: Pace) -> Self {
        Self {
            agent: agent_for(address, TIMEOUT),
            root: address.root_of_api(forge),
            path_of_repository: format!("/repos/{}/{}", address.owner, address.name),
            forge,
            token,
            pace,
            given_up: None,
        }
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, path: &str) -> CallResult<T> {
        let reply = self.call(Method::GET, path, None)?;
        self.parse(path, &reply)
    }

    pub(super) fn write<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> CallResult<T> {
        let reply = self.call(method, path, Some(body))?;
        self.parse(path, &reply)
    }

    /// The items of all pages.
    pub(super) fn list<T: DeserializeOwned>(&mut self, path: &str) -> CallResult<Vec<T>> {
        let mut all = Vec::new();
        self.visit_pages(path, |page: Vec<T>| {
            all.extend(page);
            ControlFlow::Continue(all.len())
        })?;
        Ok(all)
    }

    /// To go on, `visit` says how many items it has seen. Pages are asked for by their numbers, since a link in a reply
    /// could lead to another host.
    pub(super) fn visit_pages<Page: DeserializeOwned>(
        &mut self,
        path: &str,
        mut visit: impl FnMut(Page) -> ControlFlow<(), usize>,
    ) -> CallResult {
        let separator = if path.contains('?') { '&' } else { '?' };
        let size = match self.forge {
            Forge::GitHub => "per_page",
            Forge::Gitea => "limit",
        };
        let mut seen_before = 0;
        for number in 1..=MAX_PAGES {
            let reply = self.call(
                Method::GET,
                &format!("{path}{separator}{size}={PAGE_SIZE}&page={number}"),
                None,
            )?;
            match visit(self.parse(path, &reply)?) {
                ControlFlow::Continue(seen)
                    if seen > seen_before && has_more(reply.headers(), seen) =>
                {
                    seen_before = seen
                }
                _ => return Ok(()),
            }
        }
        Err(self.error(None, format!("has more than {MAX_PAGES} pages at {path}")))
    }

    /// A write is made again only if the forge has said that it did not take it.
    fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> CallResult<Response<Vec<u8>>> {
        if let Some(error) = &self.given_up {
            return Err(error.clone());
        }
        let what = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let mut pauses = PAUSES_AFTER_FAULTS.into_iter().filter(|_| body.is_none());
        let mut tries = 0;
        loop {
            tries += 1;
            let reply = match self.send(&method, path, body) {
                Ok(reply) if reply.status().is_success() => return Ok(reply),
                Ok(reply) => reply,
                Err(cause) => {
                    let error = self.error(
                        None,
                        format!("has not answered {what}: {}", cause_in_words(&cause)),
                    );
                    thread::sleep(pauses.next().ok_or(error)?);
                    continue;
                }
            };
            let (status, message) = (reply.status(), message_of(&reply));
            let mut error = self.error(
                Some(status),
                format!("has answered {what} with {status}{message}"),
            );
            match wait_asked_for(status, reply.headers(), &message, Timestamp::now()) {
                Some(time) if time <= MAX_WAIT && tries < MAX_TRIES => self.wait(time),
                Some(time) => {
                    error.status = None;
                    error.message += &format!("; publish again in {}", in_words(time));
                    return Err(self.given_up.insert(error).clone());
                }
                None if status.is_server_error() => thread::sleep(pauses.next().ok_or(error)?),
                None if status == StatusCode::UNAUTHORIZED => {
                    error.message += &format!("; the token is that of {}", self.token.source);
                    return Err(error);
                }
                None => return Err(error),
            }
        }
    }

    fn send(
        &mut self,
        method: &Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Vec<u8>>, ureq::Error> {
        let url = match path.strip_prefix(OF_SERVER) {
            Some(path) => format!("{}{path}", self.root),
            None => format!("{}{}{path}", self.root, self.path_of_repository),
        };
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header("authorization", self.token.header());
        if self.forge == Forge::GitHub {
            request = request.header("accept", "application/vnd.github+json");
        }
        let Some(body) = body else {
            return self.agent.run(request.body(())?).and_then(read_whole);
        };
        self.wait(self.pace.wait_for_write(Instant::now()));
        let request = request
            .header("content-type", "application/json")
            .body(body.to_string())?;
        let reply = self.agent.run(request).and_then(read_whole);
        self.pace.note_write(Instant::now());
        reply
    }

    fn wait(&self, time: Duration) {
        if time >= LONG_WAIT {
            tracing::info!(
                "waiting {} to keep within the limits of {}",
                in_words(time),
                self.forge
            );
        }
        thread::sleep(time);
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, reply: &Response<Vec<u8>>) -> CallResult<T> {
        let unreadable = |cause| {
            self.error(
                None,
                format!("has sent a reply for {path} that cannot be read: {cause}"),
            )
        };
        serde_json::from_slice(reply.body()).map_err(unreadable)
    }

    /// `clause` follows the forge's name.
    fn error(&self, status: Option<StatusCode>, clause: String) -> CallError {
        CallError {
            status,
            message: format!(
                "{} {}",
                self.forge,
                shorten(&self.token.blanked_in(&clause), MESSAGE_CHARS)
            ),
        }
    }
}

/// Gitea has a link for some lists, and for others only their length.
fn has_more(headers: &HeaderMap, seen: usize) -> bool {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let total = header("x-total-count").and_then(|count| count.parse::<usize>().ok());
    header("link").is_some_and(|links| links.contains("rel=\"next\""))
        || total.is_some_and(|total| seen < total)
}

/// What a refusal says, after a colon.
fn message_of(reply: &Response<Vec<u8>>) -> String {
    if reply.status().is_redirection() {
        return ": the repository has moved, so give the remote its new URL".to_owned();
    }
    let refusal: Refusal = serde_json::from_slice(reply.body()).unwrap_or_default();
    refusal
        .messages()
        .flat_map(|message| [": ", message])
        .collect()
}

fn in_words(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}
