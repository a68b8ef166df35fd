//! Options that a saved thread would not take up by itself: they take effect, or are refused.

use codex_supervisor::{ErrorKind, SandboxMode, Transport, TurnOptions};

use crate::rig::{Rig, lacks, transport};

/// The roles that the last request's history has, in order.
fn roles(rig: &Rig) -> Vec<String> {
    let history = rig.last_request().body()["input"].to_string();
    let rests = history.split("ROLE-").skip(1);
    rests.map(|rest| rest[..1].to_owned()).collect()
}

#[tokio::test]
async fn changed_instructions_reach_the_model_once_or_are_refused() {
    if lacks("fork", 169) {
        return;
    }
    let rig = Rig::new();
    let codex = rig.codex();
    let role = |name| {
        rig.thread_options()
            .instructions(format!("You are ROLE-{name}."))
    };
    let worker = codex.start_thread(role("A"));
    worker.run("one").await.unwrap();
    let id = worker.id().unwrap();
    codex
        .resume_thread(&id, role("A"))
        .run("two")
        .await
        .unwrap();
    let twin = codex.fork_thread(&id, role("A"));
    twin.run("three").await.unwrap();
    twin.run("four").await.unwrap();
    assert_eq!(roles(&rig), ["A"]);

    let by_config = rig
        .thread_options()
        .config("developer_instructions", "You are ROLE-B.");
    let reviewer = codex.fork_thread(twin.id().unwrap(), by_config);
    let changed = codex.resume_thread(&id, role("B"));
    for thread in [reviewer, changed] {
        if transport() == Transport::Exec {
            let error = thread.run("five").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
            assert_eq!(rig.last_request().prompt(), "four");
            continue;
        }
        for prompt in ["five", "six"] {
            thread.run(prompt).await.unwrap();
            assert_eq!(roles(&rig), ["A", "B"]);
        }
    }
    if transport() != Transport::Exec {
        worker.run("seven").await.unwrap();
        assert_eq!(roles(&rig), ["A", "B", "A"]);
    }
}

#[tokio::test]
async fn a_model_and_an_effort_for_one_turn_do_not_outlast_it() {
    let rig = Rig::new();
    let asked = || {
        let request = rig.last_request();
        (
            request.body()["model"].clone(),
            request.body()["reasoning"]["effort"].clone(),
        )
    };
    let thread = rig.thread();
    thread.run("one").await.unwrap();
    let usual = asked();
    let options = TurnOptions::new()
        .model("another-model")
        .model_reasoning_effort("xhigh");
    thread.run_with("two", options).await.unwrap();
    assert_eq!(asked(), ("another-model".into(), "xhigh".into()));
    thread.run("three").await.unwrap();
    assert_eq!(asked(), usual);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn background_processes_cannot_be_kept_in_a_sandbox() {
    let rig = Rig::new();
    let options = rig.thread_options().keep_background_processes(true);
    let thread = rig
        .codex()
        .start_thread(options.sandbox_mode(SandboxMode::WorkspaceWrite));
    let error = thread.run("run setsid sleep 100 &").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    assert!(error.to_string().contains("background"), "{error}");
    assert!(rig.model.requests().is_empty());
}
