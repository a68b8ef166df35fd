//! What is counted is what the model has billed, or else the cost is marked as unknown.

use codex_supervisor::testing::{Reply, Request};
use codex_supervisor::{Codex, ErrorKind};
use serde_json::json;

use crate::project::Project;
use crate::rig::{Rig, lacks, obey, transport_name};

/// With this limit, the history is compacted before every request but the first.
const COMPACT_ALWAYS: &str = "-cmodel_auto_compact_token_limit=50";

fn compaction(request: &Request) -> Option<Reply> {
    request.is_compaction().then(Reply::compaction)
}

fn delegating(request: &Request) -> Reply {
    let call = |name: &str, arguments: serde_json::Value| {
        Reply::output([json!({
            "type": "function_call", "namespace": "collaboration",
            "name": name, "arguments": arguments.to_string(),
        })])
    };
    let is_child = request.header("x-openai-subagent").is_some();
    match request.tool_outputs().len() {
        0 if !is_child => {
            let arguments = json!({"task_name": "child", "message": "Work.", "fork_turns": "none"});
            call("spawn_agent", arguments)
        }
        1 if !is_child => call("wait_agent", json!({"timeout_ms": 60_000})),
        _ => Reply::say("done"),
    }
}

#[test]
fn compaction_is_counted_once_whoever_writes_the_summary_and_in_later_runs_too() {
    if lacks("record of each response", 169) {
        return;
    }
    // With a provider of the user's own, the model writes the summary, and the CLI counts that.
    let own_provider = ["-cmodel_provider='p'", "-cmodel_providers.p.name='p'"];
    for provider in [&[][..], &own_provider] {
        let project = Project::with(|it| compaction(it).unwrap_or_else(|| obey(it)));
        let flags = [provider, &[COMPACT_ALWAYS]].concat();
        for turns in [2, 3] {
            let task = json!({"prompts": vec!["say hi"; turns]});
            let result = project.run(task, &flags).exits(0, "").result;
            assert_eq!(project.rig.model.requests().len(), 2 * turns - 1);
            assert_eq!(result["usage"], json!(project.rig.model.billed()));
            assert_eq!(result["has-unknown-cost"], json!(null));
        }
    }
}

#[tokio::test]
async fn compaction_counts_toward_a_hard_budget() {
    if transport_name() == "exec" {
        return;
    }
    for is_ephemeral in [false, true] {
        let rig = Rig::with(|it| compaction(it).unwrap_or_else(|| Reply::shell("sleep 0.2")));
        let options = rig.codex_options().token_budget(1000);
        let codex = Codex::new(options.config("model_auto_compact_token_limit", 50)).unwrap();
        let thread = codex.start_thread(rig.thread_options().ephemeral(is_ephemeral));

        let error = thread.run("go").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BudgetExceeded);
        let billed = rig.model.billed().total_tokens();
        let counted = codex.spend().usage.total_tokens();
        // The turn can overshoot by the response that was being asked for, and a compaction before it.
        assert!((1000..=1320).contains(&billed), "{billed}");
        assert!(
            counted == billed || codex.spend().unmetered == 1,
            "{counted}"
        );
    }
}

#[tokio::test]
async fn a_sub_agents_tokens_are_counted_on_a_server_and_marked_unknown_on_exec() {
    if lacks("`collaboration` tools", 169) {
        return;
    }
    let is_told = transport_name() != "exec";
    let rig = Rig::with(delegating);
    let thread = rig.thread();
    let turn = thread.run("go").await.unwrap();
    assert_eq!(rig.model.requests().len(), 4);
    assert_eq!(turn.has_unknown_cost(), !is_told);
    assert_eq!(turn.usage() == Some(rig.model.billed()), is_told);
    assert_eq!(Some(thread.spend().usage), turn.usage());
    assert_eq!(thread.spend().unmetered, u64::from(!is_told));

    // Some versions give no item for a sub-agent that nobody waits for.
    let rig = Rig::with(|request| match request.tool_outputs()[..] {
        [] => delegating(request),
        _ => Reply::say("done"),
    });
    assert!(rig.thread().run("go").await.unwrap().has_unknown_cost() || is_told);

    // A run that only looks the task up still has all of that.
    let project = Project::with(delegating);
    for _ in 0..2 {
        let result = project
            .run(json!({"prompt": "go"}), &[])
            .exits(0, "")
            .result;
        assert_eq!(
            result["usage"] == json!(project.rig.model.billed()),
            is_told
        );
        assert_eq!(result["has-unknown-cost"] == true, !is_told);
    }
}

#[test]
fn a_reviewers_tokens_are_marked_unknown_and_a_turn_that_it_stops_says_why() {
    if lacks("reviewer", 169) {
        return;
    }
    let project = Project::with(|request| match request.output_schema() {
        Some(_) => Reply::say(json!({"outcome": "deny", "risk_level": "high", "rationale": "No."})),
        None => Reply::ask_approval("true", "It has to."),
    });
    let flags = [
        "-capprovals_reviewer='auto_review'",
        "-capproval_policy='on-request'",
    ];
    let result = project
        .run(json!({"prompt": "go"}), &flags)
        .exits(1, "")
        .result;
    assert_eq!(result["has-unknown-cost"], true);
    if transport_name() != "exec" {
        let error = result["error"].as_str().unwrap();
        assert!(error.contains("rejected too many"), "{error}");
    }
}

#[tokio::test]
async fn an_overflow_in_llama_cpps_words_has_its_reason_and_is_not_taken_to_reset_the_total() {
    let rig = Rig::new();
    let thread = rig.thread();
    thread.run("say hi").await.unwrap();
    let words = "request (3018 tokens) exceeds the available context size (2048 tokens)";
    let error = thread.run(format!("refuse 400 {words}")).await.unwrap_err();
    assert_eq!(
        error.reason(),
        Some(codex_supervisor::FailureReason::ContextWindow)
    );
    thread.run("say hi").await.unwrap();
    assert_eq!(thread.spend().usage, rig.model.billed());
}
