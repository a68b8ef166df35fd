//! Goes from a table to merged pull requests on a Gitea, by way of a review, a reviewer's own commit and a repair.
//! Run it with `scripts/demo --forge`, which starts the server and sets `GITEA_TOKEN` and `REVIEWER_TOKEN`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use codex_supervisor::tasks::{ListReader, PublishOptions, RunOptions, Runner, publish};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{SandboxMode, ThreadOptions};
use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const GENERATE_REPOSITORY: &str = r#"
git init --quiet --initial-branch=main
git config user.name demo; git config user.email demo@localhost; git config commit.gpgSign false
git config credential.helper ''; git config --add credential.helper '!echo username=author; echo password=$GITEA_TOKEN; :'
printf 'id\nbilling\nsearch\n' >packages.csv
echo 'old_log paid' >billing.sh; echo 'old_log indexed' >search.sh
git add .; git commit --quiet --no-verify -m Begin
git remote add origin "$1/author/r.git"; git push --quiet --no-verify origin main"#;

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [codex_path, server, folder] = &arguments[..] else {
        return Err("usage: pull_requests PATH_OF_CODEX URL_OF_GITEA NEW_FOLDER".into());
    };
    let [repository, home, state] =
        ["repository", "home", "state"].map(|name| PathBuf::from(folder).join(name));
    fs::create_dir_all(&repository)?;
    fs::create_dir(&home)?;
    let author = Account::new(server, "GITEA_TOKEN")?;
    let reviewer = Account::new(server, "REVIEWER_TOKEN")?;
    author.call("POST", "/user/repos", json!({"name": "r"}))?;
    author.call(
        "PUT",
        "/repos/author/r/collaborators/reviewer",
        json!({"permission": "write"}),
    )?;
    run_script(&repository, GENERATE_REPOSITORY, server)?;

    let model = ScriptedModel::start(scripted_model)?;
    let thread = ThreadOptions::new()
        .sandbox_mode(choose_sandbox(codex_path, &home)?)
        .working_directory(&repository);
    let options = RunOptions::new()
        .codex(model.codex_options(home).codex_path(codex_path))
        .thread(thread)
        .state(&state);
    run(&repository, &options).await?;
    publish_and_tell(&state)?;

    println!("\nA reviewer adds a commit to billing's pull request, and asks for a change.");
    let note = json!({"branch": "codex/billing", "content": "QmlsbGluZyBsb2dzLgo=", "message": "Add a note"});
    reviewer.call("POST", "/repos/author/r/contents/NOTES.md", note)?;
    let review = json!({"event": "REQUEST_CHANGES", "body": "Log the amount too."});
    reviewer.call("POST", "/repos/author/r/pulls/1/reviews", review)?;
    publish_and_tell(&state)?;
    run(&repository, &options).await?;
    publish_and_tell(&state)?;

    println!("\nThe reviewer merges both.");
    reviewer.merge(1, "billing: use the new logger")?;
    reviewer.merge(2, "search: use the new logger")?;
    publish_and_tell(&state)?;
    run_script(
        &repository,
        "git pull --quiet --ff-only origin main; grep -q AMOUNT billing.sh; test -e NOTES.md",
        "",
    )
}

async fn run(repository: &Path, options: &RunOptions) -> Result {
    let tasks = ListReader::new()
        .name("{id}")
        .prompt("Move {id}.sh to the new logger.")
        .worktree(true)
        .check("grep ^log {id}.sh")
        .read(repository.join("packages.csv"))?;
    println!("\nRunning the tasks:");
    let mut runner = Runner::new(tasks, options.clone())?;
    while let Some(result) = runner.next_result().await? {
        println!("  {}: {}", result.name, result.status);
    }
    runner.close().await;
    Ok(())
}

fn publish_and_tell(state: &Path) -> Result {
    println!("\nPublishing:");
    Ok(publish(
        state,
        &PublishOptions::new().take_feedback(true),
        |published| {
            println!(
                "  {}: {:?}, {}",
                published.name,
                published.outcome,
                published.pull_request.unwrap_or_default()
            );
            for note in published.notes {
                println!("    {note}");
            }
            if published.feedback > 0 {
                println!("    its agent has been sent the review");
            }
        },
    )?)
}

fn scripted_model(request: &Request) -> Reply {
    let file = request.prompts()[0].split(' ').nth(1).unwrap_or_default();
    match (
        request.prompt().contains("Log the amount too."),
        request.tool_outputs().is_empty(),
    ) {
        (false, true) => Reply::shell(&format!("sed -i s/old_log/log/ {file}")),
        (false, false) => Reply::say(format!("{file} now calls the new logger.")),
        (true, true) => Reply::shell(&format!("sed -i 's/$/ $AMOUNT/' {file}")),
        (true, false) => Reply::say("It logs the amount too."),
    }
}

/// Not every machine can run the CLI's sandbox. The script's commands are harmless without it.
fn choose_sandbox(codex_path: &str, home: &Path) -> Result<SandboxMode> {
    let probe = Command::new(codex_path)
        .args(["sandbox", "true"])
        .env("CODEX_HOME", home)
        .output()?;
    Ok(if probe.status.success() {
        SandboxMode::WorkspaceWrite
    } else {
        SandboxMode::DangerFullAccess
    })
}

fn run_script(folder: &Path, script: &str, argument: &str) -> Result {
    let status = Command::new("sh")
        .args(["-ec", script, "sh", argument])
        .current_dir(folder)
        .status()?;
    Ok(status
        .success()
        .then_some(())
        .ok_or(format!("this has failed: {script}"))?)
}

/// It plays what a person would do in the browser.
struct Account {
    server: String,
    token: String,
}

impl Account {
    fn new(server: &str, variable: &str) -> Result<Self> {
        Ok(Self {
            server: server.to_owned(),
            token: env::var(variable)?,
        })
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Result {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{path}", self.server))
            .header("authorization", format!("token {}", self.token))
            .header("content-type", "application/json");
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        agent.run(request.body(body.to_string())?)?;
        Ok(())
    }

    /// A title without `WIP:` makes it ready. Gitea refuses a merge until it has looked for conflicts.
    fn merge(&self, number: u64, title: &str) -> Result {
        let path = format!("/repos/author/r/pulls/{number}");
        self.call("PATCH", &path, json!({"title": title}))?;
        let merge = || self.call("POST", &format!("{path}/merge"), json!({"Do": "squash"}));
        for _ in 0..300 {
            if merge().is_ok() {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(100));
        }
        merge()
    }
}
