//! Audits the packages that you name, eight at a time: `cargo run --example audit -- crates/*`

use std::time::Duration;

use codex_supervisor::{
    Codex, CodexOptions, Events, Item, Result, RetryPolicy, SandboxMode, Thread,
};
use codex_supervisor::{ThreadOptions, TurnOptions, WhenSlow};
use futures_util::future::{join_all, select_ok};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    safe: bool,
    finding: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let packages: Vec<_> = std::env::args().skip(1).collect();
    let codex = Codex::new(
        CodexOptions::new()
            .max_running_turns(8)
            .token_budget(5_000_000),
    )?;
    let turn = TurnOptions::new()
        .stall_timeout(Duration::from_secs(300))
        .retry(RetryPolicy::new(5));
    tokio::spawn(show_progress(codex.events(WhenSlow::Skip)));
    tokio::select! {
        report = audit(&codex, &packages, &turn) => report.iter().for_each(|line| println!("{line}")),
        _ = tokio::signal::ctrl_c() => eprintln!("interrupted"),
    }
    codex.shutdown().await;
    println!(
        "{} tokens, {} unmetered attempts",
        codex.spend().usage.total_tokens(),
        codex.spend().unmetered
    );
    Ok(())
}

pub(crate) async fn audit(codex: &Codex, packages: &[String], turn: &TurnOptions) -> Vec<String> {
    let threads: Vec<_> = packages
        .iter()
        .map(|package| codex.start_thread(options(package)))
        .collect();
    let verdicts = join_all(threads.iter().map(|thread| inspect(thread, turn))).await;
    let mut report =
        Vec::from_iter(
            packages
                .iter()
                .zip(&verdicts)
                .map(|(package, verdict)| match verdict {
                    Ok(Verdict { safe: true, .. }) => format!("{package}: safe"),
                    Ok(Verdict { finding, .. }) => format!(
                        "{package}: unsafe: {:?}",
                        finding.as_deref().unwrap_or_default()
                    ),
                    Err(error) => format!("{package}: not audited: {error}"),
                }),
        );

    let first_unsafe = verdicts
        .iter()
        .position(|verdict| verdict.as_ref().is_ok_and(|verdict| !verdict.safe));
    if let Some((package, id)) =
        first_unsafe.and_then(|index| Some((&packages[index], threads[index].id()?)))
    {
        let forks = ["smallest", "safest", "fastest"].map(|goal| {
            let fork = codex.fork_thread(&id, options(package));
            Box::pin(async move {
                fork.run_with(format!("Propose the {goal} fix."), turn.clone())
                    .await
            })
        });
        // The first answer wins. Dropping the other two futures cancels their turns.
        report.push(match select_ok(forks).await {
            Ok((winner, _losers)) => format!("{package}: fix: {:?}", winner.final_response()),
            Err(error) => format!("{package}: no fix: {error}"),
        });
    }
    report
}

async fn inspect(thread: &Thread, turn: &TurnOptions) -> Result<Verdict> {
    thread
        .run_with("Search this package for unsafe code.", turn.clone())
        .await?;
    Ok(thread
        .run_typed("Give your verdict.", turn.clone())
        .await?
        .0)
}

fn options(package: &str) -> ThreadOptions {
    let options = ThreadOptions::new()
        .label(package)
        .working_directory(package)
        .skip_git_repo_check(true);
    options.sandbox_mode(SandboxMode::ReadOnly)
}

async fn show_progress(mut events: Events) {
    while let Some(delivery) = events.recv().await {
        for event in delivery.events() {
            if let Some(Item::CommandExecution(it)) = event.item() {
                eprintln!(
                    "{}: {:?} {:?}",
                    delivery.label().unwrap_or_default(),
                    it.status,
                    it.command
                );
            }
        }
    }
}
