//! Approvals and tools: the user's own code, called from a real turn.

#[path = "../../examples/chat.rs"]
#[allow(dead_code)]
mod example;

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use codex_supervisor::item::Status;
use codex_supervisor::testing::Reply;
use codex_supervisor::{
    ApprovalPolicy, ApprovalRequest, Decision, ErrorKind, Item, SandboxMode, ThreadOptions, Tool,
    Turn,
};
use serde_json::json;

use crate::rig::{FAKE, Rig, start};
use crate::support::PATIENCE;

fn read_only(rig: &Rig) -> ThreadOptions {
    rig.thread_options().sandbox_mode(SandboxMode::ReadOnly)
}

/// Runs a turn whose handler always decides so. Returns what the handler was asked too.
async fn decide(
    rig: &Rig,
    options: ThreadOptions,
    prompt: &str,
    decision: Decision,
) -> (Turn, Vec<ApprovalRequest>) {
    let (sender, asked) = mpsc::channel();
    let options = options.on_approval(move |request| {
        sender.send(request).unwrap();
        async move { decision }
    });
    let turn = rig.codex().start_thread(options).run(prompt).await.unwrap();
    (turn, asked.try_iter().collect())
}

fn status_of(turn: &Turn) -> &Status {
    match &turn.items()[0] {
        Item::CommandExecution(command) => &command.status,
        Item::FileChange(patch) => &patch.status,
        Item::McpToolCall(call) => &call.status,
        Item::ToolCall(call) => &call.status,
        _ => panic!("{turn:?}"),
    }
}

fn last_tool_output(rig: &Rig) -> String {
    rig.last_request().tool_outputs()[0].to_string()
}

fn owner_tool() -> Tool {
    let schema = json!({"type": "object", "properties": {"service": {"type": "string"}}});
    Tool::new("owner", "Names a team.", schema, |arguments| async move {
        Ok(format!(
            "Payments owns {}",
            arguments["service"].as_str().unwrap()
        ))
    })
}

#[tokio::test]
async fn a_command_leaves_the_sandbox_only_if_it_is_accepted() {
    let rig = Rig::new();
    for (decision, status) in [
        (Decision::Decline, Status::Declined),
        (Decision::Accept, Status::Completed),
    ] {
        let (turn, asked) = decide(&rig, read_only(&rig), "escalate touch made", decision).await;
        let [
            ApprovalRequest::Command {
                item_id,
                command,
                working_directory,
                reason,
                ..
            },
        ] = &asked[..]
        else {
            panic!("{asked:?}")
        };
        assert_eq!(item_id, turn.items()[0].id());
        assert!(command.contains("touch made"), "{command}");
        assert_eq!(working_directory, &Some(rig.work()));
        assert_eq!(reason.as_deref(), Some("It has to."));
        assert_eq!(status_of(&turn), &status);
        assert_eq!(
            rig.work().join("made").exists(),
            decision == Decision::Accept
        );
    }
}

#[tokio::test]
async fn a_patch_is_shown_and_applied_only_if_it_is_accepted() {
    let rig = Rig::new();
    let prompt = "patch *** Add File: new.txt\n+hello";
    for decision in [Decision::Decline, Decision::Accept] {
        let (_, asked) = decide(&rig, read_only(&rig), prompt, decision).await;
        let [ApprovalRequest::Patch { paths, diff, .. }] = &asked[..] else {
            panic!("{asked:?}")
        };
        assert_eq!(paths, &[rig.work().join("new.txt")]);
        assert!(diff.contains("hello"), "{diff}");
        assert_eq!(paths[0].exists(), decision == Decision::Accept);
    }
}

#[tokio::test]
async fn an_mcp_call_is_made_only_if_it_is_accepted() {
    let rig = Rig::new();
    let server = json!({
        "command": FAKE,
        "args": ["mcp"],
        "required": true,
        "default_tools_approval_mode": "prompt",
    });
    let options = read_only(&rig).config("mcp_servers.demo", server);
    for decision in [Decision::Decline, Decision::Accept] {
        let (turn, asked) = decide(&rig, options.clone(), "mcp ping", decision).await;
        let [
            ApprovalRequest::McpCall {
                server,
                tool,
                arguments,
                ..
            },
        ] = &asked[..]
        else {
            panic!("{asked:?}")
        };
        assert_eq!(
            (&**server, &**tool, arguments),
            ("demo", "echo", &json!({"text": "ping"}))
        );
        assert_eq!(
            *status_of(&turn) == Status::Completed,
            decision == Decision::Accept
        );
    }
}

