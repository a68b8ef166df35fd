//! A daemon that works on a tracker's issues in the current folder, and goes on after it is killed.
//!
//!     cargo run --example daemon --features app-server,journal,schemars -- STATE [AFTER]
//!
//! It prints each delivery as a line of JSON. After a restart, give the last `sequence` that you have
//! read as `AFTER`. It reads commands from stdin until that ends. They name a turn by its `turn-id`:
//!
//!     {"issue": {"number": 7, "tenant": "acme", "text": "The cart is slow."}}
//!     {"steer": [3, "Leave the schema alone."]}
//!     {"decide": [3, "the approval's id", "accept"]}
//!     {"budget": ["acme", 2000000]}
//!
//! What a tenant has spent outlasts a restart. A changed budget does not, so send that again.

use std::time::Duration;

use codex_supervisor::SandboxMode::{ReadOnly, WorkspaceWrite};
use codex_supervisor::journal::Journal;
use codex_supervisor::{
    CodexOptions, Decision, Group, GroupOptions, Input, ThreadOptions, Tool, Transport, TurnId,
    TurnOptions,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Command {
    Issue(Issue),
    Steer(TurnId, String),
    Decide(TurnId, String, Decision),
    Budget(String, u64),
}

#[derive(Deserialize, Serialize)]
struct Issue {
    number: u64,
    tenant: String,
    text: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Job {
    name: String,
    task: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let state = args.next().ok_or("usage: daemon STATE [AFTER]")?;
    let after = args.next().map_or(Ok(0), |number| number.parse())?;
    let client = CodexOptions::new().transport(Transport::SharedAppServer);
    let journal = Journal::open(state, client)?;
    let limits = GroupOptions::new()
        .max_running_turns(1)
        .token_budget(1_000_000);
    let tenants = ["acme", "globex"].map(|name| journal.codex().group(name, limits.clone()));
    let spawn = |command| {
        let work = obey(command, journal.clone(), tenants.to_vec());
        tokio::spawn(async { work.await.unwrap_or_else(|error| eprintln!("{error}")) });
    };

    // An issue is its thread's note until it is closed, so the open ones go on from where they were.
    for name in journal.names().await? {
        let record = journal.thread(name, ThreadOptions::new()).record().await?;
        if let Some(Ok(issue)) = record.map(|record| serde_json::from_value(record.note)) {
            spawn(Command::Issue(issue));
        }
    }

    let mut deliveries = journal.deliveries(after);
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        tokio::select! {
            delivery = deliveries.recv() => println!("{}", json!(delivery?)),
            line = lines.next_line() => match line?.map(|line| serde_json::from_str(&line)) {
                Some(Ok(command)) => spawn(command),
                Some(Err(cause)) => eprintln!("that is no command: {cause}"),
                None => break,
            },
        }
    }
    journal.close().await;
    Ok(())
}

async fn obey(command: Command, journal: Journal, tenants: Vec<Group>) -> Result<()> {
    let turn = |id| journal.codex().turn(id).ok_or("that turn has ended");
    let tenant = |name: &str| {
        let found = tenants.iter().find(|group| group.name() == name);
        found.ok_or("there is no such tenant")
    };
    match command {
        Command::Issue(issue) => solve(&journal, tenant(&issue.tenant)?, issue).await?,
        Command::Steer(id, text) => turn(id)?.steer(text).await?,
        Command::Decide(id, approval, decision) => _ = turn(id)?.decide(&approval, decision),
        Command::Budget(name, tokens) => tenant(&name)?.set_token_budget(Some(tokens)),
    }
    Ok(())
}

async fn solve(journal: &Journal, tenant: &Group, issue: Issue) -> Result<()> {
    let name = format!("issue-{}", issue.number);
    let base = ThreadOptions::new().group(tenant);
    let role = |text, mode| base.clone().instructions(text).sandbox_mode(mode);
    let options = || TurnOptions::new().stall_timeout(Duration::from_secs(600));

    let worker = role("You carry out one task.", WorkspaceWrite).hold_approvals();
    let (workers, prefix) = (journal.clone(), name.clone());
    let delegate = Tool::typed("delegate", "Has a worker do a task.", move |job: Job| {
        let thread = workers.thread(format!("{prefix}/{}", job.name), worker.clone());
        async move {
            let outcome = thread.run("work", job.task, options()).await;
            let (turn, _) = outcome.map_err(|error| error.to_string())?;
            Ok(turn.final_response().to_owned())
        }
    });

    let planner = role("You plan, and delegate all work.", ReadOnly).tool(delegate);
    let planner = journal.thread(&name, planner);
    if planner.record().await?.is_none() {
        planner.set_note(json!(issue)).await?;
    }
    let input = Input::from("Solve this issue.").untrusted("tracker", issue.text);
    planner.run("plan", input, options()).await?;

    let reviewer = role("You review the work of others.", ReadOnly);
    let reviewer = planner.fork(format!("{name} review"), reviewer).await?;
    let verdict = reviewer.run_typed::<bool>("verdict", "Is it solved?", options());
    let (is_solved, ..) = verdict.await?;
    planner.set_note(json!({"is-solved": is_solved})).await?;
    journal.prune(Duration::from_secs(30 * 24 * 3600)).await?;
    Ok(())
}
