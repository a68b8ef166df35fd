//! A scripted model, a private home and workspace, and the CLI under test.

use std::path::{Path, PathBuf};
use std::{env, fs};

use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{
    Callbacks, Codex, CodexOptions, Event, Events, SandboxMode, Thread, ThreadOptions, Transport,
    TurnHandle, TurnOptions,
};
use serde_json::json;
use tempfile::TempDir;

pub(crate) const FAKE: &str = env!("CARGO_BIN_EXE_codex-supervisor-fake");

/// Returns the path in an environment variable that `scripts/test contract` sets.
pub(crate) fn from_script(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run `scripts/test contract`"))
        .into()
}

/// The script runs the tests once for each transport, by the name that the binary has for it.
pub(crate) fn transport_name() -> String {
    from_script("TRANSPORT_UNDER_TEST").display().to_string()
}

pub(crate) fn transport() -> Transport {
    match transport_name().as_str() {
        "exec" => Transport::Exec,
        "app-server" => Transport::AppServer,
        "shared" => Transport::SharedAppServer,
        name => panic!("there is no transport {name:?}"),
    }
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

/// The prompt's first word says what to do. After a tool has run, the answer is "done". After
/// "toil" alone, the model runs commands until it gets another prompt.
pub(crate) fn obey(request: &Request) -> Reply {
    if request.prompt() == "toil" {
        return Reply::shell("sleep 0.2");
    }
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
        ("escalate", command) => Reply::ask_approval(command, "It has to."),
        ("tool", name) => Reply::tool(name, &json!({"service": "billing"})),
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

    pub(crate) fn write_in_home(&self, name: &str, text: &str) {
        fs::write(self.folder().join("home").join(name), text).unwrap();
    }

    pub(crate) fn read_in_home(&self, name: &str) -> String {
        fs::read_to_string(self.folder().join("home").join(name)).unwrap()
    }

    pub(crate) fn codex_options(&self) -> CodexOptions {
        self.model
            .codex_options(self.folder().join("home"))
            .codex_path(native_cli())
            .transport(transport())
            // The CLI runs the user's shell profile for every thread.
            .env("HOME", self.folder())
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

pub(crate) fn start(thread: &Thread, prompt: &str) -> TurnHandle {
    thread
        .run_streamed(prompt, TurnOptions::new(), Callbacks::new())
        .unwrap()
}

/// Reads up to the end of the next turn.
pub(crate) async fn events_of_next_turn(deliveries: &mut Events) -> Vec<Event> {
    let mut events = Vec::new();
    loop {
        let delivery = deliveries.recv().await.unwrap();
        events.extend_from_slice(delivery.events());
        if delivery.outcome().is_some() {
            return events;
        }
    }
}

pub(crate) fn images_in(request: &Request) -> usize {
    request
        .body()
        .to_string()
        .matches("data:image/png;base64,")
        .count()
}
