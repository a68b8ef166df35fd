//! The app-server transports where the real CLI cannot be made to misbehave, or would be slow.

use std::sync::mpsc;
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{
    Decision, ErrorKind, Event, FailureReason, Item, RetryPolicy, ThreadOptions, Tool, Transport,
    TurnOptions, WhenSlow,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::{cli, with_tasks};
use crate::rig::{Rig, assert_error, flood, hanging, run, run_with, start, start_with, started};
use crate::support::{PATIENCE, processes, wait_until};

const BOTH: [Transport; 2] = [Transport::AppServer, Transport::SharedAppServer];

fn rig_on(transport: Transport) -> Rig {
    Rig::with(|options| options.transport(transport))
}

fn retry() -> TurnOptions {
    TurnOptions::new().retry(RetryPolicy::new(2).initial_backoff(Duration::ZERO))
}

#[test]
fn what_a_transport_cannot_do_is_refused_before_anything_starts() {
    let options = ThreadOptions::new;
    let tool = Tool::new("t", "", json!({}), |_| async { Ok(String::new()) });
    let approves = options().on_approval(|_| async { Decision::Accept });
    let keeps = options().keep_background_processes(true);
    for (transport, options, remedy) in [
        (Transport::Exec, options().tool(tool), "AppServer"),
        (Transport::Exec, approves, "AppServer"),
        (Transport::AppServer, options().profile("work"), "Exec"),
        (Transport::AppServer, options().extra_args(["-x"]), "Exec"),
        (Transport::SharedAppServer, options().oss(true), "Exec"),
        (Transport::SharedAppServer, keeps, "AppServer"),
    ] {
        let rig = rig_on(transport);
        let outcome = run(&rig.codex.start_thread(options), "go");
        assert_error(outcome, ErrorKind::InvalidInput, remedy);
        assert!(rig.calls().is_empty());
    }
}

#[tokio::test]
async fn exec_refuses_a_token_limit_and_a_correction() {
    let rig = Rig::new();
    let outcome = run_with(&rig.thread, "go", TurnOptions::new().token_limit(1));
    assert_error(outcome, ErrorKind::InvalidInput, "AppServer");
    let turn = start(&rig.thread, &hanging());
    assert_error(turn.steer("no").await, ErrorKind::InvalidInput, "AppServer");
}

#[test]
fn a_tool_that_no_model_could_call_is_refused() {
    let tool = |name, schema| Tool::new(name, "", schema, |_| async { Ok(String::new()) });
    let rig = rig_on(Transport::AppServer);
    for (second, kind, told) in [
        (
            tool("two words", json!({})),
            ErrorKind::InvalidInput,
            "ASCII",
        ),
        (tool("wait", json!({})), ErrorKind::InvalidInput, "its own"),
        (
            tool("mcp__x", json!({})),
            ErrorKind::InvalidInput,
            "its own",
        ),
        (
            tool("first", json!({})),
            ErrorKind::InvalidInput,
            "two tools",
        ),
        (
            tool("list", json!({"type": "array"})),
            ErrorKind::InvalidSchema,
            "object",
        ),
    ] {
        let options = ThreadOptions::new()
            .tool(tool("first", json!({})))
            .tool(second);
        assert_error(run(&rig.codex.start_thread(options), "go"), kind, told);
    }
}

#[test]
fn a_server_of_the_turns_own_ends_with_it_however_it_ends() {
    let daemon = || started().shell("(env -i setsid sleep 340 &); setsid sleep 341 &");
    for script in [
        daemon().say("done").complete(),
        daemon().fail("no"),
        daemon().exit(3),
        daemon().line("not JSON").hang(),
    ] {
        let rig = rig_on(Transport::AppServer);
        let _ = rig.play(script);
        let mut command_lines = processes::all().map(processes::command_line);
        assert!(!command_lines.any(|command| command == "sleep 340"));
    }
}

#[test]
fn a_server_that_exits_in_a_turn_is_lost_and_the_turn_is_retried() {
    for transport in BOTH {
        let rig = rig_on(transport);
        rig.push([
            started().say("half").use_tokens().exit(1),
            Script::answer("whole"),
        ]);
        let turn = run_with(&rig.thread, "go", retry()).unwrap();
        assert_eq!((turn.final_response(), turn.attempts()), ("whole", 2));
        assert_eq!(turn.usage().unwrap().input_tokens, 200);
        assert_eq!(
            rig.prompts(),
            ["go", RetryPolicy::DEFAULT_CONTINUATION_PROMPT]
        );
    }
}

#[test]
fn a_shared_server_that_hangs_is_killed_and_its_other_turns_are_retried() {
    let rig = Rig::with(|options| {
        options
            .transport(Transport::SharedAppServer)
            .cancel_grace(Duration::ZERO)
    });
    rig.push([hanging(), hanging(), Script::answer("on a new server")]);
    let neighbour = rig.another_thread();
    let patient = start_with(&neighbour, "go", retry());
    rig.hear(&patient);
    let impatient = start_with(&rig.thread, "go", TurnOptions::new());
    rig.hear(&impatient);
    let server = patient.process_id().unwrap();

    processes::signal(server, Signal::STOP);
    impatient.cancel();
    assert_eq!(
        impatient.wait_blocking().unwrap_err().kind(),
        ErrorKind::Cancelled
    );
    assert_eq!(
        patient.wait_blocking().unwrap().final_response(),
        "on a new server"
    );
    assert!(!processes::is_alive(server));
}

/// A line of a script that the fake sends as a notification about the turn.
fn notification(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

fn completed_item(item: Value) -> Value {
    notification("item/completed", json!({"item": item}))
}

#[test]
fn a_notification_that_cannot_be_read_fails_its_own_turn_and_no_other() {
    let renamed_text = json!({"type": "agentMessage", "id": "a", "body": "Done."});
    // The router reads this field too, to find sub-agents.
    let retyped_tool = json!({"type": "dynamicToolCall", "id": "a", "tool": 7});
    let renamed_count = json!({"tokenUsage": {"total": {"promptTokens": 1}}});
    let renamed_status = json!({"turn": {"state": "completed"}});
    let cases = [
        (
            completed_item(renamed_text),
            r#"("item/completed"): missing field `text`"#,
        ),
        (
            completed_item(retyped_tool),
            r#"("item/completed"): invalid type: integer `7`"#,
        ),
        (
            notification("thread/tokenUsage/updated", renamed_count),
            r#"("thread/tokenUsage/updated"): missing field `inputTokens`"#,
        ),
        (
            notification("turn/completed", renamed_status),
            r#"("turn/completed"): missing field `status`"#,
        ),
    ];
    for transport in BOTH {
        let rig = rig_on(transport);
        let neighbour = rig.another_thread();
        let script = started().say("ready").wait_for(rig.path("gate"));
        let waiting = start(&neighbour, &script.say("fine").complete());
        rig.hear(&waiting);

        for (line, told) in &cases {
            let outcome = run(&rig.thread, started().line(line).hang().to_prompt());
            assert_error(outcome, ErrorKind::Protocol, told);
        }
        assert_eq!(run(&rig.thread, "again").unwrap().final_response(), "again");
        rig.open("gate");
        assert_eq!(waiting.wait_blocking().unwrap().final_response(), "fine");
    }
}

#[test]
fn a_request_that_cannot_be_read_fails_the_turn_and_reaches_no_handler() {
    // The fake passes a line on as it is if the line has no params.
    let request = json!({"id": 0, "method": "item/commandExecution/requestApproval"});
    let rig = rig_on(Transport::AppServer);
    let (asked, questions) = mpsc::channel();
    let options = ThreadOptions::new().on_approval(move |request| {
        asked.send(request).unwrap();
        async { Decision::Accept }
    });
    let script = started().line(request).hang();
    let outcome = run(&rig.codex.start_thread(options), script.to_prompt());
    assert_error(outcome, ErrorKind::Protocol, "requestApproval");
    assert!(questions.try_recv().is_err());
}

#[test]
fn unknown_methods_item_types_and_requests_are_passed_on_as_they_came() {
    let answer = json!({"type": "agentMessage", "id": "a", "text": "Done.", "novel": [1]});
    let script = started()
        .line(notification("thread/novel", json!({"item": 1})))
        .line(json!({"id": "nobody", "method": "novel/request"}))
        .line(completed_item(json!({"type": "novel", "tool": {}})))
        .line(completed_item(answer))
        .complete();
    for transport in BOTH {
        let rig = rig_on(transport);
        let handle = start(&rig.thread, &script);
        let turn = handle.wait_blocking().unwrap();
        assert_eq!(turn.final_response(), "Done.");
        assert!(matches!(turn.items(), [Item::Unknown(it), _] if it.raw["type"] == "novel"));
        let methods = rig
            .events_of(&handle)
            .into_iter()
            .filter_map(|event| match event {
                Event::Unknown { raw } => Some(raw["method"].clone()),
                _ => None,
            });
        assert_eq!(Vec::from_iter(methods), ["thread/novel", "novel/request"]);
    }
}

#[test]
fn a_killed_server_says_that_it_was_lost() {
    for transport in BOTH {
        let rig = rig_on(transport);
        let turn = start(&rig.thread, &hanging());
        rig.hear(&turn);
        processes::signal(turn.process_id().unwrap(), Signal::KILL);
        let error = turn.wait_blocking().unwrap_err();
        assert_eq!(error.reason(), Some(FailureReason::ServerLost), "{error:?}");
    }
}

#[tokio::test]
async fn a_flood_to_a_stuck_subscriber_fails_its_own_turn_and_no_other() {
    let rig = rig_on(Transport::SharedAppServer);
    let mut stuck = rig.thread.events(WhenSlow::Wait);
    let command = started().shell("sleep 350 &").wait_for(rig.path("flood"));
    let flooding = start(&rig.thread, &flood(command, 1_000_000).complete());
    let has_command = || {
        let mut commands = rig.processes().into_iter().map(processes::command_line);
        commands.any(|command| command == "sleep 350")
    };
    wait_until("the command runs", has_command);
    let neighbour = rig.another_thread();
    let gate = rig.path("gate");
    let waiting = start(
        &neighbour,
        &started().wait_for(&gate).say("fine").complete(),
    );
    rig.open("flood");
    wait_until("the flood is stopped", || !has_command());

    rig.open("gate");
    assert_eq!(waiting.await.unwrap().final_response(), "fine");
    while stuck.recv().await.unwrap().outcome().is_none() {}
    assert_error(flooding.await, ErrorKind::Overloaded, "WhenSlow::Skip");
}

#[tokio::test]
async fn a_flood_on_a_server_of_the_turns_own_loses_nothing() {
    let messages = 40_000;
    let rig = rig_on(Transport::AppServer);
    let mut deliveries = rig.thread.events(WhenSlow::Wait);
    let turn = start(&rig.thread, &flood(started(), messages).complete());
    let mut received = 0;
    loop {
        let delivery = deliveries.recv().await.unwrap();
        assert_eq!(delivery.missed(), 0);
        received += delivery
            .events()
            .iter()
            .filter_map(|event| event.item())
            .count();
        if delivery.outcome().is_some() {
            break;
        }
    }
    turn.await.unwrap();
    assert_eq!(received as u64, messages);
}

#[test]
fn the_stall_clock_stands_still_while_a_handler_runs() {
    let stall_timeout = Duration::from_millis(1500);
    let rig = rig_on(Transport::SharedAppServer);
    let (asked, questions) = mpsc::channel();
    let options = ThreadOptions::new().on_approval(move |_| {
        let (answer, decision) = tokio::sync::oneshot::channel();
        asked.send(answer).unwrap();
        async { decision.await.unwrap() }
    });
    let options_with_clock = TurnOptions::new().stall_timeout(stall_timeout);
    let thread = rig.codex.start_thread(options);
    let script = started().ask_approval("make").say("done").complete();
    let asking = start_with(&thread, script.to_prompt(), options_with_clock.clone());
    let answer = questions.recv_timeout(PATIENCE).unwrap();

    // A turn that began later has stalled by now.
    let silent = run_with(&rig.thread, hanging().to_prompt(), options_with_clock);
    assert_eq!(silent.unwrap_err().kind(), ErrorKind::Stalled);
    answer.send(Decision::Accept).unwrap();
    assert_eq!(asking.wait_blocking().unwrap().final_response(), "done");
}

#[test]
fn a_tool_that_blocks_holds_up_no_other_turn() {
    let rig = rig_on(Transport::SharedAppServer);
    let gate = rig.path("gate");
    let tool = Tool::new("slow", "", json!({}), move |arguments| {
        wait_until("the gate opens", || gate.exists());
        async move { Ok(arguments.to_string()) }
    });
    let thread = rig.codex.start_thread(ThreadOptions::new().tool(tool));
    let turn = start(
        &thread,
        &started()
            .say("first")
            .call_tool("slow", json!({"n": 1}))
            .complete(),
    );
    rig.hear(&turn);

    for _ in 0..8 {
        run(&rig.another_thread(), "go").unwrap();
    }
    rig.open("gate");
    let turn = turn.wait_blocking().unwrap();
    let Item::ToolCall(call) = &turn.items()[1] else {
        panic!("{turn:?}")
    };
    assert_eq!(call.output.as_deref(), Some(r#"{"n":1}"#));
}

#[tokio::test]
async fn corrections_arrive_in_order() {
    for transport in BOTH {
        let rig = rig_on(transport);
        let script = started()
            .wait_for_correction()
            .wait_for_correction()
            .say("done")
            .complete();
        let turn = start(&rig.thread, &script);
        let (first, second) = tokio::join!(turn.steer("one"), turn.steer("two"));
        first.and(second).unwrap();
        turn.await.unwrap();
        assert_eq!(rig.calls()[0].corrections, ["one", "two"]);
    }
}

#[test]
fn a_task_ends_over_its_budget_or_its_timeout_and_the_others_complete() {
    let spends = started().use_tokens().use_tokens().hang();
    let streams = started().stream(["pie", "ces"]).complete();
    let rig = with_tasks([
        json!({"name": "a", "prompt": spends.to_prompt()}),
        json!({"name": "b", "prompt": hanging().to_prompt(), "timeout": "200ms"}),
        json!({"name": "c", "prompt": streams.to_prompt()}),
    ]);
    let run = "run tasks.jsonl --state state --skip-git-repo-check --task-budget 200";
    cli(&rig, run).exits(2, "--transport");

    let ran = cli(&rig, &format!("{run} --transport shared --retries 0"));
    assert_eq!(
        ran.column("status"),
        ["over-budget", "failed", "completed"],
        "{}",
        ran.stderr
    );
    assert_eq!(ran.column("usage")[0]["input-tokens"], 200);

    let log = cli(&rig, "log c --state state").stdout;
    assert!(
        log.contains("pieces") && !log.contains("item-delta"),
        "{log}"
    );
}
