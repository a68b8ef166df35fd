//! A stand-in for a GitHub Enterprise Server on loopback, with a real Git repository at `o/r.git`.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Response, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::api_description::Operation;
use crate::cli::Ran;
use crate::project::Project;
use crate::support::git::{NO_USER_CONFIG, sh};

pub(crate) const TOKEN: &str = "ghp_0nlyF0rTheStandIn1234567890";
const API: &str = "/api/v3/repos/o/r";
pub(crate) const PAGE_SIZE: usize = 50;

pub(crate) struct GitHub {
    _runtime: Runtime,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    folder: PathBuf,
    pub(crate) pulls: Vec<Value>,
    /// The items of the other lists, by their paths.
    pub(crate) lists: HashMap<String, Vec<Value>>,
    /// Such as "GET /pulls", and when it came.
    pub(crate) calls: Vec<(String, Instant)>,
    /// Each befalls the first call whose method, path and body have its text.
    pub(crate) mishaps: Vec<(&'static str, Mishap)>,
    /// What did not fit the description, and the tokens that came where none belongs.
    violations: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    /// With its headers.
    Refusal(u16, &'static [(&'static str, &'static str)]),
    /// The call takes effect, and its answer never comes.
    Silence,
}

impl GitHub {
    /// The repository becomes the project's `origin`, and has its `main`.
    pub(crate) fn start(project: &Project) -> Self {
        Operation::load_all();
        let folder = project.rig.path("github");
        let state = Arc::new(Mutex::new(State {
            folder,
            ..State::default()
        }));
        let shared = state.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let reply = shared
                .lock()
                .unwrap()
                .answer(&method, &uri, &headers, &body);
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        project.sh(&format!(
            "git init -q --bare -b main ../github/o/r.git; git remote add origin http://{address}/o/r.git; git push -q origin main"
        ));
        Self {
            _runtime: runtime,
            state,
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn command(&self, project: &Project, flags: &[&str]) -> Command {
        let mut command =
            project.binary(&["publish", "--state=state", "--forge=github", "--pace=0s"]);
        command.args(flags).env("GH_ENTERPRISE_TOKEN", TOKEN);
        command
    }

    #[track_caller]
    pub(crate) fn publish(&self, project: &Project, flags: &[&str]) -> Ran {
        let ran = self.command(project, flags).output().unwrap().into();
        self.assert_all_was_valid();
        ran
    }

    #[track_caller]
    pub(crate) fn assert_all_was_valid(&self) {
        assert_eq!(self.state().violations, [""; 0]);
    }

    /// How many calls have read and how many have written, since this was last asked.
    pub(crate) fn take_counts(&self) -> (usize, usize) {
        let calls = std::mem::take(&mut self.state().calls);
        let reads = calls
            .iter()
            .filter(|(call, _)| call.starts_with("GET"))
            .count();
        (reads, calls.len() - reads)
    }
}

impl State {
    fn answer(
        &mut self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<Response<Body>> {
        let token = headers
            .get("authorization")
            .map(|value| value.to_str().unwrap().replace("Bearer ", ""));
        let Some(path) = uri.path().strip_prefix(API) else {
            self.violations
                .extend(token.map(|token| format!("{uri} has got {token}")));
            return Some(self.serve_git(method, uri, headers, body));
        };
        let call = format!("{method} {path}");
        let whole_call = format!("{call} {}", String::from_utf8_lossy(body));
        self.calls.push((call, Instant::now()));
        let position = self
            .mishaps
            .iter()
            .position(|(text, _)| whole_call.contains(text));
        let mishap = position.map(|position| self.mishaps.remove(position).1);
        let refusal = |status: u16, headers: &[(&str, &str)], message: String| {
            let reply = headers
                .iter()
                .fold(Response::builder(), |reply, (name, value)| {
                    reply.header(*name, *value)
                });
            reply
                .status(status)
                .body(json!({"message": message}).to_string().into())
                .ok()
        };
        match mishap {
            _ if token.as_deref() != Some(TOKEN) => {
                refusal(401, &[], format!("Bad credentials {token:?}"))
            }
            Some(Mishap::Refusal(status, headers)) => {
                refusal(status, headers, "Not now".to_owned())
            }
            _ => match self.serve_api(method, path, uri.query().unwrap_or_default(), body) {
                Ok(reply) => mishap.is_none().then_some(reply),
                Err(violation) => {
                    self.violations.push(violation);
                    refusal(400, &[], "See the violations".to_owned())
                }
            },
        }
    }

    fn serve_api(
        &mut self,
        method: &Method,
        path: &str,
        query: &str,
        body: &[u8],
    ) -> Result<Response<Body>, String> {
        let operation = Operation::find(method.as_str(), path)?;
        let query: BTreeMap<_, _> = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        let body = serde_json::from_slice(body).unwrap_or_default();
        operation.check_request(&query, &body)?;

        let part = path.split('/').nth(2).unwrap_or_default();
        let number = |name| query.get(name).and_then(|text| text.parse::<usize>().ok());
        let (size, page) = (
            number("per_page").unwrap_or(30).min(PAGE_SIZE),
            number("page").unwrap_or(1),
        );
        let mut reply = Response::builder();
        let mut page_of = |all: Vec<Value>| {
            if all.len() > page * size {
                let link = format!(
                    "<http://elsewhere.invalid{path}?page={}>; rel=\"next\"",
                    page + 1
                );
                reply
                    .headers_mut()
                    .unwrap()
                    .insert("link", link.parse().unwrap());
            }
            Value::from_iter(all.into_iter().skip((page - 1) * size).take(size))
        };
        let list = self.lists.get(path).cloned().unwrap_or_default();
        let (status, json) = match operation.call {
            "get /pulls" => (
                200,
                page_of(
                    self.pulls
                        .iter()
                        .rev()
                        .filter(|it| it["state"] == query["state"])
                        .cloned()
                        .collect(),
                ),
            ),
            "post /pulls" => self.open_pull(&body),
            "get /pulls/{pull_number}" | "patch /pulls/{pull_number}" => {
                let pull = &mut self.pulls[part.parse::<usize>().unwrap() - 1];
                pull.as_object_mut()
                    .unwrap()
                    .extend(body.as_object().cloned().unwrap_or_default());
                (200, pull.clone())
            }
            "get /commits/{ref}/check-runs" => (
                200,
                json!({"total_count": list.len(), "check_runs": page_of(list)}),
            ),
            "get /collaborators/{username}/permission" => (
                200,
                json!({"permission": if part == "reviewer" { "write" } else { "read" }}),
            ),
            _ => (200, page_of(list)),
        };
        Ok(reply
            .status(status)
            .body(operation.whole_reply(status, &json)?.to_string().into())
            .unwrap())
    }

    fn open_pull(&mut self, draft: &Value) -> (u16, Value) {
        let refusal = |message| {
            (
                422,
                json!({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}),
            )
        };
        if self.pulls.iter().any(|pull| {
            pull["state"] == "open"
                && pull["head"]["ref"] == draft["head"]
                && pull["head"]["repo"]["id"] == 1
        }) {
            return refusal("A pull request already exists");
        }
        let side = |branch: &Value| {
            let commit = sh(
                &self.folder.join("o/r.git"),
                &format!("git rev-parse {branch}"),
            );
            json!({"ref": branch, "label": format!("o:{}", branch.as_str().unwrap()), "sha": commit, "repo": {"id": 1}})
        };
        let number = self.pulls.len() + 1;
        self.pulls.push(json!({
            "number": number, "html_url": format!("https://github.invalid/o/r/pull/{number}"), "state": "open",
            "title": draft["title"], "body": draft["body"], "draft": draft["draft"], "merged_at": null,
            "updated_at": "2100-01-01T00:00:00Z", "head": side(&draft["head"]), "base": side(&draft["base"]),
        }));
        (201, self.pulls[number - 1].clone())
    }

    /// Git's own program does that, as a CGI script.
    fn serve_git(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Response<Body> {
        let header = |name| {
            headers
                .get(name)
                .map_or("", |value| value.to_str().unwrap())
        };
        let mut git = Command::new("git");
        git.args(["-c", "http.receivepack=true", "http-backend"])
            .envs(NO_USER_CONFIG);
        git.env("GIT_PROJECT_ROOT", &self.folder)
            .env("GIT_HTTP_EXPORT_ALL", "1");
        git.env("REQUEST_METHOD", method.as_str())
            .env("PATH_INFO", uri.path())
            .env("QUERY_STRING", uri.query().unwrap_or_default());
        git.env("CONTENT_TYPE", header("content-type"))
            .env("HTTP_CONTENT_ENCODING", header("content-encoding"));
        git.env("GIT_PROTOCOL", header("git-protocol"));
        let mut git = git
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        git.stdin.take().unwrap().write_all(body).unwrap();
        let output = git.wait_with_output().unwrap().stdout;
        let end = output
            .windows(4)
            .position(|bytes| bytes == b"\r\n\r\n")
            .unwrap();
        let mut reply = Response::builder();
        for (name, value) in str::from_utf8(&output[..end])
            .unwrap()
            .lines()
            .filter_map(|line| line.split_once(": "))
        {
            reply = if name == "Status" {
                reply.status(&value[..3])
            } else {
                reply.header(name, value)
            };
        }
        reply.body(output[end + 4..].to_vec().into()).unwrap()
    }
}