#[tokio::test]
async fn with_no_handler_or_after_a_panic_the_answer_is_no() {
    let rig = Rig::new();
    let asks = read_only(&rig).approval_policy(ApprovalPolicy::OnRequest);
    let panics = read_only(&rig).on_approval(|_| async { panic!("as the test wants") });
    for (options, status) in [(asks, Status::Failed), (panics, Status::Declined)] {
        let thread = rig.codex().start_thread(options);
        let turn = thread.run("escalate touch made").await.unwrap();
        assert_eq!(status_of(&turn), &status);
        assert!(!rig.work().join("made").exists());
    }
}

#[tokio::test]
async fn the_model_reads_what_a_tool_returns_also_after_a_resume() {
    let rig = Rig::new();
    let options = rig.thread_options().tool(owner_tool());
    let first = rig
        .codex()
        .start_thread(options.clone())
        .run("tool owner")
        .await
        .unwrap();
    assert!(
        rig.last_request()
            .body()
            .to_string()
            .contains("Names a team.")
    );
    assert!(last_tool_output(&rig).contains("Payments owns billing"));
    assert_eq!(status_of(&first), &Status::Completed);

    let resumed = rig
        .codex()
        .resume_thread(first.thread_id().unwrap(), options);
    resumed.run("tool owner").await.unwrap();
    assert!(last_tool_output(&rig).contains("Payments owns billing"));
}

#[tokio::test]
async fn a_tool_that_fails_or_panics_fails_its_call_and_not_the_turn() {
    let rig = Rig::new();
    let schema = json!({"type": "object"});
    let fails = Tool::new("fails", "", schema.clone(), |_| async {
        Err("No such service.".to_owned())
    });
    let panics = Tool::new("panics", "", schema, |_| async {
        panic!("as the test wants")
    });
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().tool(fails).tool(panics));
    for (prompt, output) in [
        ("tool fails", "No such service."),
        ("tool panics", "crashed"),
    ] {
        let turn = thread.run(prompt).await.unwrap();
        assert_eq!(status_of(&turn), &Status::Failed);
        assert!(last_tool_output(&rig).contains(output));
    }
}

#[tokio::test]
async fn a_typed_tool_gets_its_arguments_parsed() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Question {
        service: String,
    }

    let rig = Rig::new();
    let tool = Tool::typed("owner", "", |question: Question| async move {
        Ok(question.service.to_uppercase())
    });
    let thread = rig.codex().start_thread(rig.thread_options().tool(tool));
    thread.run("tool owner").await.unwrap();
    assert!(last_tool_output(&rig).contains("BILLING"));
}

#[tokio::test]
async fn a_tool_that_a_resumed_thread_lacks_is_refused() {
    let rig = Rig::new();
    let first = rig.thread().run("say one").await.unwrap();
    let options = rig.thread_options().tool(owner_tool());
    let resumed = rig
        .codex()
        .resume_thread(first.thread_id().unwrap(), options);
    let error = resumed.run("tool owner").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("\"owner\""), "{error}");
}

#[tokio::test]
async fn a_cancel_drops_the_handler_before_the_turn_ends() {
    let rig = Rig::new();
    let (began, handlers) = mpsc::channel();
    let options = read_only(&rig).on_approval(move |_| {
        let (alive, watch) = mpsc::channel::<()>();
        began.send(watch).unwrap();
        async move {
            let _alive = alive;
            pending().await
        }
    });
    let thread = rig.codex().start_thread(options);
    let turn = start(&thread, "escalate touch made");
    let handler = handlers.recv_timeout(PATIENCE).unwrap();

    turn.cancel();
    assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(
        handler.recv_timeout(Duration::ZERO),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
    assert!(!rig.work().join("made").exists());
    thread.run("say again").await.unwrap();
}

#[tokio::test]
async fn the_chat_takes_a_correction_and_has_its_tool() {
    let rig = Rig::with(
        |request| match (request.prompt(), request.tool_outputs().len()) {
            ("toil", _) => Reply::shell("sleep 0.2"),
            (_, 0) => Reply::tool("clock", &json!({})),
            _ => Reply::stream(["It is ", "late."]),
        },
    );
    let (codex, options) = (rig.codex(), read_only(&rig));
    let (typed, lines) = tokio::sync::mpsc::channel(2);
    typed.send("toil".to_owned()).await.unwrap();
    typed.send("Tell the time.".to_owned()).await.unwrap();
    drop(typed);

    example::chat(&codex, options, lines).await;
    assert_eq!(rig.last_request().prompts(), ["toil", "Tell the time."]);
    let time: u64 = last_tool_output(&rig).trim_matches('"').parse().unwrap();
    assert!(time > 1_700_000_000);
}
