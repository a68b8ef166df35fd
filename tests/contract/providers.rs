//! Keys, custom providers and ephemeral threads.

use codex_supervisor::testing::ScriptedModel;
use codex_supervisor::{Item, Thread};
use serde_json::json;

use crate::rig::{Rig, obey};

const KEY: &str = "made-up-gateway-key";

/// A config that selects a custom provider at `url`.
pub(crate) fn gateway(url: &str) -> String {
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
    rig.write_in_home("config.toml", &gateway(elsewhere.url()));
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
async fn an_ephemeral_thread_leaves_no_session() {
    let rig = Rig::new();
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().ephemeral(true));
    thread.run("say hi").await.unwrap();
    assert!(!rig.folder().join("home/sessions").exists());
}
