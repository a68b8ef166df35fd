//! What only an app-server can do while a turn runs, and what it must not do to the user's files.

use std::fs;
use std::path::Path;
use std::process::Command;

use codex_supervisor::item::DeltaKind;
use codex_supervisor::testing::Reply;
use codex_supervisor::{Codex, ErrorKind, Event, SandboxMode, TurnOptions, WhenSlow};

use crate::rig::{Rig, events_of_next_turn, start};
use crate::support::wait_until;

/// What the scripted model bills for each response.
const TOKENS_PER_RESPONSE: u64 = 110;

#[tokio::test]
async fn text_and_usage_arrive_while_the_turn_runs() {
    let rig = Rig::with(|request| match request.tool_outputs().len() {
        0 => {
            Reply::shell("for i in $(seq 200); do echo tick; [ -e seen ] && break; sleep 0.1; done")
        }
        _ => Reply::stream(["Al", "l dé", "ne."]),
    });
    let thread = rig.thread();
    let mut deliveries = thread.events(WhenSlow::Wait);
    let turn = start(&thread, "go");

    let mut pieces = Vec::new();
    let mut totals = Vec::new();
    while let Some(delivery) = deliveries.recv().await {
        for event in delivery.events() {
            match event {
                Event::ItemDelta {
                    kind: DeltaKind::CommandOutput,
                    text,
                    ..
                } => {
                    assert!(text.contains("tick"), "{text:?}");
                    fs::write(rig.work().join("seen"), "").unwrap();
                }
                Event::ItemDelta { item_id, text, .. } => {
                    pieces.push((item_id.clone(), text.clone()))
                }
                Event::UsageUpdated { usage, .. } => totals.push(usage.total_tokens()),
                _ => {}
            }
        }
        if delivery.outcome().is_some() {
            break;
        }
    }

    let turn = turn.await.unwrap();
    assert!(rig.work().join("seen").exists());
    let answer_id = turn.items().last().unwrap().id();
    assert!(pieces.iter().all(|(id, _)| id == answer_id), "{pieces:?}");
    let streamed: String = pieces.into_iter().map(|(_, text)| text).collect();
    assert_eq!([&*streamed, turn.final_response()], ["All déne."; 2]);
    assert_eq!(totals, [TOKENS_PER_RESPONSE, 2 * TOKENS_PER_RESPONSE]);
}

#[tokio::test]
async fn usage_so_far_leaves_out_earlier_turns() {
    let rig = Rig::new();
    let first = rig.thread().run("say one").await.unwrap();
    let thread = rig
        .codex()
        .resume_thread(first.thread_id().unwrap(), rig.thread_options());
    let mut deliveries = thread.events(WhenSlow::Wait);
    let second = thread.run("say two").await.unwrap();

    let mut reported = Vec::new();
    for event in events_of_next_turn(&mut deliveries).await {
        if let Event::UsageUpdated { usage, .. } = event {
            reported.push(usage);
        }
    }
    assert_eq!(reported, [first.usage().unwrap()]);
    assert_eq!(second.usage(), first.usage());
    assert_eq!(second.thread_usage(), rig.model.billed());
}

#[tokio::test]
async fn a_correction_reaches_the_model_in_the_same_turn() {
    let rig = Rig::new();
    let thread = rig.thread();
    let turn = start(&thread, "toil");
    wait_until("the model is asked", || !rig.model.requests().is_empty());

    turn.steer("say corrected").await.unwrap();
    let outcome = turn.wait_blocking().unwrap();
    assert_eq!(
        (outcome.final_response(), outcome.attempts()),
        ("corrected", 1)
    );
    assert_eq!(rig.last_request().prompts(), ["toil", "say corrected"]);

    let error = turn.steer("say too late").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TurnEnded);
}

#[tokio::test]
async fn a_correction_that_comes_before_the_turn_has_begun_follows_the_prompt() {
    let rig = Rig::new();
    let thread = rig.thread();
    let turn = start(&thread, "toil");
    turn.steer("say corrected").await.unwrap();
    assert_eq!(turn.await.unwrap().final_response(), "corrected");
    assert_eq!(rig.last_request().prompts(), ["toil", "say corrected"]);
}

#[tokio::test]
async fn a_correction_that_a_cancel_overtakes_is_an_error() {
    let rig = Rig::new();
    let thread = rig.thread();
    let turn = start(&thread, "run touch began; sleep 300");
    wait_until("the command runs", || rig.work().join("began").exists());

    let (steered, ()) = tokio::join!(turn.steer("say lost"), async { turn.cancel() });
    assert_eq!(steered.unwrap_err().kind(), ErrorKind::TurnEnded);
    assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::Cancelled);
}

