//! Replays what the real CLI printed.

use std::fs;

use codex_supervisor::item::{ChangeKind, CollabTool, Phase, SearchKind, Status};
use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, Event, FailureReason, Item, Result, Turn};
use serde_json::{Value, json};

use crate::rig::{Rig, start};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transcripts");

fn index() -> serde_json::Map<String, Value> {
    let mut index: Value =
        serde_json::from_slice(&fs::read(format!("{FOLDER}/index.json")).unwrap()).unwrap();
    serde_json::from_value(index["transcripts"].take()).unwrap()
}

fn stdout(name: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{name}.jsonl")).unwrap()
}

fn replay(name: &str) -> (Result<Turn>, Vec<Event>) {
    let (rig, run) = (Rig::new(), &index()[name]);
    let script = Script::new()
        .stdout(stdout(name), 1)
        .stderr(run["stderr"].as_str().unwrap(), 1);
    let script = match run["exit_code"].as_u64() {
        Some(code) => script.exit(code as u8),
        None => script.shell("kill -9 $PPID").hang(),
    };
    let turn = start(&rig.thread, &script);
    (turn.wait_blocking(), rig.events_of(&turn))
}

fn items(name: &str) -> Vec<Item> {
    replay(name).0.unwrap().items().to_vec()
}

#[test]
fn every_transcript_has_its_outcome_and_reads_back() {
    let not_found = [
        "resume_after_early_kill",
        "resume_ephemeral",
        "resume_unknown_uuid",
    ];
    for (name, run) in index() {
        let expected = match name.as_str() {
            "fork_without_prompt" => Some(ErrorKind::Incomplete),
            name if name.starts_with("failed_") => Some(ErrorKind::TurnFailed),
            name if not_found.contains(&name) => Some(ErrorKind::ThreadNotFound),
            _ => (run["exit_code"] != 0).then_some(ErrorKind::Exit),
        };
        let (outcome, events) = replay(&name);
        assert_eq!(
            outcome.as_ref().err().map(|error| error.kind()),
            expected,
            "{name}"
        );
        // The stream lacks the tokens of a sub-agent, and one more event says so.
        let added = usize::from(name.starts_with("collab_"));
        let lines = stdout(&name).lines().count();
        assert_eq!(events.len(), lines + added, "{name}");
        assert!(
            !json!(events).to_string().contains(r#""type":"unknown-"#),
            "{name}"
        );
        assert_eq!(
            serde_json::from_value::<Vec<Event>>(json!(events)).unwrap(),
            events,
            "{name}"
        );
        if let Ok(turn) = outcome {
            assert_eq!(
                serde_json::from_value::<Turn>(json!(turn)).unwrap(),
                turn,
                "{name}"
            );
        }
    }
}

#[test]
fn every_recorded_failure_has_its_reason() {
    use FailureReason::*;
    let reasons = [
        ("failed_context_window", ContextWindow),
        ("failed_http_400", BadRequest),
        ("failed_http_401", Unauthorized),
        ("failed_http_429", RateLimited),
        ("failed_http_500", Unavailable),
        ("failed_idle_timeout", Unavailable),
        ("failed_overloaded", Unavailable),
        ("failed_quota", UsageLimit),
        ("failed_stream_cut", Unavailable),
        ("failed_stream_cut_after_message", Unavailable),
        ("failed_unreachable", Unavailable),
        ("failed_usage_limit", UsageLimit),
        ("resume_busy", ThreadLocked),
    ];
    assert_eq!(
        index()
            .keys()
            .filter(|name| name.starts_with("failed_"))
            .count(),
        reasons.len() - 1
    );
    for (name, reason) in reasons {
        assert_eq!(replay(name).0.unwrap_err().reason(), Some(reason), "{name}");
    }
}

#[test]
fn a_cli_that_cannot_start_is_quoted() {
    let message = |name| replay(name).0.unwrap_err().to_string();
    assert!(message("not_a_git_repo").ends_with("--skip-git-repo-check was not specified."));
    assert!(message("unknown_flag").contains("error: unexpected argument '--nope' found"));
}

#[test]
fn the_normalized_form_is_kebab_case_and_payloads_keep_their_keys() {
    let events = replay("command_failure").1;
    assert_eq!(json!(events[2])["item"]["status"], "in-progress");
    let item = json!({
        "type": "command-execution", "id": "item_0", "command": "/bin/bash -c 'echo out; echo err >&2; exit 3'",
        "aggregated-output": "out\nerr\n", "exit-code": 3, "status": "failed",
    });
    assert_eq!(
        json!(events[3]),
        json!({"type": "item-completed", "item": item})
    );
    let usage = json!({
        "input-tokens": 200, "cached-input-tokens": 40, "cache-write-input-tokens": 0,
        "output-tokens": 20, "reasoning-output-tokens": 8,
    });
    assert_eq!(
        json!(events[5]),
        json!({"type": "turn-completed", "usage": usage})
    );
    assert_eq!(
        json!(items("mcp_success")[0])["result"]["structured-content"],
        json!({"text": "hi"})
    );
}

#[test]
fn every_field_is_typed() {
    let [Item::Reasoning(thought), _, Item::AgentMessage(answer)] = &items("reasoning")[..] else {
        panic!()
    };
    assert_eq!(
        (thought.text.as_str(), &answer.phase),
        ("**Plan**\nAnswer briefly.", &Some(Phase::FinalAnswer))
    );

    assert!(
        matches!(&items("command_declined")[0], Item::CommandExecution(it) if it.status == Status::Declined)
    );

    let Item::FileChange(patch) = &items("file_change_multi")[0] else {
        panic!()
    };
    let kinds: Vec<_> = patch
        .changes
        .iter()
        .map(|change| change.kind.clone())
        .collect();
    assert_eq!(
        kinds,
        [
            ChangeKind::Update,
            ChangeKind::Delete,
            ChangeKind::Add,
            ChangeKind::Update
        ]
    );
    assert_eq!(patch.changes[0].path.to_str(), Some("/workspace/a.txt"));

    let [Item::McpToolCall(refused), Item::McpToolCall(crashed), _] = &items("mcp_errors")[..]
    else {
        panic!()
    };
    assert_eq!(
        (&*refused.server, &*refused.tool, &refused.arguments),
        ("demo", "refuse", &json!({"text": "hi"}))
    );
    assert_eq!(
        refused.result.as_ref().unwrap().content[0]["text"],
        "refused"
    );
    assert!(
        crashed
            .error
            .as_ref()
            .unwrap()
            .message
            .ends_with("demo failure")
    );

    for (name, call_id) in [("web_search", "ws_31"), ("v0_169_web_search", "ws_127")] {
        let Item::WebSearch(search) = &items(name)[0] else {
            panic!()
        };
        assert_eq!(
            (&*search.id, search.call_id.as_deref(), &*search.query),
            ("item_0", Some(call_id), "rust actors")
        );
        assert_eq!(search.action.as_ref().unwrap().kind, SearchKind::Search);
    }

    let Item::TodoList(plan) = &items("todo_list")[1] else {
        panic!()
    };
    assert_eq!(
        (
            &*plan.items[0].text,
            plan.items[0].completed,
            plan.items[1].completed
        ),
        ("Read", true, false)
    );

    let Item::CollabToolCall(call) = &items("collab_v1")[0] else {
        panic!()
    };
    assert_eq!(
        (&call.tool, call.prompt.as_deref()),
        (&CollabTool::SpawnAgent, Some("echo child"))
    );
    assert_eq!(
        call.agents_states[call.receiver_thread_ids[0].as_str()].status,
        "pending_init"
    );
    assert!(call.sender_thread_id.is_some() && call.extra.is_empty());
}

#[test]
fn just_the_recorded_refusals_and_silences_have_warnings() {
    for name in index().keys() {
        let Ok(turn) = replay(name).0 else { continue };
        let expected = match name.as_str() {
            "command_approval_rejected" | "command_declined" | "command_escalation_never" => {
                json!([{"type": "command-refused"}])
            }
            "mcp_needs_approval" => {
                json!([{"type": "mcp-call-refused", "server": "demo", "tool": "write"}])
            }
            "no_message" => json!([{"type": "no-answer"}]),
            _ => json!([]),
        };
        assert_eq!(json!(turn.warnings()), expected, "{name}");
    }
}
