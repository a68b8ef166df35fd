//! Threads on a shared server: who shares one, and that one's trouble stays its own.

use std::time::Duration;

use codex_supervisor::testing::Reply;
use codex_supervisor::{
    Callbacks, Codex, FailureReason, RetryPolicy, SandboxMode, Thread, ThreadOptions, TurnHandle,
    TurnOptions, Warning, WhenSlow,
};
use rustix::process::Signal;
use serde_json::json;

use crate::project::Project;
use crate::rig::{FAKE, Rig, obey, start};
use crate::support::processes::{self, TAG};
use crate::support::wait_until;

fn tagged_codex(rig: &Rig) -> Codex {
    Codex::new(rig.codex_options().env(TAG, rig.folder())).unwrap()
}

fn is_running(rig: &Rig, command: &str) -> bool {
    let mut tagged = processes::tagged(rig.folder()).into_iter();
    tagged.any(|pid| processes::command_line(pid) == command)
}

/// Starts a turn that stalls, and waits until the model has been asked.
fn stall(rig: &Rig, codex: &Codex, options: ThreadOptions) -> (Thread, TurnHandle) {
    let asked_before = rig.model.requests().len();
    let thread = codex.start_thread(options);
    let turn = start(&thread, "stall now");
    wait_until("the model is asked", || {
        rig.model.requests().len() > asked_before
    });
    (thread, turn)
}

#[tokio::test]
async fn threads_share_a_server_until_it_is_full() {
    let rig = Rig::new();
    let codex = Codex::new(rig.codex_options().threads_per_server(2)).unwrap();
    let options = rig.thread_options();
    let running = [
        options.clone(),
        options.clone().model("another-model"),
        options,
    ]
    .map(|options| stall(&rig, &codex, options));
    let [first, second, third] = running
        .each_ref()
        .map(|(_, turn)| turn.process_id().unwrap());
    assert_eq!(first, second);
    assert_ne!(first, third);
}

#[tokio::test]
async fn another_key_or_environment_gets_another_server() {
    let rig = Rig::new();
    let codex = rig.codex();
    let options = rig.thread_options();
    let running = [
        options.clone(),
        options.clone().api_key("another-dummy-key"),
        options.env("COLOUR", "red"),
    ]
    .map(|options| stall(&rig, &codex, options));
    let [first, second, third] = running
        .each_ref()
        .map(|(_, turn)| turn.process_id().unwrap());
    assert!(first != second && second != third && first != third);

    let requests = rig.model.requests();
    let keys: Vec<_> = requests
        .iter()
        .filter_map(|it| it.header("authorization"))
        .collect();
    let usual = "Bearer scripted-model-dummy-key";
    assert_eq!(keys, [usual, "Bearer another-dummy-key", usual]);
}

#[tokio::test]
async fn a_turns_commands_end_with_it_and_its_neighbours_do_not() {
    let rig = Rig::new();
    let codex = tagged_codex(&rig);
    let [neighbour, thread] = [(); 2].map(|()| codex.start_thread(rig.thread_options()));
    let neighbours_turn = start(&neighbour, "run setsid sleep 311 & sleep 310");
    wait_until("the neighbour's commands run", || {
        is_running(&rig, "sleep 310") && is_running(&rig, "sleep 311")
    });

    let prompt = "run setsid sh -c 'touch began; exec sleep 312' >/dev/null 2>&1 & \
                  until [ -e began ]; do sleep 0.01; done";
    thread.run(prompt).await.unwrap();
    assert!(!is_running(&rig, "sleep 312"));

    let turn = start(&thread, "run sleep 313");
    wait_until("the command runs", || is_running(&rig, "sleep 313"));
    assert_eq!(turn.process_id(), neighbours_turn.process_id());
    turn.cancel();
    turn.await.unwrap_err();
    assert!(!is_running(&rig, "sleep 313"));

    assert!(is_running(&rig, "sleep 310") && is_running(&rig, "sleep 311"));
    assert!(neighbours_turn.is_running());
    codex.shutdown().await;
    assert_eq!(processes::tagged(rig.folder()), [0; 0]);
}

#[tokio::test]
async fn a_sub_agent_ends_with_its_parents_turn() {
    let rig = Rig::with(|request| {
        let is_child = request.header("x-openai-subagent").is_some();
        let answered = request.tool_outputs().len();
        match (is_child, answered) {
            (true, _) => Reply::shell("setsid sleep 321 & touch began; sleep 320"),
            (false, 0) => {
                let arguments =
                    json!({"task_name": "child", "message": "Work.", "fork_turns": "none"});
                Reply::output([json!({
                    "type": "function_call",
                    "namespace": "collaboration",
                    "name": "spawn_agent",
                    "arguments": arguments.to_string(),
                })])
            }
            (false, 1) => Reply::shell("until [ -e began ]; do sleep 0.01; done"),
            (false, _) => Reply::say("The parent's answer."),
        }
    });
    let codex = tagged_codex(&rig);
    let turn = codex
        .start_thread(rig.thread_options())
        .run("go")
        .await
        .unwrap();
    assert_eq!(turn.final_response(), "The parent's answer.");
    assert!(
        rig.work().join("began").exists(),
        "{:?}",
        rig.last_request().tool_outputs()
    );
    assert!(!is_running(&rig, "sleep 320") && !is_running(&rig, "sleep 321"));
}

