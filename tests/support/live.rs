//! The checks of the live layer. The contract layer runs them too, against a scripted model.

use codex_supervisor::{
    Codex, ErrorKind, Event, Input, SandboxMode, ThreadOptions, TurnOptions, WhenSlow,
};
use serde_json::{Value, json};

fn options() -> ThreadOptions {
    ThreadOptions::new()
        .sandbox_mode(SandboxMode::ReadOnly)
        .skip_git_repo_check(true)
}

pub async fn basic_run(codex: &Codex) {
    let turn = codex
        .start_thread(options())
        .run("Reply with just the word: pong")
        .await
        .unwrap();
    assert!(
        turn.final_response().to_lowercase().contains("pong"),
        "{turn:?}"
    );
    assert!(turn.usage().unwrap().output_tokens > 0);
}

pub async fn resume(codex: &Codex) {
    let first = codex
        .start_thread(options())
        .run("Reply with just the word: heron")
        .await
        .unwrap();
    let thread = codex.resume_thread(first.thread_id().unwrap(), options());
    let second = thread.run("Repeat your last reply.").await.unwrap();
    assert!(
        second.final_response().to_lowercase().contains("heron"),
        "{second:?}"
    );
}

pub async fn structured_output(codex: &Codex) {
    let schema = json!({
        "type": "object",
        "properties": {"sum": {"type": "integer"}},
        "required": ["sum"],
        "additionalProperties": false,
    });
    let turn = codex
        .start_thread(options())
        .run_with("Add 2 and 3.", TurnOptions::new().output_schema(schema))
        .await;
    assert_eq!(turn.unwrap().parse::<Value>().unwrap(), json!({"sum": 5}));
}

pub async fn image(codex: &Codex) {
    let input =
        Input::from("Name this image's colour in one word.").local_image("examples/red.png");
    let turn = codex.start_thread(options()).run(input).await.unwrap();
    assert!(
        turn.final_response().to_lowercase().contains("red"),
        "{turn:?}"
    );
}

pub async fn event_order(codex: &Codex) {
    let thread = codex.start_thread(options());
    let mut stream = thread.events(WhenSlow::Wait);
    thread.run("Reply with just the word: pong").await.unwrap();
    let mut events = Vec::new();
    while let Some(delivery) = stream.recv().await {
        if delivery.outcome().is_some() {
            break;
        }
        events.extend_from_slice(delivery.events());
    }
    assert!(
        matches!(
            events[..],
            [Event::ThreadStarted { .. }, .., Event::TurnCompleted { .. }]
        ),
        "{events:?}"
    );
    let after_the_start = events
        .iter()
        .skip_while(|event| **event != Event::TurnStarted);
    assert!(
        after_the_start.filter_map(Event::item).count() > 0,
        "{events:?}"
    );
}

pub async fn bad_invocation(codex: &Codex) {
    let error = codex
        .start_thread(options().web_search_mode("no-such-mode"))
        .run("Hello.")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exit);
    assert!(error.to_string().contains("no-such-mode"), "{error:?}");
}
