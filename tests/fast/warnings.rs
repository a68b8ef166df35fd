//! A turn that the CLI calls completed says so if its work was not done.

use codex_supervisor::journal::Reader;
use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, FailureReason, Usage, Warning};
use serde_json::{Value, json};

use crate::cli::{self, cli, with_tasks};
use crate::rig::{Rig, assert_error, started};
use crate::support::wait_until;

const PATCH_REJECTED: &str = "ERROR codex_core::tools::router: error=patch rejected: read-only\n";
const NO_NAMESPACES: &str = "bwrap: No permissions to create a new namespace\n";

fn completed(item: Value) -> Value {
    json!({"type": "item.completed", "item": item})
}

fn command(text: &str, exit_code: i32, output: &str) -> Value {
    completed(json!({
        "id": "c", "type": "command_execution", "command": text,
        "exit_code": exit_code, "aggregated_output": output, "status": "failed",
    }))
}

/// What the CLI prints when a hook has blocked the prompt.
fn blocked() -> Script {
    started()
        .line(json!({"type": "turn.completed", "usage": {"input_tokens": 0, "output_tokens": 0}}))
}

#[test]
fn a_blank_message_is_no_answer_and_replaces_none() {
    let rig = Rig::new();
    let turn = rig
        .play(started().say("42").say("").say(" \n").complete())
        .unwrap();
    assert_eq!((turn.final_response(), turn.warnings()), ("42", &[][..]));
    for script in [started(), started().say("\n")] {
        let turn = rig.play(script.complete()).unwrap();
        assert_eq!(
            (turn.final_response(), turn.warnings()),
            ("", &[Warning::NoAnswer][..])
        );
    }
}

#[test]
fn commentary_alone_is_no_answer() {
    let item =
        json!({"id": "m", "type": "agent_message", "text": "I will look.", "phase": "commentary"});
    let turn = Rig::new()
        .play(started().line(completed(item)).say("").complete())
        .unwrap();
    assert_eq!(turn.warnings(), [Warning::NoAnswer]);
}

#[test]
fn a_refusal_is_not_forgotten_when_the_run_is_killed() {
    let refused = || started().say("editing").stderr(PATCH_REJECTED, 1);
    for (script, events) in [(refused(), 3), (refused().complete(), 4)] {
        let rig = with_tasks([json!({"name": "t", "prompt": "edit"})]);
        rig.push([script.hang()]);
        let args = "run tasks.jsonl --state state --sandbox read-only";
        let mut run = cli::command(&rig, args).spawn().unwrap();
        wait_until("the events are stored", || {
            Reader::open(rig.path("state"))
                .is_ok_and(|reader| reader.events("t", "1").count() == events)
        });
        let db = rusqlite::Connection::open(rig.path("state/journal.sqlite")).unwrap();
        wait_until("the warning is stored", || {
            db.query_row("SELECT warnings NOT NULL FROM turns", [], |row| row.get(0))
                .unwrap()
        });
        run.kill().unwrap();
        run.wait().unwrap();
        cli(&rig, args).exits(0, "warning: t: a patch was refused");
    }
}

#[test]
fn a_refusal_is_found_in_an_item_or_anywhere_in_the_logs_and_given_once() {
    let rig = Rig::new();
    let read_only = command(
        "touch x",
        1,
        "touch: cannot touch 'x': Read-only file system\n",
    );
    let table = [
        (
            started().line(&read_only).line(&read_only),
            vec![Warning::CommandRefused],
        ),
        (started().line(command("false", 1, "")), vec![]),
        (
            started().line(command("cat log", 0, "Read-only file system")),
            vec![],
        ),
        (
            started()
                .stderr(PATCH_REJECTED, 2)
                .stderr("x".repeat(1000), 100),
            vec![Warning::PatchRefused],
        ),
    ];
    for (script, expected) in table {
        assert_eq!(
            rig.play(script.say("done").complete()).unwrap().warnings(),
            expected
        );
    }
}

#[test]
fn a_turn_in_which_the_model_was_never_asked_fails_and_costs_nothing() {
    let rig = Rig::new();
    rig.play(Script::answer("first")).unwrap();
    let before = rig.thread.spend();
    let error = assert_error(
        rig.start(blocked()).wait_blocking(),
        ErrorKind::TurnFailed,
        "hook",
    );
    assert_eq!(
        (error.reason(), rig.thread.spend()),
        (Some(FailureReason::PromptBlocked), before)
    );
    assert_eq!(
        rig.play(Script::answer("next")).unwrap().usage(),
        Some(Usage::new(100, 10))
    );
}

#[test]
fn a_turn_fails_if_its_sandbox_cannot_start_and_nothing_has_worked() {
    let rig = Rig::new();
    let broken = || started().line(command("ls", 1, NO_NAMESPACES));
    let error = assert_error(
        rig.play(broken().say("no").complete()),
        ErrorKind::TurnFailed,
        "new namespace",
    );
    assert_eq!(error.reason(), Some(FailureReason::SandboxUnavailable));

    rig.play(broken().line(command("ls", 0, "")).complete())
        .unwrap();
    rig.play(
        started()
            .line(command("bwrap true", 1, NO_NAMESPACES))
            .complete(),
    )
    .unwrap();
}

#[test]
fn a_task_has_the_warnings_of_all_its_turns_on_stderr_and_in_every_later_report() {
    let rig = with_tasks([json!({"name": "t", "prompts": ["edit", "report"]})]);
    rig.push([started().stderr(PATCH_REJECTED, 1).say("done").complete()]);
    let run = "run tasks.jsonl --state state --sandbox read-only";
    let told = "warning: t: a patch was refused: --sandbox workspace-write";
    let first = cli(&rig, run).exits(0, told);
    assert_eq!(
        first.column("warnings"),
        [json!([
            "a patch was refused: --sandbox workspace-write allows edits in the working directory, and --add-dir in other folders"
        ])]
    );
    assert_eq!(cli(&rig, run).exits(0, told).lines(), first.lines());
    assert_eq!(
        cli(&rig, "status --state state --json").lines(),
        first.lines()
    );
}
