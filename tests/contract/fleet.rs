//! Retry, fork and accounting, against what the model billed.

#[path = "../../examples/audit.rs"]
#[allow(dead_code)]
mod example;

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use codex_supervisor::testing::Reply;
use codex_supervisor::{Codex, RetryPolicy, TurnOptions, WhenSlow};
use futures_util::StreamExt;
use serde_json::json;

use crate::rig::{Rig, lacks, obey};

fn retry() -> TurnOptions {
    TurnOptions::new().retry(RetryPolicy::new(8).initial_backoff(Duration::from_millis(20)))
}

#[tokio::test]
async fn totals_equal_the_bill_over_resumes_retries_and_forks() {
    let mut calls = 0;
    let rig = Rig::with(move |request| {
        calls += 1;
        if calls == 3 {
            Reply::http_error(429, "rate_limit_exceeded")
        } else {
            obey(request)
        }
    });
    let codex = rig.codex();
    let thread = codex.start_thread(rig.thread_options());
    thread.run("say one").await.unwrap();
    // The command's call is billed in the attempt that fails, and reported by the next.
    let retried = thread.run_with("run echo x >>ran", retry()).await.unwrap();
    assert_eq!(
        (retried.attempts(), retried.usage().unwrap().input_tokens),
        (2, 200)
    );
    assert_eq!(
        rig.last_request().prompts(),
        [
            "say one",
            "run echo x >>ran",
            RetryPolicy::DEFAULT_CONTINUATION_PROMPT
        ]
    );
    assert_eq!(fs::read_to_string(rig.work().join("ran")).unwrap(), "x\n");
    assert_eq!(thread.spend().usage, rig.model.billed());
    if lacks("`exec fork`", 169) {
        return;
    }

    let fork = codex.fork_thread(thread.id().unwrap(), rig.thread_options());
    let forked = fork.run("say fork").await.unwrap();
    assert_eq!(
        (
            forked.usage().unwrap().input_tokens,
            forked.thread_usage().input_tokens
        ),
        (100, 400)
    );
    assert_eq!(
        (rig.last_request().prompts().len(), fork.id() == thread.id()),
        (4, false)
    );
    assert_eq!(
        [
            codex.spend().usage,
            thread.spend().usage + fork.spend().usage
        ],
        [rig.model.billed(); 2]
    );
}

#[tokio::test]
async fn the_audit_finishes_despite_rate_limits_and_a_stall() {
    if lacks("`exec fork`", 169) {
        return;
    }
    let mut calls = 0;
    let rig = Rig::with(move |request| {
        calls += 1;
        let has_searched = request.body()["input"]
            .to_string()
            .contains("function_call_output");
        let found = request.body()["input"]
            .to_string()
            .contains("found-unsafe-in-lib");
        match request.output_schema() {
            _ if calls == 15 => Reply::stall(),
            _ if calls % 10 == 0 => Reply::http_error(429, "rate_limit_exceeded"),
            Some(_) => Reply::say(json!({"safe": !found, "finding": found.then_some("lib.rs")})),
            None if has_searched => Reply::say("Remove it."),
            None => Reply::shell("cat lib.rs"),
        }
    });
    let packages: Vec<_> = (0..24)
        .map(|index| format!("{}/p{index}", rig.work().display()))
        .collect();
    for (index, package) in packages.iter().enumerate() {
        fs::create_dir(package).unwrap();
        fs::write(
            format!("{package}/lib.rs"),
            if index == 5 {
                "found-unsafe-in-lib"
            } else {
                "fine"
            },
        )
        .unwrap();
    }

    let codex = Codex::new(rig.codex_options().max_running_turns(8)).unwrap();
    let deliveries = tokio::spawn(codex.events(WhenSlow::Wait).collect::<Vec<_>>());
    let report = example::audit(
        &codex,
        &packages,
        &retry().stall_timeout(Duration::from_secs(15)),
    )
    .await;
    codex.shutdown().await;

    let mut expected: Vec<_> = packages
        .iter()
        .map(|package| format!("{package}: safe"))
        .collect();
    expected[5] = format!("{}: unsafe: \"lib.rs\"", packages[5]);
    expected.push(format!("{}: fix: \"Remove it.\"", packages[5]));
    assert_eq!(report, expected);

    // Only a fork that lost the race can have been billed, once, for something that it never
    // reported.
    let deliveries = deliveries.await.unwrap();
    let endings: BTreeMap<_, _> = deliveries
        .iter()
        .filter_map(|it| Some((it.turn_id(), it.outcome()?)))
        .collect();
    let losers = endings.values().filter(|outcome| outcome.is_err()).count() as u64;
    let retries: u32 = endings
        .values()
        .flatten()
        .map(|turn| turn.attempts() - 1)
        .sum();
    let unreported = rig
        .model
        .billed()
        .checked_sub(codex.spend().usage)
        .unwrap()
        .input_tokens
        / 100;
    assert!(
        endings.len() == 51 && retries >= 8 && losers <= 2,
        "{retries} retries, {losers} losers"
    );
    assert!(
        unreported <= losers.min(codex.spend().unmetered),
        "{unreported} unreported, {:?}",
        codex.spend()
    );
}
