//! A real Gitea on loopback. It has the repository `author/r`, to which `reviewer` may write and `stranger` may not.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;
use ureq::http::Request;

use super::install;
use crate::cli::Ran;
use crate::project::Project;
use crate::support::servers::{Daemon, own_port};
use crate::support::wait_until;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| install("install-gitea"));

pub(crate) struct Gitea {
    _server: Daemon,
    folder: TempDir,
    pub(crate) root: String,
    agent: Agent,
}

impl Gitea {
    /// The repository becomes the project's `origin`, and has its `main`.
    pub(crate) fn start(project: &Project) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), own_port());
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/run-gitea"));
        command
            .arg(&*PROGRAM)
            .arg(folder.path())
            .arg(port.to_string())
            .stdout(Stdio::null());
        let gitea = Self {
            _server: Daemon::spawn(&mut command),
            root: format!("http://127.0.0.1:{port}"),
            agent: Agent::config_builder()
                .http_status_as_error(false)
                .proxy(None)
                .build()
                .into(),
            folder,
        };
        wait_until("Gitea answers", || {
            gitea
                .agent
                .get(format!("{}/api/v1/version", gitea.root))
                .call()
                .is_ok()
        });
        gitea.call(
            "author",
            "POST /user/repos",
            json!({"name": "r", "default_branch": "main"}),
        );
        gitea.call(
            "author",
            "PUT collaborators/reviewer",
            json!({"permission": "write"}),
        );
        project.sh(&format!(
            r#"git config credential.helper '!echo username=author; echo password={}; :'
            git remote add origin {}/author/r.git; git push -q origin main"#,
            gitea.token("author"),
            gitea.root
        ));
        gitea
    }

    pub(crate) fn token(&self, user: &str) -> String {
        fs::read_to_string(self.folder.path().join("tokens").join(user))
            .unwrap()
            .trim()
            .to_owned()
    }

    /// `call` is a method and a path. One that has no slash in front is of the repository.
    fn try_call(&self, user: &str, call: &str, body: &Value) -> Result<Value, String> {
        let (method, path) = call.split_once(' ').unwrap();
        let repository = if path.starts_with('/') {
            ""
        } else {
            "/repos/author/r/"
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{repository}{path}", self.root))
            .header("authorization", format!("token {}", self.token(user)))
            .header("content-type", "application/json");
        let mut reply = self
            .agent
            .run(request.body(body.to_string()).unwrap())
            .unwrap();
        let text = reply.body_mut().read_to_string().unwrap();
        match reply.status().is_success() {
            true => Ok(serde_json::from_str(&text).unwrap_or_default()),
            false => Err(format!("{call}: {} {text}", reply.status())),
        }
    }

    #[track_caller]
    pub(crate) fn call(&self, user: &str, call: &str, body: Value) -> Value {
        self.try_call(user, call, &body).unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call("author", &format!("GET {path}"), Value::Null)
    }

    /// All pull requests, by their numbers.
    pub(crate) fn pulls(&self) -> Vec<Value> {
        let page = |number| {
            self.get(&format!("pulls?state=all&sort=oldest&page={number}"))
                .as_array()
                .cloned()
        };
        let mut pulls: Vec<_> = (1..)
            .map_while(|number| page(number).filter(|it| !it.is_empty()))
            .flatten()
            .collect();
        pulls.sort_by_key(|pull| pull["number"].as_u64());
        pulls
    }

    /// Such as "codex/a open, codex/b closed".
    pub(crate) fn states(&self) -> String {
        let in_words = |pull: &Value| {
            format!(
                "{} {}",
                pull["head"]["label"].as_str().unwrap(),
                pull["state"].as_str().unwrap()
            )
        };
        Vec::from_iter(self.pulls().iter().map(in_words)).join(", ")
    }

    /// Marks it as ready, and merges it in that way, such as `squash`.
    pub(crate) fn merge(&self, number: u64, way: &str) {
        let title = self.get(&format!("pulls/{number}"))["title"]
            .as_str()
            .unwrap()
            .replace("WIP: ", "");
        self.call(
            "reviewer",
            &format!("PATCH pulls/{number}"),
            json!({"title": title}),
        );
        // Gitea refuses until it has looked for conflicts.
        wait_until("it is merged", || {
            self.try_call(
                "reviewer",
                &format!("POST pulls/{number}/merge"),
                &json!({"Do": way}),
            )
            .is_ok()
        });
    }

    /// Runs a script in the reviewer's own clone, on that branch.
    pub(crate) fn as_reviewer(&self, project: &Project, branch: &str, script: &str) -> String {
        let url = self
            .root
            .replace("//", &format!("//reviewer:{}@", self.token("reviewer")));
        project.sh(&format!("cd ..; rm -rf clone; git clone -q -b {branch} {url}/author/r.git clone; cd clone; {script}"))
    }

    pub(crate) fn publish(&self, project: &Project, flags: &[&str]) -> Ran {
        self.publish_as("author", project, flags)
    }

    pub(crate) fn publish_as(&self, user: &str, project: &Project, flags: &[&str]) -> Ran {
        let mut command = project.binary(&["publish", "--state", "state"]);
        command
            .args(flags)
            .env("GITEA_TOKEN", self.token(user))
            .output()
            .unwrap()
            .into()
    }
}
