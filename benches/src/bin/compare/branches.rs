//! Tasks with a worktree, a check and a branch, beside plain Git. Each adds one file.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use codex_supervisor_benches::{MODE, sibling};
use serde_json::json;
use tempfile::TempDir;

use crate::plan::{Metrics, scratch};

pub const PLAIN_GIT: &str = "git";

const FILES: usize = 100;

pub fn with_plain_git(count: usize) -> Metrics {
    let folder = folder_with_repository();
    let repository = folder.path().join("repository");
    let worktree = folder.path().join("worktree");
    let start = Instant::now();
    for index in 0..count {
        git(
            &repository,
            &format!("worktree add ../worktree -b codex/{index}"),
        );
        fs::write(worktree.join(format!("new-{index}")), index.to_string()).unwrap();
        git(&worktree, "add --all");
        git(&worktree, "commit --message work");
        git(&repository, "worktree remove ../worktree");
    }
    millis_each(start, count)
}

pub fn one_at_a_time(count: usize) -> Metrics {
    run(count, 1, |_| Vec::new())
}

/// In each ten tasks, eight come after the first, and the last merges two of those.
pub fn with_dependencies(count: usize) -> Metrics {
    run(count, 32, |index| match index % 10 {
        0 => Vec::new(),
        9 => vec![index - 2, index - 1],
        place => vec![index - place],
    })
}

/// It fails unless every task completes, so also at any lock error of Git's.
fn run(count: usize, jobs: usize, dependencies: fn(usize) -> Vec<usize>) -> Metrics {
    let folder = folder_with_repository();
    let repository = folder.path().join("repository");
    let task = |index: usize| {
        let after: Vec<_> = dependencies(index).iter().map(usize::to_string).collect();
        json!({"name": index.to_string(), "prompt": "go", "after": after})
    };
    let tasks = json!(Vec::from_iter((0..count).map(task)));
    fs::write(folder.path().join("tasks.json"), tasks.to_string()).unwrap();

    let mut command = command(&env::var("SUPERVISOR").unwrap(), &repository);
    command.args("run ../tasks.json --state ../state --worktree --require-change".split(' '));
    command.args(["--check", "true", "--sandbox", "danger-full-access"]);
    command
        .args(["--jobs", &jobs.to_string(), "--codex"])
        .arg(sibling("cheap-codex"));
    command.env(MODE, "edit 0").stderr(Stdio::null());
    command.stdout(File::create(folder.path().join("out")).unwrap());
    let start = Instant::now();
    assert!(command.status().unwrap().success());
    let metrics = millis_each(start, count);

    assert_eq!(
        git(&repository, "branch --no-merged main").lines().count(),
        count
    );
    assert_eq!(git(&repository, "worktree list").lines().count(), 1);
    metrics
}

fn millis_each(start: Instant, count: usize) -> Metrics {
    let millis = start.elapsed().as_secs_f64() * 1e3 / count as f64;
    Metrics::from([("millis".into(), millis)])
}

pub fn folder_with_repository() -> TempDir {
    let folder = scratch();
    let repository = folder.path().join("repository");
    for index in 0..FILES {
        let package = repository.join(format!("package-{}", index % 10));
        fs::create_dir_all(&package).unwrap();
        fs::write(
            package.join(index.to_string()),
            format!("{index}\n").repeat(500),
        )
        .unwrap();
    }
    for arguments in [
        "init --initial-branch main",
        "config user.name bench",
        "config user.email bench@localhost",
        "add --all",
        "commit --message first",
    ] {
        git(&repository, arguments);
    }
    folder
}

pub fn git(folder: &Path, arguments: &str) -> String {
    let output = command("git", folder)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("PATH", env::var("PATH").unwrap());
    command
}
