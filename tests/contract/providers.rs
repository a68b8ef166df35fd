//! Keys, custom providers, profiles, and the flags that choose among them.

use std::fs;

use codex_supervisor::testing::ScriptedModel;
use codex_supervisor::{Item, Thread};
use serde_json::json;

use crate::rig::{Rig, lacks, obey};

const KEY: &str = "made-up-gateway-key";

fn write_in_home(rig: &Rig, name: &str, text: &str) {
    fs::write(rig.folder().join("home").join(name), text).unwrap();
}

/// A config that selects a custom provider at `url`.
fn gateway(url: &str) -> String {
    format!(
        "model_provider = 'gateway'
         [model_providers.gateway]
         name = 'Gateway'
         base_url = '{url}'
         env_key = 'GATEWAY'
         env_http_headers = {{ x-pass = 'PASS' }}"
    )
}

async fn output_of(thread: &Thread, command: &str) -> String {
    let turn = thread.run(format!("run {command}")).await.unwrap();
    let output = turn.items().iter().find_map(|item| match item {
        Item::CommandExecution(command) => Some(command.aggregated_output.clone()),
        _ => None,
    });
    output.unwrap()
}

#[tokio::test]
async fn a_threads_key_is_the_one_that_is_billed() {
    let rig = Rig::new();
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().api_key("own"));
    assert_eq!(output_of(&thread, "printf [$CODEX_API_KEY]").await, "[]");
    assert_eq!(
        rig.last_request().header("authorization"),
        Some("Bearer own")
    );
}

#[tokio::test]
async fn a_custom_provider_obeys_base_url_and_gets_keys_that_commands_cannot_read() {
    let rig = Rig::new();
    let elsewhere = ScriptedModel::start(obey).unwrap();
    write_in_home(&rig, "config.toml", &gateway(elsewhere.url()));
    let options = rig.thread_options().env("GATEWAY", KEY).env("PASS", "pass");
    let thread = rig.codex().start_thread(options);
    for _ in 0..2 {
        assert_eq!(output_of(&thread, "printf [$GATEWAY$PASS]").await, "[]");
    }
    assert!(elsewhere.requests().is_empty());
    let request = rig.last_request();
    assert_eq!(
        request.header("authorization").unwrap(),
        format!("Bearer {KEY}")
    );
    assert_eq!(request.header("x-pass"), Some("pass"));
}

#[tokio::test]
async fn names_with_dots_work_and_leave_the_other_entries_alone() {
    let rig = Rig::new();
    let elsewhere = ScriptedModel::start(obey).unwrap();
    let provider = json!({"name": "Dotted", "base_url": elsewhere.url(), "env_key": "A.B"});
    let options = rig
        .thread_options()
        .config("model_provider", "v1.5")
        .config("model_providers", json!({"v1.5": provider}))
        .config("shell_environment_policy.set.KEPT", "kept")
        .env("A.B", KEY);
    let thread = rig.codex().start_thread(options);
    assert_eq!(
        output_of(&thread, "printf $KEPT$(printenv A.B)").await,
        "kept"
    );
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_profile_applies_to_every_turn() {
    let rig = Rig::new();
    let effort = "model_reasoning_effort = 'xhigh'";
    if lacks("profile files", 169) {
        write_in_home(
            &rig,
            "config.toml",
            &format!("[profiles.careful]\n{effort}"),
        );
    } else {
        write_in_home(&rig, "careful.config.toml", effort);
    }
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().profile("careful"));
    for _ in 0..2 {
        thread.run("say hi").await.unwrap();
        assert_eq!(rig.last_request().body()["reasoning"]["effort"], "xhigh");
    }
}

#[tokio::test]
async fn the_users_config_can_be_ignored() {
    let rig = Rig::new();
    let elsewhere = ScriptedModel::start(obey).unwrap();
    write_in_home(&rig, "config.toml", &gateway(elsewhere.url()));
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().ignore_user_config(true));
    for _ in 0..2 {
        thread.run("say hi").await.unwrap();
    }
    assert_eq!(rig.model.requests().len(), 2);
}

#[tokio::test]
async fn an_ephemeral_thread_leaves_no_session() {
    let rig = Rig::new();
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().ephemeral(true));
    thread.run("say hi").await.unwrap();
    assert!(!rig.folder().join("home/sessions").exists());
}

#[tokio::test]
async fn extra_arguments_apply_on_resume_and_fork() {
    let rig = Rig::new();
    let image = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/red.png");
    // `--image` takes every word up to the next flag.
    let args = ["-c", "model_reasoning_effort=xhigh", "--image", image];
    let options = rig.thread_options().extra_args(args);
    let codex = rig.codex();
    let thread = codex.start_thread(options.clone());
    thread.run("say one").await.unwrap();
    thread.run("say two").await.unwrap();
    assert_eq!(rig.last_request().prompts(), ["say one", "say two"]);
    if !lacks("fork", 169) {
        let fork = codex.fork_thread(thread.id().unwrap(), options);
        fork.run("say three").await.unwrap();
        assert_eq!(rig.last_request().prompts().len(), 3);
    }
    for request in rig.model.requests() {
        assert_eq!(request.body()["reasoning"]["effort"], "xhigh");
    }
}
