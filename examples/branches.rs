//! Turns a table of packages into checked branches, in a repository that it generates. One package
//! needs a second round, and one never passes. Run it with `scripts/demo`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use codex_supervisor::tasks::{ListReader, RunOptions, Runner};
use codex_supervisor::testing::{Reply, Request, ScriptedModel};
use codex_supervisor::{SandboxMode, ThreadOptions};

/// Each has a program and the output that its test expects.
const PACKAGES: [(&str, &str, &str); 3] = [
    ("billing", "old_log paid\n", "[log] paid\n"),
    (
        "search",
        "old_log indexed\nold_warn slow\n",
        "[log] indexed\n[log] slow\n",
    ),
    ("legacy", "old_log started\n", "OLD: started\n"),
];

const TEST: &str = r#"log() { echo "[log] $*"; }
. "$1/main.sh" 2>&1 | diff "$1/expected.txt" -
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
        .state(folder.join("state"));

    let mut runner = Runner::new(tasks, options)?;
    while let Some(result) = runner.next_result().await? {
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

/// It overlooks `old_warn` until the check shows it, and has no idea about anything else.
fn scripted_model(request: &Request) -> Reply {
    let path = request.prompts()[0].split(' ').nth(1).unwrap_or_default();
    let replace = |call| Reply::shell(&format!("sed -i s/{call}/log/ {path}"));
    match request.prompt() {
        _ if !request.tool_outputs().is_empty() => Reply::say("Done."),
        prompt if prompt.starts_with("Move") => replace("old_log"),
        prompt if prompt.contains("old_warn") => replace("old_warn"),
        _ => Reply::say("It looks right to me."),
    }
}
