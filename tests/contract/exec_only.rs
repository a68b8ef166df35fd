//! The options that only `codex exec` has.

use codex_supervisor::testing::ScriptedModel;

use crate::providers::gateway;
use crate::rig::{Rig, lacks, obey};

#[tokio::test]
async fn a_profile_applies_to_every_turn() {
    let rig = Rig::new();
    let effort = "model_reasoning_effort = 'xhigh'";
    if lacks("profile files", 169) {
        rig.write_in_home("config.toml", &format!("[profiles.careful]\n{effort}"));
    } else {
        rig.write_in_home("careful.config.toml", effort);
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
    rig.write_in_home("config.toml", &gateway(elsewhere.url()));
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().ignore_user_config(true));
    for _ in 0..2 {
        thread.run("say hi").await.unwrap();
    }
    assert_eq!(rig.model.requests().len(), 2);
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
