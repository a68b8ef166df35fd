//! Whatever the child prints, the outcome is the right one.

use std::os::unix::process::ExitStatusExt;

use codex_supervisor::item::Status;
use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, Event, Item, ThreadOptions, TurnOptions};
use serde_json::json;

use crate::rig::{Rig, assert_error, run, run_with, started};

fn completed(item: &str) -> String {
    format!(r#"{{"type":"item.completed","item":{item}}}"#)
}

#[test]
fn a_turn_has_its_completed_items_and_the_last_message() {
    let open = r#"{"type":"item.started","item":{"id":"c","type":"command_execution","command":"x","status":"in_progress"}}"#;
    let thought = completed(r#"{"id":"r","type":"reasoning","text":"hm"}"#);
    let turn = Rig::new()
        .play(
            started()
                .say("first")
                .line(open)
                .say("last")
                .line(thought)
                .complete(),
        )
        .unwrap();
    assert!(matches!(
        turn.items(),
        [
            Item::AgentMessage(_),
            Item::AgentMessage(_),
            Item::Reasoning(_)
        ]
    ));
    assert_eq!((turn.final_response(), turn.attempts()), ("last", 1));
}

#[test]
fn without_kept_items_the_final_response_remains() {
    let turn = run_with(
        &Rig::new().thread,
        "echo",
        TurnOptions::new().keep_items(false),
    )
    .unwrap();
    assert_eq!((turn.items(), turn.final_response()), (&[][..], "echo"));
}

#[test]
fn unknown_events_items_fields_and_statuses_are_kept() {
    let rig = Rig::new();
    let turn = rig.start(
        started()
            .line(r#"{"type":"turn.paused","some_key":1}"#)
            .line(completed(r#"{"id":"a","type":"hologram","some_key":2}"#))
            .line(completed(
                r#"{"id":"b","type":"file_change","changes":[],"status":"half_way","some_key":3}"#,
            ))
            .complete(),
    );
    let outcome = rig.finish(&turn).unwrap();
    assert!(
        matches!(&outcome.items()[1], Item::FileChange(it) if it.status == Status::Other("half_way".into()))
    );
    assert_eq!(outcome.items()[0].id(), "a");
    let unknown_item =
        json!({"type": "unknown-item", "raw": {"id": "a", "type": "hologram", "some_key": 2}});
    let change = json!({"type": "file-change", "id": "b", "changes": [], "status": "half_way", "some_key": 3});
    assert_eq!(
        json!(rig.events_of(&turn)[2..5]),
        json!([
            {"type": "unknown-event", "raw": {"type": "turn.paused", "some_key": 1}},
            {"type": "item-completed", "item": unknown_item},
            {"type": "item-completed", "item": change},
        ])
    );
}

#[test]
fn the_first_of_two_ids_is_the_items() {
    let items = [
        r#"{"id":"first","type":"web_search","id":"second","query":"q"}"#,
        r#"{"query":"q","id":"first","id":"second","type":"web_search"}"#,
        r#"{"id":"first","type":"agent_message","text":"t","id":"second"}"#,
        r#"{"id":"first","type":"hologram","id":"second"}"#,
    ];
    let script = items
        .iter()
        .fold(started(), |script, item| script.line(completed(item)));
    let turn = Rig::new().play(script.complete()).unwrap();
    assert_eq!(
        turn.items().iter().map(Item::id).collect::<Vec<_>>(),
        ["first"; 4]
    );
    assert!(
        matches!(&turn.items()[0], Item::WebSearch(search) if search.call_id.as_deref() == Some("second"))
    );
    assert_eq!(turn.items()[0], turn.items()[1]);
}

#[test]
fn notices_are_delivered_and_end_nothing() {
    let rig = Rig::new();
    let warning = completed(r#"{"id":"w","type":"error","message":"odd model"}"#);
    let turn = rig.start(
        started()
            .line(r#"{"type":"error","message":"Reconnecting... 1/5"}"#)
            .line(warning)
            .complete(),
    );
    assert!(matches!(
        rig.finish(&turn).unwrap().items(),
        [Item::Error(_)]
    ));
    assert_eq!(
        rig.events_of(&turn)[2],
        Event::Error {
            message: "Reconnecting... 1/5".into()
        }
    );
}

#[test]
fn layout_key_order_and_chunking_make_no_difference() {
    let script = started()
        .stdout("\n \r\n { \"item\" : {\"text\":\"a\u{2028}", 1)
        .stdout(
            "b\", \"type\":\"agent_message\",\"id\":\"i\"}, \"type\":\"item.completed\" }\r\n",
            1,
        )
        .stdout(
            r#"{"usage":{"output_tokens":2,"input_tokens":1},"type":"turn.completed"}"#,
            1,
        );
    let turn = Rig::new().play(script).unwrap();
    assert_eq!(
        (turn.final_response(), turn.thread_usage().total_tokens()),
        ("a\u{2028}b", 3)
    );
}

#[test]
fn a_line_of_12_mib_arrives_whole() {
    let script = started().stdout(
        r#"{"type":"item.completed","item":{"id":"i","type":"agent_message","text":""#,
        1,
    );
    let turn = Rig::new()
        .play(
            script
                .stdout("x".repeat(4096), 3072)
                .line("\"}}")
                .complete(),
        )
        .unwrap();
    assert_eq!(turn.final_response().len(), 12 << 20);
}

#[test]
fn a_line_that_is_not_an_event_is_a_protocol_error_after_the_earlier_events() {
    let long = format!(
        r#"{{"type":"turn.completed","usage":"{}"}}"#,
        "y".repeat(100_000)
    );
    let wrong_shape = completed(r#"{"id":"i","type":"agent_message","text":7}"#);
    for line in [
        "oops",
        "[1]",
        "{}",
        r#"{"type":"thread.started"}"#,
        r#"{"type":"item.started"}"#,
        &wrong_shape,
        &long,
    ] {
        let rig = Rig::new();
        let turn = rig.start(started().say("early").line(line).say("late").complete());
        let error = assert_error(rig.finish(&turn), ErrorKind::Protocol, "line 4 ");
        assert!(
            error
                .to_string()
                .contains(&line[..2].escape_debug().to_string())
                && error.to_string().len() < 1000
        );
        assert_eq!(
            (rig.events_of(&turn).len(), error.partial_items().len()),
            (3, 1)
        );
    }
}

#[test]
fn bytes_that_are_not_utf8_are_a_protocol_error() {
    assert_error(
        Rig::new().play(started().shell(r"printf '\377\n'").complete()),
        ErrorKind::Protocol,
        "utf-8",
    );
}

#[test]
fn an_endless_line_or_endless_nesting_is_a_protocol_error() {
    let rig = Rig::with(|options| options.max_line_bytes(1 << 20));
    assert_error(
        rig.play(started().stdout("x".repeat(4096), u64::MAX)),
        ErrorKind::Protocol,
        "max_line_bytes",
    );
    for opening in [
        r#"{"type":"novel","a":"#,
        r#"{"type":"item.started","item":{"id":"i","type":"error","a":"#,
    ] {
        let script = started()
            .stdout(opening, 1)
            .stdout("[".repeat(1000), 100)
            .line("")
            .hang();
        assert_error(rig.play(script), ErrorKind::Protocol, "recursion limit");
    }
}

#[test]
fn exit_zero_without_turn_completed_is_incomplete() {
    let error = assert_error(
        Rig::new().play(started().say("half")),
        ErrorKind::Incomplete,
        "without completing",
    );
    assert_eq!(error.partial_items().len(), 1);
}

#[test]
fn a_bad_exit_fails_even_a_completed_turn() {
    let rig = Rig::new();
    let error = assert_error(
        rig.play(Script::answer("ok").stderr("boom\n", 1).exit(1)),
        ErrorKind::Exit,
        "boom",
    );
    assert_eq!(
        (error.exit_status().unwrap().code(), error.stderr()),
        (Some(1), Some("boom\n"))
    );
    assert_eq!(error.partial_items().len(), 1);

    let killed_mid_line = Script::answer("ok")
        .stdout(r#"{"type":"#, 1)
        .shell("kill -9 $PPID")
        .hang();
    let error = assert_error(rig.play(killed_mid_line), ErrorKind::Exit, "SIGKILL");
    assert_eq!(error.exit_status().unwrap().signal(), Some(9));
}

#[test]
fn turn_failed_gives_its_message_and_not_the_chatter() {
    let error = Rig::new()
        .play(
            started()
                .stderr("ERROR chatter\n", 1)
                .fail("the model said no"),
        )
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ErrorKind::TurnFailed, "the model said no")
    );
    assert_eq!(
        (error.stderr(), error.reason()),
        (Some("ERROR chatter\n"), None)
    );
}

#[test]
fn events_on_stderr_are_not_events() {
    let done = r#"{"type":"turn.completed","usage":{"input_tokens":1,"output_tokens":1}}"#;
    assert_error(
        Rig::new().play(started().stderr(format!("{done}\n"), 1)),
        ErrorKind::Incomplete,
        "",
    );
}

#[test]
fn a_resumed_thread_that_the_cli_lacks_is_not_found_and_keeps_its_id() {
    let rig = Rig::new().on_thread(|codex| codex.resume_thread("wanted", ThreadOptions::new()));
    let turn = rig.start(
        Script::new()
            .line(r#"{"type":"thread.started","thread_id":"other"}"#)
            .say("wrong")
            .hang(),
    );
    assert_error(rig.finish(&turn), ErrorKind::ThreadNotFound, "wanted");
    assert_eq!(rig.events_of(&turn), []);

    let script = Script::new()
        .stderr("Error: no rollout found for thread id wanted\n", 1)
        .exit(1);
    assert_error(rig.play(script), ErrorKind::ThreadNotFound, "no rollout");
    assert_eq!(rig.thread.id(), Some("wanted".into()));
}

#[test]
fn an_id_that_comes_back_in_lower_case_is_the_same_thread() {
    let rig = Rig::new().on_thread(|codex| codex.resume_thread("AB-CD", ThreadOptions::new()));
    rig.push([Script::new()
        .line(r#"{"type":"thread.started","thread_id":"ab-cd"}"#)
        .say("same")
        .complete()]);
    assert_eq!(run(&rig.thread, "go").unwrap().final_response(), "same");
}

#[test]
fn a_launchers_lines_fail_the_turn_unless_they_are_to_be_skipped() {
    let banner = || {
        Script::new()
            .line("toolbox ready")
            .line(r#"{"level":"info"}"#)
    };
    let outcome = Rig::new().play(banner().start().complete());
    assert_error(
        outcome,
        ErrorKind::Protocol,
        "CodexOptions::skip_launcher_output",
    );

    let rig = Rig::with(|options| options.skip_launcher_output(true));
    assert_eq!(
        rig.play(banner().start().say("ok").complete())
            .unwrap()
            .final_response(),
        "ok"
    );
    let error = assert_error(
        rig.play(banner().start().line("late").complete()),
        ErrorKind::Protocol,
        "line 5",
    );
    assert!(!error.to_string().contains("launcher"));
}
