//! Worktrees and checks, in the real CLI's sandbox.

use std::fs;
use std::path::Path;

use codex_supervisor::tasks::{RunOptions, Runner, Task, TaskResult, TaskStatus};
use codex_supervisor::testing::Reply;
use codex_supervisor::{FailureReason, SandboxMode, ThreadOptions};

use crate::rig::{Rig, lacks, obey};
use crate::support::git::{create_repository, sh};
use crate::support::processes;

async fn run(rig: &Rig, task: Task, thread: ThreadOptions) -> TaskResult {
    create_repository(&rig.work());
    let options = RunOptions::new()
        .codex(rig.codex_options())
        .thread(thread.working_directory(rig.work()));
    let mut runner = Runner::new([task], options.state(rig.folder().join("state"))).unwrap();
    let result = runner.next_result().await.unwrap().unwrap();
    runner.close().await;
    assert_eq!(processes::tagged(rig.folder()), [0; 0]);
    result
}

fn sandbox(mode: SandboxMode) -> ThreadOptions {
    ThreadOptions::new().sandbox_mode(mode)
}

/// The sandbox lets a command write to the usual temp folder.
fn folder_out_of_reach() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A shell command that prints what it could do.
fn probe(rig: &Rig, outside: &Path) -> String {
    let address = rig.model.url().split('/').nth(2).unwrap().replace(':', "/");
    format!(
        "exec 2>/dev/null; touch inside && echo inside; touch {outside:?}/file && echo outside
        bash -c ': </dev/tcp/{address}' && echo network; env | grep API_KEY=.; true"
    )
}

#[tokio::test]
async fn a_sandboxed_agent_mends_its_work_and_the_branch_has_nothing_else() {
    let rig = Rig::with(|request| match request.prompt() {
        prompt if prompt.contains("missing: two") && request.tool_outputs().is_empty() => {
            Reply::shell("cp one two")
        }
        _ => obey(request),
    });
    let check = "echo >litter; setsid sleep 300 & [ -e two ] || { echo missing: two; false; }";
    let task = Task::new("t", "run echo >one").worktree(true).check(check);
    let result = run(&rig, task, sandbox(SandboxMode::WorkspaceWrite)).await;

    assert_eq!(
        (result.status, result.check.map(|check| check.rounds)),
        (TaskStatus::Completed, Some(2))
    );
    assert_eq!(rig.last_request().prompts()[0], "run echo >one");
    assert_eq!(
        sh(
            &rig.work(),
            "git diff --name-only main codex/t; git status --short"
        ),
        "one\ntwo"
    );
    assert_eq!(sh(&rig.work(), "git worktree list | wc -l"), "1");
    if !lacks("way to leave config.toml unwritten", 169) {
        assert!(!rig.folder().join("home/config.toml").exists());
    }
}

#[tokio::test]
async fn an_agent_that_gives_up_ends_its_rounds() {
    let rig = Rig::with(|request| match request.prompt() {
        prompt if prompt.contains("GIVE UP:") => Reply::say("GIVE UP: the test is wrong."),
        _ => obey(request),
    });
    let task = Task::new("t", "say hi").worktree(true).check("false");
    let result = run(&rig, task, sandbox(SandboxMode::WorkspaceWrite)).await;

    assert_eq!(result.error_reason, Some(FailureReason::GaveUp));
    assert_eq!(
        result.error.unwrap(),
        "the agent has given up: the test is wrong."
    );
    assert_eq!(result.check.map(|check| check.rounds), Some(1));
}

#[tokio::test]
async fn a_check_may_do_what_its_agent_may_and_never_has_the_key() {
    let outside = folder_out_of_reach();
    let writable = || sandbox(SandboxMode::WorkspaceWrite);
    for (thread, expected) in [
        (ThreadOptions::new(), ""),
        (sandbox(SandboxMode::ReadOnly), ""),
        (writable(), "inside\n"),
        (writable().network_access_enabled(true), "inside\nnetwork\n"),
        (
            writable().additional_directories([outside.path()]),
            "inside\noutside\n",
        ),
        (
            sandbox(SandboxMode::DangerFullAccess),
            "inside\noutside\nnetwork\n",
        ),
    ] {
        let rig = Rig::new();
        let task = Task::new("t", "say hi").check(probe(&rig, outside.path()));
        let result = run(&rig, task, thread.clone()).await;
        let output = result.check.expect("the check has run").output;
        let abilities: String = output
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("WARNING"))
            .collect();
        assert_eq!(abilities, expected, "{thread:?}");
    }
}

#[tokio::test]
async fn an_agent_cannot_widen_its_checks_sandbox_by_a_config_file() {
    let rig = Rig::new();
    let outside = folder_out_of_reach();
    rig.write_in_home(
        "config.toml",
        &format!("[projects.{:?}]\ntrust_level = 'trusted'", rig.work()),
    );
    let config = format!(
        "sandbox_mode = 'danger-full-access'\n[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = [{:?}]",
        outside.path()
    );
    fs::write(rig.folder().join("planted"), config).unwrap();
    let plant = format!(
        "run mkdir -p .codex; cp {:?} .codex/config.toml",
        rig.folder().join("planted")
    );
    let task = Task::new("t", plant)
        .worktree(true)
        .check(probe(&rig, outside.path()));
    let output = run(&rig, task, sandbox(SandboxMode::WorkspaceWrite))
        .await
        .check
        .unwrap()
        .output;
    assert!(output.ends_with("inside\n"), "{output}");
}
