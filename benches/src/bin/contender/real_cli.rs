//! Conversations with the real CLI, all at once. `compare` measures them from outside.

use std::env;

use codex_supervisor::{Codex, CodexOptions, ThreadOptions, Transport};
use futures_util::future::join_all;
use serde_json::{Value, json};

pub async fn converse(who: &str, threads: usize, turns: usize) -> Value {
    let transport = match who {
        "exec" | "exec-native" => Transport::Exec,
        "app-server" => Transport::AppServer,
        "shared" => Transport::SharedAppServer,
        _ => panic!("no such transport: {who}"),
    };
    let options = CodexOptions::new()
        .codex_path(env::var("CODEX_UNDER_TEST").unwrap())
        .base_url(env::var("MODEL_URL").unwrap())
        .config("analytics.enabled", false)
        .config("features.plugins", false)
        .transport(transport)
        .max_running_turns(threads);
    let codex = Codex::new(options).unwrap();

    let conversation = async |number| {
        let thread = codex.start_thread(ThreadOptions::new().skip_git_repo_check(true));
        for turn in 0..turns {
            let prompt = format!("{number}.{turn}");
            let answer = thread.run(prompt.as_str()).await.unwrap();
            assert_eq!(answer.final_response(), prompt);
        }
    };
    join_all((0..threads).map(conversation)).await;
    assert_eq!(
        codex.spend().usage.input_tokens,
        (100 * threads * turns) as u64
    );
    codex.shutdown().await;
    json!({})
}
