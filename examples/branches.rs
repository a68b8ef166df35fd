//! Turns a table of packages into one green branch, in a repository that it generates. One package needs a
//! second round, and one never passes. Two conflict in the changelog, and two break only together, so their
//! agents repair them. Run it with `scripts/demo`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use codex_supervisor::tasks::{Landing, ListReader, RunOptions, Runner};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{SandboxMode, ThreadOptions};

/// Each has a program and the output that its test expects.
const PACKAGES: [(&str, &str, &str); 4] = [
    ("billing", "old_log paid\n", "[log] paid\n"),
    (
        "search",
        "old_log indexed\nold_warn slow\n",
        "[log] indexed\n[log] slow\n",
    ),
    ("reports", "old_log sent\n", "[log] sent\n"),
    ("legacy", "old_log started\n", "OLD: started\n"),
];

const TEST: &str = r#"log() { echo "[log] $*"; }
. "$1/main.sh" 2>&1 | diff "$1/expected.txt" -
"#;

/// The check of the whole project: each package that has been moved passes, and has a channel of its own.
const TEST_ALL: &str = r#"for id in $(grep -l '^log' */main.sh | cut -d/ -f1); do sh test.sh $id || exit; done
! cat */channel 2>/dev/null | sort | uniq -d | sed 's/^/error: two packages have the channel /' | grep .
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [codex_path, folder] = &arguments[..] else {
        return Err("usage: branches PATH_OF_CODEX NEW_FOLDER".into());
    };
    let repository = folder.join("repository");
    let home = folder.join("home");
    fs::create_dir(folder)?;
    fs::create_dir(&home)?;
    generate_repository(&repository)?;
    let model = ScriptedModel::start(scripted_model)?;

    let tasks = ListReader::new()
        .name("{id}")
        .prompt("Move {path} to the new logger.")
        .worktree(true)
        .check("sh test.sh {id}")
        .require_change(true)
        .read(repository.join("packages.csv"))?;
    let thread = ThreadOptions::new()
        .sandbox_mode(choose_sandbox(codex_path, &home)?)
        .working_directory(&repository);
    let options = RunOptions::new()
        .codex(model.codex_options(home).codex_path(codex_path))
        .thread(thread)
        .state(folder.join("state"))
        .land(Landing::new("all").check("sh test-all.sh"));

    let mut runner = Runner::new(tasks, options)?;
    while let Some(result) = runner.next_result().await? {
        if let Some(reason) = &result.landing_error {
            return Err(format!("{} has not landed: {reason}", result.name).into());
        }
        if let Some(commit) = &result.landed {
            println!("{}: landed on all as {commit:.7}", result.name);
            continue;
        }
        let (Some(branch), Some(check)) = (&result.branch, &result.check) else {
            return Err(format!("{} was never checked: {:?}", result.name, result.error).into());
        };
        let verdict = if check.passed {
            "passed"
        } else {
            "still failed"
        };
        println!(
            "{}: {} on {branch}; the check {verdict} in round {}",
            result.name, result.status, check.rounds
        );
    }
    runner.close().await;
    Ok(())
}

/// Not every machine can run the CLI's sandbox. The script's commands are harmless without it.
fn choose_sandbox(codex_path: &Path, home: &Path) -> Result<SandboxMode, Box<dyn Error>> {
    let mut probe = Command::new(codex_path);
    probe.args(["sandbox", "true"]).env("CODEX_HOME", home);
    if probe.output()?.status.success() {
        println!("Agents and checks run in the CLI's sandbox, in the mode workspace-write.");
        Ok(SandboxMode::WorkspaceWrite)
    } else {
        println!("The CLI's sandbox does not work on this machine, so this runs without it.");
        Ok(SandboxMode::DangerFullAccess)
    }
}

fn generate_repository(root: &Path) -> Result<(), Box<dyn Error>> {
    let mut table = "id,path\n".to_owned();
    for (id, program, expected) in PACKAGES {
        fs::create_dir_all(root.join(id))?;
        fs::write(root.join(id).join("main.sh"), program)?;
        fs::write(root.join(id).join("expected.txt"), expected)?;
        table += &format!("{id},{id}/main.sh\n");
    }
    fs::write(root.join("packages.csv"), table)?;
    fs::write(root.join("test.sh"), TEST)?;
    fs::write(root.join("test-all.sh"), TEST_ALL)?;
    fs::write(root.join("CHANGELOG.md"), "# Changes\n")?;

    for arguments in [
        "init --initial-branch=main",
        "add .",
        "commit --no-gpg-sign --no-verify -m Begin",
    ] {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=demo", "-c", "user.email=demo@localhost"]);
        let output = git.args(arguments.split(' ')).current_dir(root).output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    Ok(())
}

/// It overlooks `old_warn` until the check shows it, and has no idea what `legacy` needs.
fn scripted_model(request: &Request) -> Reply {
    let path = request.prompts()[0].split(' ').nth(1).unwrap_or_default();
    let id = path.split('/').next().unwrap_or_default();
    let replace = |call| format!("sed -i s/{call}/log/ {path}");
    let note = format!("echo '- {id} has the new logger.' >>CHANGELOG.md");
    let take_channel = |number| format!("echo {number} >{id}/channel");
    let command = match (request.prompt(), id) {
        _ if !request.tool_outputs().is_empty() => {
            return Reply::say(format!("{id} now calls the new logger."));
        }
        (prompt, "billing") if prompt.starts_with("Move") => {
            [replace("old_log"), note, take_channel(1)].join("; ")
        }
        (prompt, "search") if prompt.starts_with("Move") => [replace("old_log"), note].join("; "),
        (prompt, _) if prompt.starts_with("Move") => {
            [replace("old_log"), take_channel(1)].join("; ")
        }
        (prompt, _) if prompt.contains("old_warn") => replace("old_warn"),
        (prompt, _) if prompt.contains("conflict markers") => {
            println!("{id}: conflicts in CHANGELOG.md, and its agent keeps both lines");
            "sed -i '/^[<=>]/d' CHANGELOG.md".to_owned()
        }
        (prompt, _) if prompt.contains("have the channel 1") => {
            println!("{id}: breaks together with billing, and its agent takes another channel");
            take_channel(2)
        }
        _ => return Reply::say("It looks right to me."),
    };
    Reply::shell(&command)
}
