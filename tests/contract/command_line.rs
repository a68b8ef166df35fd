//! The `codex-supervisor` binary on the real CLI.

use std::fs;
use std::process::{Command, Stdio};

use codex_supervisor::RetryPolicy;
use codex_supervisor::journal::Reader;
use serde_json::{Value, json};

use crate::rig::{Rig, native_cli, transport_name};
use crate::support::{processes, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_codex-supervisor");

fn json_lines(stdout: &[u8]) -> Vec<Value> {
    str::from_utf8(stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn run(rig: &Rig) -> Command {
    let mut command = Command::new(BINARY);
    command
        .current_dir(rig.work())
        .env(processes::TAG, rig.folder());
    command
        .env("CODEX_HOME", rig.folder().join("home"))
        .env("CODEX_API_KEY", "dummy")
        .env("NO_PROXY", "127.0.0.1");
    command.args(
        "run tasks.jsonl --state state -j 1 --skip-git-repo-check --sandbox danger-full-access"
            .split(' '),
    );
    command.args([
        "-c",
        "analytics.enabled=false",
        "-c",
        "features.plugins=false",
        "--base-url",
        rig.model.url(),
    ]);
    command.arg("--codex").arg(native_cli());
    command.arg("--transport").arg(transport_name());
    command
}

#[test]
fn a_killed_run_continues_its_threads() {
    let rig = Rig::new();
    let tasks = [
        json!({"name": "a", "prompt": "run echo x >>ran"}),
        json!({"name": "b", "prompts": ["say one", "run sleep 300"]}),
    ];
    fs::write(
        rig.work().join("tasks.jsonl"),
        format!("{}\n{}", tasks[0], tasks[1]),
    )
    .unwrap();

    let mut first = run(&rig)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let has_a_command = |reader: Reader| {
        reader
            .events("b", "2")
            .any(|event| event.unwrap().item().is_some())
    };
    wait_until("the command is stored", || {
        Reader::open(rig.work().join("state")).is_ok_and(has_a_command)
    });
    first.kill().unwrap();
    let printed = json_lines(&first.wait_with_output().unwrap().stdout);
    wait_until("no process is left", || {
        processes::tagged(rig.folder()).is_empty()
    });

    let second = run(&rig).output().unwrap();
    let lines = json_lines(&second.stdout);
    assert_eq!(
        (second.status.code(), &lines[..1], &lines[1]["continued"]),
        (Some(0), &printed[..], &json!(true))
    );
    assert_eq!(
        rig.last_request().prompts(),
        [
            "say one",
            "run sleep 300",
            RetryPolicy::DEFAULT_CONTINUATION_PROMPT
        ]
    );
    assert_eq!(fs::read_to_string(rig.work().join("ran")).unwrap(), "x\n");
    // The CLI never reports the response that asked for the command.
    assert_eq!(lines[1]["has-unknown-cost"], true);
}

#[test]
fn the_demo_runs_from_any_folder() {
    let output = Command::new(BINARY)
        .current_dir("/")
        .args(["demo", "--codex"])
        .arg(native_cli())
        .output()
        .unwrap();
    let lines = json_lines(&output.stdout);
    let task = |name| lines.iter().find(|line| line["name"] == name).unwrap();
    assert_eq!(
        (output.status.code(), lines.len()),
        (Some(0), 5),
        "{output:?}"
    );
    assert_eq!(
        (
            &task("survey")["final-response"],
            &task("rate-limited")["attempts"]
        ),
        (&json!("4 notes.txt"), &json!(2))
    );
    assert_eq!(task("verdict")["output"], json!({"safe": true}));
}

#[test]
fn a_sent_prompt_joins_the_conversation_and_a_redo_begins_another() {
    let rig = Rig::new();
    let first = "run touch begun; until [ -e go ]; do sleep 0.05; done";
    fs::write(
        rig.work().join("tasks.jsonl"),
        json!({"name": "t", "prompt": first}).to_string(),
    )
    .unwrap();
    let order = |args: &[&str]| {
        let mut command = Command::new(BINARY);
        command
            .current_dir(rig.work())
            .args(args)
            .args(["--state", "state"]);
        assert!(command.output().unwrap().status.success());
    };

    let live = run(&rig)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the command runs", || rig.work().join("begun").exists());
    order(&["send", "t", "say more"]);
    fs::write(rig.work().join("go"), "").unwrap();
    let sent = json_lines(&live.wait_with_output().unwrap().stdout).remove(0);
    assert_eq!(sent["final-response"], "more");
    assert_eq!(rig.last_request().prompts(), [first, "say more"]);

    order(&["redo", "t"]);
    let redone = json_lines(&run(&rig).output().unwrap().stdout).remove(0);
    assert_eq!(rig.last_request().prompts(), [first]);
    assert_ne!(redone["thread-id"], sent["thread-id"]);
    assert_eq!(redone["usage"], json!(rig.model.billed()));
}
