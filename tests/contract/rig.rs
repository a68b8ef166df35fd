//! A scripted model, a private home and workspace, and the CLI under test.

use std::path::{Path, PathBuf};
use std::{env, fs};

use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{Codex, CodexOptions, SandboxMode, Thread, ThreadOptions};
use serde_json::json;
use tempfile::TempDir;

pub(crate) const FAKE: &str = env!("CARGO_BIN_EXE_codex-supervisor-fake");

/// Returns the path in an environment variable that `scripts/test contract` sets.
pub(crate) fn from_script(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run `scripts/test contract`"))
        .into()
}

pub(crate) fn native_cli() -> PathBuf {
    from_script("CODEX_UNDER_TEST")
}

pub(crate) fn npm_launcher() -> PathBuf {
    native_cli()
        .ancestors()
        .find(|folder| folder.ends_with("node_modules"))
        .unwrap()
        .join(".bin/codex")
}

fn is_older_than(minor: u32) -> bool {
    let Ok(version) = env::var("CODEX_VERSION") else {
        return false;
    };
    let actual_minor: u32 = version.split('.').nth(1).unwrap().parse().unwrap();
    actual_minor < minor
}

/// Returns whether the CLI under test is older than `0.minor`, the first that is known to have
/// `feature`. If it is, this also prints that the test is skipped.
pub(crate) fn lacks(feature: &str, minor: u32) -> bool {
    let lacks = is_older_than(minor);
    if lacks {
        eprintln!("skipped: this version of the CLI has no {feature}");
    }
    lacks
}

/// The prompt's first word says what to do. After a tool has run, the answer is "done".
pub(crate) fn obey(request: &Request) -> Reply {
    if !request.tool_outputs().is_empty() {
        return Reply::say("done");
    }
    match request.prompt().split_once(' ').unwrap_or_default() {
        ("say", text) => Reply::say(text),
        ("run", command) => Reply::shell(command),
        ("patch", patch) => Reply::patch(patch),
        ("mcp", text) => {
            // Older versions tell the model another name for the server.
            let server = if is_older_than(169) { "demo__" } else { "demo" };
            Reply::mcp(server, "echo", &json!({"text": text}))
        }
        ("refuse", status_and_code) => {
            let status = status_and_code[..3].parse().unwrap();
            let code = &status_and_code[4..];
            Reply::http_error(status, code)
        }
        ("stall", _) => Reply::stall(),
        _ => Reply::say("ok"),
    }
}

pub(crate) struct Rig {
    pub(crate) model: ScriptedModel,
    folder: TempDir,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(obey)
    }

    pub(crate) fn with(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        // The CLI refuses to put its helper programs in the system's temp folder, so use Cargo's.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for name in ["home", "work"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        Self {
            model: ScriptedModel::start(script).unwrap(),
            folder,
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn work(&self) -> PathBuf {
        self.folder().join("work")
    }

    pub(crate) fn codex_options(&self) -> CodexOptions {
        self.model
            .codex_options(self.folder().join("home"))
            .codex_path(native_cli())
    }

    pub(crate) fn codex(&self) -> Codex {
        Codex::new(self.codex_options()).unwrap()
    }

    pub(crate) fn thread_options(&self) -> ThreadOptions {
        ThreadOptions::new()
            .working_directory(self.work())
            .skip_git_repo_check(true)
            .sandbox_mode(SandboxMode::DangerFullAccess)
    }

    pub(crate) fn thread(&self) -> Thread {
        self.codex().start_thread(self.thread_options())
    }

    pub(crate) fn last_request(&self) -> Request {
        self.model.requests().pop().unwrap()
    }
}

pub(crate) fn images_in(request: &Request) -> usize {
    request
        .body()
        .to_string()
        .matches("data:image/png;base64,")
        .count()
}
