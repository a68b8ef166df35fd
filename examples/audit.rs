//! Audits the packages that you name, eight at a time: `cargo run --example audit -- crates/*`

use std::time::Duration;

use codex_supervisor::{
    Codex, CodexOptions, Events, Item, Result, RetryPolicy, SandboxMode, Thread, ThreadId,
    ThreadOptions, TurnOptions, WhenSlow,
};
use futures_util::future::{join_all, select_ok};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    safe: bool,
    finding: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let packages: Vec<_> = std::env::args().skip(1).collect();
    let codex_options = CodexOptions::new()
        .max_running_turns(8)
        .token_budget(5_000_000);
    let codex = Codex::new(codex_options)?;
    let turn = TurnOptions::new()
        .stall_timeout(Duration::from_secs(300))
        .retry(RetryPolicy::new(5));
    tokio::spawn(show_progress(codex.events(WhenSlow::Skip)));
    tokio::select! {
        report = audit(&codex, &packages, &turn) => {
            for line in report {
                println!("{line}");
            }
        }
        _ = tokio::signal::ctrl_c() => eprintln!("interrupted"),
    }
    codex.shutdown().await;
    let spend = codex.spend();
    let tokens = spend.usage.total_tokens();
    println!("{tokens} tokens, {} unmetered attempts", spend.unmetered);
    Ok(())
}

pub(crate) async fn audit(codex: &Codex, packages: &[String], turn: &TurnOptions) -> Vec<String> {
    let threads: Vec<_> = packages
        .iter()
        .map(|package| codex.start_thread(options(package)))
        .collect();
    let verdicts = join_all(threads.iter().map(|thread| inspect(thread, turn))).await;

    let mut report = Vec::new();
    for (package, verdict) in packages.iter().zip(&verdicts) {
        let line = match verdict {
            Ok(verdict) if verdict.safe => format!("{package}: safe"),
            Ok(verdict) => {
                let finding = verdict.finding.as_deref().unwrap_or_default();
                format!("{package}: unsafe: {finding:?}")
            }
            Err(error) => format!("{package}: not audited: {error}"),
        };
        report.push(line);
    }

    let first_unsafe = verdicts
        .iter()
        .position(|verdict| verdict.as_ref().is_ok_and(|verdict| !verdict.safe));
    if let Some(index) = first_unsafe
        && let Some(id) = threads[index].id()
    {
        report.push(propose_fix(codex, &packages[index], &id, turn).await);
    }
    report
}

/// Races three forks of the thread that audited a package, and returns a line for the report.
async fn propose_fix(codex: &Codex, package: &str, id: &ThreadId, turn: &TurnOptions) -> String {
    let proposals = ["smallest", "safest", "fastest"].map(|goal| {
        let fork = codex.fork_thread(id, options(package));
        let prompt = format!("Propose the {goal} fix.");
        Box::pin(async move { fork.run_with(prompt, turn.clone()).await })
    });
    // The first answer wins. Dropping the other two futures cancels their turns.
    match select_ok(proposals).await {
        Ok((winner, _losers)) => format!("{package}: fix: {:?}", winner.final_response()),
        Err(error) => format!("{package}: no fix: {error}"),
    }
}

async fn inspect(thread: &Thread, turn: &TurnOptions) -> Result<Verdict> {
    thread
        .run_with("Search this package for unsafe code.", turn.clone())
        .await?;
    let (verdict, _) = thread.run_typed("Give your verdict.", turn.clone()).await?;
    Ok(verdict)
}

fn options(package: &str) -> ThreadOptions {
    ThreadOptions::new()
        .label(package)
        .working_directory(package)
        .skip_git_repo_check(true)
        .sandbox_mode(SandboxMode::ReadOnly)
}

async fn show_progress(mut events: Events) {
    while let Some(delivery) = events.recv().await {
        let label = delivery.label().unwrap_or_default();
        for event in delivery.events() {
            if let Some(Item::CommandExecution(execution)) = event.item() {
                eprintln!("{label}: {:?} {:?}", execution.status, execution.command);
            }
        }
    }
}