#[tokio::test]
async fn the_turns_of_a_server_that_dies_are_retried_on_a_new_one() {
    let rig = Rig::new();
    let codex = tagged_codex(&rig);
    let (_thread, without_retry) = stall(&rig, &codex, rig.thread_options());
    let thread = codex.start_thread(rig.thread_options());
    let mut deliveries = thread.events(WhenSlow::Skip);
    let policy = RetryPolicy::new(2).initial_backoff(Duration::ZERO);
    let options = TurnOptions::new().retry(policy);
    let with_retry = thread
        .run_streamed("run sleep 330", options, Callbacks::new())
        .unwrap();
    // Once it has reported an item, the model is known to have had the prompt.
    while !deliveries
        .recv()
        .await
        .unwrap()
        .events()
        .iter()
        .any(|event| event.item().is_some())
    {}
    wait_until("the command runs", || is_running(&rig, "sleep 330"));

    processes::signal(with_retry.process_id().unwrap(), Signal::KILL);
    let error = without_retry.await.unwrap_err();
    assert_eq!(error.reason(), Some(FailureReason::ServerLost), "{error:?}");
    assert_eq!(with_retry.await.unwrap().attempts(), 2);
    assert!(!is_running(&rig, "sleep 330"));
    assert_eq!(
        rig.last_request().prompts(),
        ["run sleep 330", RetryPolicy::DEFAULT_CONTINUATION_PROMPT]
    );
}

#[tokio::test]
async fn a_server_ends_when_it_is_idle_and_when_its_client_is_dropped() {
    let rig = Rig::new();
    let codex = tagged_codex(&rig);
    let thread = codex.start_thread(rig.thread_options());
    let is_gone = || processes::tagged(rig.folder()).is_empty();
    thread.run("say one").await.unwrap();
    wait_until("the idle server is gone", is_gone);

    thread.run("say two").await.unwrap();
    assert_eq!(rig.last_request().prompts(), ["say one", "say two"]);
    drop((thread, codex));
    wait_until("the server is gone", is_gone);
}

#[tokio::test]
async fn a_refusal_is_a_warning_for_its_own_turn_only() {
    let rig = Rig::with(|request| match request.prompt() {
        "toil" => Reply::shell("sleep 0.2; echo 'patch rejected'"),
        _ => obey(request),
    });
    let codex = rig.codex();
    let options = rig.thread_options().sandbox_mode(SandboxMode::ReadOnly);
    let neighbour = codex.start_thread(options.clone());
    let neighbours_turn = start(&neighbour, "toil");
    wait_until("the model is asked", || !rig.model.requests().is_empty());

    for is_ephemeral in [false, true] {
        let thread = codex.start_thread(options.clone().ephemeral(is_ephemeral));
        let turn = thread.run("patch *** Add File: new.txt\n+hello").await;
        assert_eq!(turn.unwrap().warnings(), [Warning::PatchRefused]);
    }

    neighbours_turn.steer("say done").await.unwrap();
    assert_eq!(neighbours_turn.await.unwrap().warnings(), []);
}

#[tokio::test]
async fn a_turns_commands_end_with_it_under_any_environment_policy() {
    for policy in [
        "inherit = 'none'",
        "include_only = ['PATH']",
        "exclude = ['CODEX_*']",
        "filters = {PATH = 'include'}",
    ] {
        let rig = Rig::new();
        let config = format!("[shell_environment_policy]\n{policy}");
        rig.write_in_home("config.toml", &config);
        let codex = rig.codex();
        let _neighbour = stall(&rig, &codex, rig.thread_options());

        let prompt = "run export PATH=/usr/bin:/bin; \
                      setsid sh -c 'echo $$ >pid; exec sleep 314' >/dev/null 2>&1 & \
                      until [ -s pid ]; do sleep 0.01; done";
        let thread = codex.start_thread(rig.thread_options());
        thread.run(prompt).await.unwrap();
        let pid = std::fs::read_to_string(rig.work().join("pid")).unwrap();
        let command = processes::command_line(pid.trim().parse().unwrap());
        assert_eq!(command, "", "{policy}");
        codex.shutdown().await;
    }
}

#[test]
fn a_task_keeps_its_thread_loaded_during_its_check() {
    let project = Project::new();
    let server = format!(
        "-cmcp_servers.demo={{command='sh', args=['-c', 'echo >>@/starts; exec {FAKE} mcp'], required=true}}"
    );
    // The check outlasts the time for which a server would stay up without a turn.
    let task = json!({"prompt": "echo hi", "check": "[ -e once ] || { touch once; sleep 6.5; false; }", "check-rounds": 2});
    let ran = project.run(task, &["--sandbox=danger-full-access", &server]);
    assert_eq!(ran.result["check"]["rounds"], 2, "{}", ran.printed);
    assert_eq!(project.sh("wc -l <@/starts"), "1");
}
