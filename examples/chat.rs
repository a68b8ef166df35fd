//! A chat in the terminal. The answer is streamed, a line that you type meanwhile corrects the agent,
//! it asks before it leaves its sandbox, and it has one tool of ours.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use codex_supervisor::item::DeltaKind;
use codex_supervisor::{
    ApprovalRequest, Callbacks, Codex, CodexOptions, Decision, Event, Thread, ThreadOptions, Tool,
    Transport, TurnOptions,
};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

/// A request for approval, and where its answer goes.
type Question = (ApprovalRequest, oneshot::Sender<Decision>);

#[tokio::main(flavor = "current_thread")]
async fn main() -> codex_supervisor::Result<()> {
    let codex = Codex::new(CodexOptions::new().transport(Transport::SharedAppServer))?;
    chat(&codex, ThreadOptions::new(), typed_lines()).await;
    codex.shutdown().await;
    Ok(())
}

pub(crate) async fn chat(codex: &Codex, options: ThreadOptions, mut lines: mpsc::Receiver<String>) {
    let clock = Tool::new(
        "clock",
        "Tells the Unix time.",
        json!({"type": "object"}),
        |_| async {
            match SystemTime::now().duration_since(UNIX_EPOCH) {
                Ok(time) => Ok(time.as_secs().to_string()),
                Err(error) => Err(error.to_string()),
            }
        },
    );
    let (ask, mut questions) = mpsc::unbounded_channel();
    let options = options.tool(clock).on_approval(move |request| {
        let (answer, decision) = oneshot::channel();
        let _ = ask.send((request, answer));
        async { decision.await.unwrap_or(Decision::Decline) }
    });
    let thread = codex.start_thread(options);

    println!("Type a prompt. Ctrl-D ends the chat.");
    while let Some(prompt) = lines.recv().await {
        match run_turn(&thread, prompt, &mut lines, &mut questions).await {
            Ok(()) => println!("\n[{} tokens so far]", thread.spend().usage.total_tokens()),
            Err(error) => println!("\n[{error}]"),
        }
    }
}

async fn run_turn(
    thread: &Thread,
    prompt: String,
    lines: &mut mpsc::Receiver<String>,
    questions: &mut mpsc::UnboundedReceiver<Question>,
) -> codex_supervisor::Result<()> {
    let callbacks = Callbacks::new().on_event(print_text);
    let turn = thread.run_streamed(prompt, TurnOptions::new(), callbacks)?;
    loop {
        tokio::select! {
            outcome = turn.clone() => return outcome.map(drop),
            Some((request, answer)) = questions.recv() => {
                println!("\n[May the agent {request}? y/n]");
                let line = tokio::select! {
                    outcome = turn.clone() => return outcome.map(drop),
                    line = lines.recv() => line,
                };
                let decision = match line.as_deref() {
                    Some("y") => Decision::Accept,
                    _ => Decision::Decline,
                };
                let _ = answer.send(decision);
            }
            Some(correction) = lines.recv() => {
                // The agent may need an approval before it can take the correction.
                let turn = turn.clone();
                tokio::spawn(async move {
                    if let Err(error) = turn.steer(correction).await {
                        println!("[{error}]");
                    }
                });
            }
        }
    }
}

fn print_text(event: &Event) {
    if let Event::ItemDelta {
        text,
        kind: DeltaKind::Message,
        ..
    } = event
    {
        // An agent's control characters must not drive the terminal.
        print!(
            "{}",
            text.replace(|c: char| c.is_control() && c != '\n', " ")
        );
        let _ = io::stdout().flush();
    }
}

fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = sender.blocking_send(line);
        }
    });
    lines
}
