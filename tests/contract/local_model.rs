//! A real model on llama.cpp's server, with the config that the manual gives. Run `scripts/test-local-model`.

use std::env;
use std::process::{Command, Stdio};

use codex_supervisor::Codex;

use crate::rig::Rig;
use crate::support::servers::{Daemon, own_port};
use crate::support::wait_until;

const MANUAL: &str = include_str!("../../docs/local-models.md");

/// The server's own count, such as that of `tokens_predicted_total`.
fn metric(root: &str, name: &str) -> Option<u64> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let text = agent
        .get(format!("{root}/metrics"))
        .call()
        .ok()?
        .body_mut()
        .read_to_string()
        .ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(&format!("llamacpp:{name} "))?
            .parse()
            .ok()
    })
}

#[tokio::test]
#[ignore = "needs llama.cpp and a model; run scripts/test-local-model"]
async fn a_real_model_answers_and_its_tokens_are_counted_as_its_server_counts_them() {
    let port = own_port().to_string();
    let root = format!("http://127.0.0.1:{port}");
    let mut server = Command::new(env::var_os("LLAMA_SERVER").unwrap());
    server
        .arg("--model")
        .arg(env::var_os("LOCAL_MODEL").unwrap());
    server.args([
        "--port",
        &port,
        "--ctx-size",
        "8192",
        "--temp",
        "0",
        "--metrics",
    ]);
    let _server = Daemon::spawn(server.stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the model is loaded", || {
        metric(&root, "tokens_predicted_total").is_some()
    });

    let rig = Rig::new();
    let config = MANUAL
        .split("```toml")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    rig.write_in_home("config.toml", config);
    rig.write_in_home("instructions.md", "Answer in one short sentence.");
    let codex = Codex::new(rig.codex_options().base_url(format!("{root}/v1"))).unwrap();
    let thread = codex.start_thread(rig.thread_options());
    let first = thread.run("What is the capital of France?").await.unwrap();
    assert!(first.final_response().contains("Paris"), "{first:?}");
    let second = thread.run("And of Italy?").await.unwrap();
    assert!(second.final_response().contains("Rome"), "{second:?}");

    // The server counts only the input that it did not have in its cache.
    let usage = codex.spend().usage;
    println!("{usage:?}");
    assert_eq!(
        [
            usage.input_tokens - usage.cached_input_tokens,
            usage.output_tokens
        ]
        .map(Some),
        ["prompt_tokens_total", "tokens_predicted_total"].map(|name| metric(&root, name))
    );
    codex.shutdown().await;
}
