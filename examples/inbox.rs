//! A small daemon. Each line of its stdin is a ticket's number and a prompt, and each ticket gets an agent.

use std::time::Duration;

use codex_supervisor::journal::Journal;
use codex_supervisor::{CodexOptions, RetryPolicy, SandboxMode, ThreadOptions, TurnOptions};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = CodexOptions::new()
        .max_running_turns(8)
        .token_budget(1_000_000);
    let journal = Journal::open("state", client)?;

    let mut lines = BufReader::new(stdin()).lines();
    let mut tickets = JoinSet::new();
    while let Some(line) = lines.next_line().await? {
        if let Some((number, prompt)) = line.split_once(' ') {
            tickets.spawn(work_on(journal.clone(), number.into(), prompt.into()));
        }
        // The set would otherwise keep each ticket that has ended.
        while tickets.try_join_next().is_some() {}
    }
    tickets.join_all().await;
    journal.close().await;
    Ok(())
}

async fn work_on(journal: Journal, number: String, prompt: String) {
    let options = ThreadOptions::new().sandbox_mode(SandboxMode::WorkspaceWrite);
    let thread = journal.thread(format!("ticket-{number}"), options);
    let limits = TurnOptions::new()
        .stall_timeout(Duration::from_secs(300))
        .retry(RetryPolicy::new(5));
    match thread.run("answer", prompt, limits).await {
        Ok((turn, source)) => println!("{number} ({source:?}): {}", turn.final_response()),
        Err(error) => println!("{number} has failed: {error}"),
    }
}
