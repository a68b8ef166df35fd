//! `demo`: the real CLI against a scripted model, in a temp folder.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use codex_supervisor::tasks::{ListReader, RunOptions, RunOutcome, Runner};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{RetryPolicy, SandboxMode, ThreadOptions, TurnOptions};

use crate::run;
use crate::screen::Output;
use crate::terminal::{stdout_is_terminal, tell};

pub(crate) fn run(codex_path: Option<PathBuf>) -> Result<RunOutcome> {
    let folder = tempfile::TempDir::with_prefix("codex-demo-")?;
    let home = folder.path().join("home");
    let work = folder.path().join("work");
    fs::create_dir(&home)?;
    fs::create_dir(&work)?;
    fs::write(work.join("notes.txt"), "Nothing is left behind.\n")?;

    let model = ScriptedModel::start(script)?;
    let mut codex = model.codex_options(home);
    if let Some(path) = codex_path {
        codex = codex.codex_path(path);
    }
    // The script's commands are harmless, and not every machine can run the CLI's sandbox.
    let thread = ThreadOptions::new()
        .sandbox_mode(SandboxMode::DangerFullAccess)
        .working_directory(work)
        .skip_git_repo_check(true);
    let turn = TurnOptions::new().retry(RetryPolicy::new(2));
    let options = RunOptions::new()
        .codex(codex)
        .thread(thread)
        .turn(turn)
        .jobs(4);
    let list = folder.path().join("tasks.jsonl");
    fs::write(&list, include_str!("demo.jsonl"))?;
    let tasks = ListReader::new().read(list)?;
    tell("The CLI and its commands are real. The model is scripted, and so are its token counts.");
    let output = Output {
        is_json: !stdout_is_terminal(),
        has_journal: false,
        is_landing: false,
        is_fresh: false,
        jobs_of_pilot: None,
    };
    run::run(Runner::new(tasks, options)?, output, || {})
}

fn script(request: &Request) -> Reply {
    if let Some(output) = request.tool_outputs().first() {
        let text = output.as_str().unwrap_or_default();
        let last_line = text.trim_end().lines().last();
        return Reply::say(last_line.unwrap_or("Done."));
    }
    match request.prompt() {
        "List the files." => Reply::shell("echo *"),
        "Count the words in notes.txt." => Reply::shell("wc -w notes.txt"),
        "Add a greeting." => Reply::patch("*** Add File: hello.txt\n+Hello."),
        "Take a short nap." => Reply::shell("sleep 2; echo Rested."),
        // The retry sends the same prompt again, and the thread then has it twice.
        "Meet a rate limit." if request.prompts().len() == 1 => {
            Reply::http_error(429, "rate_limit_exceeded")
        }
        "Give a verdict." => Reply::say(r#"{"safe": true}"#),
        _ => Reply::say("Continued after the retry."),
    }
}
