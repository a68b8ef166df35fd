//! A thread means the same on `exec` and on an app-server, and can move between them.

use std::fs;

use codex_supervisor::testing::Reply;
use codex_supervisor::{Codex, Event, SandboxMode, Transport, Warning, WhenSlow};
use serde_json::{Value, json};

use crate::rig::{FAKE, Rig, events_of_next_turn, lacks};

fn on_exec(rig: &Rig) -> Codex {
    Codex::new(rig.codex_options().transport(Transport::Exec)).unwrap()
}

#[tokio::test]
async fn a_thread_moves_to_exec_and_back_with_its_history_and_its_total() {
    let rig = Rig::new();
    let clients = [rig.codex(), on_exec(&rig)];
    let first = clients[0].start_thread(rig.thread_options());
    let mut latest = first.run("say 0").await.unwrap();
    let cost = latest.usage();
    for index in 1..4 {
        let options = rig.thread_options().prior_usage(latest.thread_usage());
        let thread = clients[index % 2].resume_thread(first.id().unwrap(), options);
        latest = thread.run(format!("say {index}")).await.unwrap();
        assert_eq!(
            (latest.usage(), latest.thread_usage()),
            (cost, rig.model.billed())
        );
    }
    assert_eq!(
        rig.last_request().prompts(),
        ["say 0", "say 1", "say 2", "say 3"]
    );
}

#[tokio::test]
async fn a_turn_has_the_same_events_as_on_exec() {
    let rig = Rig::with(|request| match request.tool_outputs().len() {
        0 => Reply::tool(
            "update_plan",
            &json!({"plan": [{"step": "Look", "status": "pending"}]}),
        ),
        1 => Reply::shell("echo out; exit 2"),
        2 => Reply::ask_approval("touch made", "It has to."),
        3 => Reply::patch("*** Add File: new.txt\n+hello"),
        4 => Reply::mcp("demo", "echo", &json!({"text": "ping"})),
        _ => Reply::output([
            json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}),
            json!({"type": "web_search_call", "action": {"type": "search", "query": "rust"}}),
            json!({
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Done."}],
            }),
        ]),
    });
    let server = json!({"command": FAKE, "args": ["mcp"], "required": true});
    let options = rig
        .thread_options()
        .sandbox_mode(SandboxMode::WorkspaceWrite)
        .config("mcp_servers.demo", server)
        .config("tools.update_plan.enabled", true);

    let mut transcripts = Vec::new();
    for codex in [on_exec(&rig), rig.codex()] {
        let thread = codex.start_thread(options.clone());
        let mut deliveries = thread.events(WhenSlow::Wait);
        let turn = thread.run("go").await.unwrap();
        assert_eq!(turn.warnings(), [Warning::CommandRefused]);
        fs::remove_file(rig.work().join("new.txt")).unwrap();
        let events = events_of_next_turn(&mut deliveries).await;
        transcripts.push(events.iter().filter_map(comparable).collect::<Vec<_>>());
    }
    assert!(transcripts[0].len() >= 12, "{:#?}", transcripts[0]);
    if lacks("item on exec for a command that needs approval", 177) {
        transcripts[1].retain(|event| !event.contains("touch made"));
    }
    assert_eq!(transcripts[0], transcripts[1]);
}

/// Leaves out the events that `exec` never has, and the ids, which differ on every run.
fn comparable(event: &Event) -> Option<String> {
    if matches!(
        event,
        Event::ItemDelta { .. }
            | Event::UsageUpdated { .. }
            | Event::ApprovalRequested { .. }
            | Event::ApprovalDecided { .. }
            | Event::TurnDiff { .. }
    ) {
        return None;
    }
    let mut event = json!(event);
    for pointer in ["/thread-id", "/item/id", "/item/call-id"] {
        if let Some(id) = event.pointer_mut(pointer) {
            *id = Value::Null;
        }
    }
    Some(event.to_string())
}
