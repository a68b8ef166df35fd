//! Turns that wait for the user's code: their slots, their context, and what subscribers hear of that.

use std::sync::mpsc;

use codex_supervisor::testing::Reply;
use codex_supervisor::{
    ApprovalRequest, Codex, Decision, ErrorKind, Event, GroupOptions, Item, SandboxMode, Stage,
    Tool, WhenSlow,
};
use serde_json::{Value, json};

use crate::rig::{Rig, events_of_next_turn, obey, start};
use crate::support::{PATIENCE, PNG, wait_until};

fn calling(tool: &'static str, arguments: Value) -> Rig {
    Rig::with(move |request| match request.tool_outputs()[..] {
        [] => Reply::tool(tool, &arguments),
        _ => obey(request),
    })
}

fn last_output(rig: &Rig) -> String {
    rig.last_request().tool_outputs()[0].to_string()
}

#[tokio::test]
async fn planners_whose_tool_runs_a_worker_in_their_own_group_do_not_deadlock() {
    let rig = Rig::new();
    let codex = Codex::new(rig.codex_options().max_running_turns(2)).unwrap();
    let group = codex.group("acme", GroupOptions::new().max_running_turns(2));
    let options = rig.thread_options().group(&group);
    let (client, workers) = (codex.clone(), options.clone());
    let delegate = Tool::with_context("delegate", "", json!({}), move |_, context| {
        let worker = client.start_thread(workers.clone());
        let is_open = client.turn(context.turn_id).is_some();
        async move {
            let turn = worker.run("say worked").await.unwrap();
            Ok(format!(
                "{} {is_open} {:?} {}",
                turn.final_response(),
                context.group,
                context.thread_id
            ))
        }
    });
    let planners = [(); 3].map(|()| codex.start_thread(options.clone().tool(delegate.clone())));
    let turns = planners.iter().map(|planner| planner.run("tool delegate"));
    let all = futures_util::future::try_join_all(turns);
    for turn in tokio::time::timeout(PATIENCE, all).await.unwrap().unwrap() {
        let Item::ToolCall(call) = &turn.items()[0] else {
            panic!("{turn:?}")
        };
        let expected = format!(r#"worked true Some("acme") {}"#, turn.thread_id().unwrap());
        assert_eq!(call.output, Some(expected));
    }
}

#[tokio::test]
async fn a_held_approval_is_an_event_and_a_stage_and_can_be_accepted_for_the_session() {
    let rig = Rig::new();
    let codex = rig.codex();
    let options = rig
        .thread_options()
        .sandbox_mode(SandboxMode::ReadOnly)
        .hold_approvals();
    let thread = codex.start_thread(options.clone());
    let mut deliveries = thread.events(WhenSlow::Wait);
    let decide = async |thread, prompt, decision| {
        let turn = start(thread, prompt);
        wait_until("it asks", || !turn.pending_approvals().is_empty());
        let status = codex.snapshot().running.remove(0);
        assert_eq!(status.stage, Stage::AwaitingApproval);
        let id = status.approvals[0].id.clone();
        assert!(codex.turn(status.turn_id).unwrap().decide(&id, decision));
        assert!(!turn.decide(&id, Decision::Decline));
        turn.await.unwrap();
        id
    };

    let id = decide(&thread, "escalate echo >>made", Decision::AcceptForSession).await;
    let events = events_of_next_turn(&mut deliveries).await;
    let told = events.iter().filter_map(|event| match event {
        Event::ApprovalRequested { approval, .. } => Some((&approval.id, None)),
        Event::ApprovalDecided {
            approval_id,
            decision,
            ..
        } => Some((approval_id, Some(*decision))),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(told),
        [(&id, None), (&id, Some(Decision::AcceptForSession))]
    );

    thread.run("escalate echo >>made").await.unwrap();
    decide(&thread, "escalate echo other >>made", Decision::Decline).await;
    let other_thread = codex.start_thread(options);
    decide(&other_thread, "escalate echo >>made", Decision::Decline).await;
    assert_eq!(
        std::fs::read_to_string(rig.work().join("made")).unwrap(),
        "\n\n"
    );
}

#[tokio::test]
async fn a_question_is_answered_and_is_an_event_even_if_nobody_answers() {
    let choices = ["Red", "Blue"].map(|label| json!({"label": label, "description": "A colour."}));
    let question = json!({"id": "q", "header": "Paint", "question": "Which?", "options": choices});
    let rig = calling("request_user_input", json!({"questions": [question]}));
    let answering = rig
        .thread_options()
        .on_question(|question, _| async move { Some(question.choices[1].label.clone()) });
    let silent = rig
        .thread_options()
        .config("features.default_mode_request_user_input", true);
    for (options, is_answered) in [(answering, true), (silent, false)] {
        let thread = rig.codex().start_thread(options);
        let mut deliveries = thread.events(WhenSlow::Wait);
        thread.run("go").await.unwrap();
        assert_eq!(last_output(&rig).contains("Blue"), is_answered);
        let is_question = |it: &Event| matches!(it, Event::QuestionAsked { question, .. } if question.text == "Which?");
        assert!(
            events_of_next_turn(&mut deliveries)
                .await
                .iter()
                .any(is_question)
        );
    }
}

#[tokio::test]
async fn a_request_for_permissions_goes_to_the_handler() {
    let rig = calling(
        "request_permissions",
        json!({"permissions": {"network": {"enabled": true}}}),
    );
    for decision in [Decision::Decline, Decision::Accept] {
        let (sender, asked) = mpsc::channel();
        let options = rig.thread_options().sandbox_mode(SandboxMode::ReadOnly);
        let options = options
            .config("features.request_permissions_tool", true)
            .on_approval(move |request| {
                sender.send(request).unwrap();
                async move { decision }
            });
        rig.codex().start_thread(options).run("go").await.unwrap();
        let request = asked.try_recv().unwrap();
        assert!(
            matches!(&request, ApprovalRequest::Permissions { permissions, .. } if permissions["network"]["enabled"] == true)
        );
        assert_eq!(
            last_output(&rig).contains("true"),
            decision == Decision::Accept
        );
    }
}

#[tokio::test]
async fn an_image_view_is_an_item() {
    let rig = calling("view_image", json!({"path": "red.png"}));
    std::fs::write(rig.work().join("red.png"), PNG).unwrap();
    let turn = rig.thread().run("go").await.unwrap();
    assert!(
        matches!(&turn.items()[0], Item::ImageView(it) if it.path == rig.work().join("red.png"))
    );
}

#[tokio::test]
async fn a_tool_with_another_schema_is_refused_on_a_resume_and_a_fork() {
    let rig = Rig::new();
    let codex = rig.codex();
    let with_tool = |field: &str| {
        let schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
        let tool = Tool::new("owner", "Names a team.", schema, |_| async {
            Ok(String::new())
        });
        rig.thread_options().tool(tool)
    };
    let first = codex
        .start_thread(with_tool("service"))
        .run("one")
        .await
        .unwrap();
    let id = first.thread_id().unwrap();
    for thread in [
        codex.resume_thread(id, with_tool("file")),
        codex.fork_thread(id, with_tool("file")),
        codex.fork_thread(id, with_tool("file").ephemeral(true)),
    ] {
        let error = thread.run("two").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains("another schema"), "{error}");
    }
    codex
        .fork_thread(id, with_tool("service"))
        .run("two")
        .await
        .unwrap();
}
