//! `demo`: the real CLI against a scripted model, in a temp folder.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{CodexOptions, RetryPolicy, SandboxMode, ThreadOptions, TurnOptions};

use crate::run::{self, RunOutcome};
use crate::task::Settings;
use crate::task_list::{self, Format};
use crate::terminal::tell;

pub(crate) fn run(codex: Option<PathBuf>) -> Result<RunOutcome> {
    let folder = tempfile::TempDir::with_prefix("codex-demo-")?;
    let (home, work) = (folder.path().join("home"), folder.path().join("work"));
    fs::create_dir(&home).and(fs::create_dir(&work))?;
    fs::write(work.join("notes.txt"), "Nothing is left behind.\n")?;

    let model = ScriptedModel::start(script)?;
    // The script's commands are harmless, and not every machine can run the CLI's sandbox.
    let thread = ThreadOptions::new().sandbox_mode(SandboxMode::DangerFullAccess);
    let settings = Settings {
        codex: codex
            .into_iter()
            .fold(model.codex_options(home), CodexOptions::codex_path),
        thread: thread.working_directory(work).skip_git_repo_check(true),
        turn: TurnOptions::new().retry(RetryPolicy::new(2)),
        state: None,
        jobs: 4,
        retry_failed: false,
    };
    tell("The CLI and its commands are real. The model is scripted, and so are its token counts.");
    run::run(
        &task_list::parse("the demo", include_str!("demo.jsonl"), Format::JsonLines)?,
        settings,
    )
}

fn script(request: &Request) -> Reply {
    if let Some(output) = request.tool_outputs().first() {
        return Reply::say(
            output
                .as_str()
                .and_then(|text| text.trim_end().lines().last())
                .unwrap_or("Done."),
        );
    }
    match request.prompt() {
        "List the files." => Reply::shell("echo *"),
        "Count the words in notes.txt." => Reply::shell("wc -w notes.txt"),
        "Add a greeting." => Reply::patch("*** Add File: hello.txt\n+Hello."),
        "Take a short nap." => Reply::shell("sleep 2; echo Rested."),
        "Meet a rate limit." => Reply::http_error(429, "rate_limit_exceeded"),
        "Give a verdict." => Reply::say(r#"{"safe": true}"#),
        _ => Reply::say("Continued after the retry."),
    }
}