#[tokio::test]
async fn a_token_limit_stops_the_turn_within_one_response() {
    let rig = Rig::new();
    let thread = rig.thread();
    let options = TurnOptions::new().token_limit(200);
    let error = thread.run_with("toil", options).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BudgetExceeded, "{error:?}");

    let billed = rig.model.billed().total_tokens();
    let counted = thread.spend().usage.total_tokens();
    assert!((200..=billed).contains(&counted), "{counted} of {billed}");
    assert!(billed <= 3 * TOKENS_PER_RESPONSE, "{billed}");
}

#[tokio::test]
async fn an_answer_that_crosses_the_limit_stands() {
    let rig = Rig::new();
    let options = TurnOptions::new().token_limit(1);
    let turn = rig.thread().run_with("say paid", options).await.unwrap();
    assert_eq!(turn.final_response(), "paid");
}

#[tokio::test]
async fn a_spent_budget_stops_every_running_turn() {
    let rig = Rig::new();
    let codex = Codex::new(rig.codex_options().token_budget(200)).unwrap();
    let threads = [(); 2].map(|()| codex.start_thread(rig.thread_options()));
    let stalled = start(&threads[0], "stall now");
    wait_until("the model is asked", || !rig.model.requests().is_empty());
    let spending = start(&threads[1], "toil");

    for turn in [stalled, spending] {
        assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::BudgetExceeded);
    }
    assert!(rig.model.billed().total_tokens() <= 3 * TOKENS_PER_RESPONSE);
}

#[tokio::test]
async fn failed_and_cancelled_turns_are_counted() {
    let rig = Rig::with(|request| match request.tool_outputs().len() {
        0 => Reply::shell("true"),
        _ if request.prompt() == "fail" => Reply::http_error(400, "invalid_request_error"),
        _ => Reply::stall(),
    });
    let thread = rig.thread();
    let error = thread.run("fail").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TurnFailed);
    assert_eq!(thread.spend().usage, rig.model.billed());

    let turn = start(&thread, "wait");
    wait_until("the model stalls", || rig.model.requests().len() == 4);
    turn.cancel();
    turn.await.unwrap_err();
    assert_eq!(rig.model.billed().total_tokens(), 2 * TOKENS_PER_RESPONSE);
    assert_eq!(
        (thread.spend().usage, thread.spend().unmetered),
        (rig.model.billed(), 1)
    );
}

#[tokio::test]
async fn a_turn_that_is_cancelled_during_a_command_has_a_known_cost() {
    let rig = Rig::new();
    let thread = rig.thread();
    let mut deliveries = thread.events(WhenSlow::Wait);
    let turn = start(&thread, "run sleep 300");
    let is_start = |event: &Event| matches!(event, Event::ItemStarted { .. });
    while !deliveries
        .recv()
        .await
        .unwrap()
        .events()
        .iter()
        .any(is_start)
    {}
    turn.cancel();
    turn.await.unwrap_err();
    assert_eq!(
        (thread.spend().usage, thread.spend().unmetered),
        (rig.model.billed(), 0)
    );
}

#[tokio::test]
async fn the_users_config_and_login_are_not_written_and_the_key_is_stored_nowhere() {
    let rig = Rig::new();
    let config = "# Mine.\n";
    let login = r#"{"OPENAI_API_KEY": "the-users-own-key"}"#;
    rig.write_in_home("config.toml", config);
    rig.write_in_home("auth.json", login);
    let git = Command::new("git")
        .args(["init", "-q"])
        .arg(rig.work())
        .status();
    assert!(git.unwrap().success());

    for mode in [SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess] {
        let codex = rig.codex();
        let thread = codex.start_thread(rig.thread_options().sandbox_mode(mode));
        thread.run("run env >seen").await.unwrap();
        codex.shutdown().await;
        assert!(
            fs::read_to_string(rig.work().join("seen"))
                .unwrap()
                .contains("PATH=")
        );
    }
    assert_eq!(rig.read_in_home("config.toml"), config);
    assert_eq!(rig.read_in_home("auth.json"), login);
    assert_eq!(files_with(rig.folder(), "scripted-model-dummy-key"), "");
}

fn files_with(folder: &Path, text: &str) -> String {
    let found = Command::new("grep")
        .args(["-rlF", text])
        .arg(folder)
        .output();
    String::from_utf8(found.unwrap().stdout).unwrap()
}
