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
use crate::real_cli::cpu_seconds_of_children;

pub const PLAIN_GIT: &str = "git";

/// The size of a repository, and how many ignored files its set-up adds.
#[derive(Clone, Copy)]
pub struct Size {
    files: usize,
    installed_files: usize,
}

pub const SMALL: Size = Size {
    files: 100,
    installed_files: 0,
};
pub const LARGE: Size = Size {
    files: 20_000,
    installed_files: 0,
};
pub const LARGE_WITH_SETUP: Size = Size {
    files: 20_000,
    installed_files: 30_000,
};

/// No package manager can install those files with less work.
const SETUP: &str = r#"cp -r "$PACKAGES" installed"#;

pub fn with_plain_git(count: usize, size: Size) -> Metrics {
    let folder = folder_with(size);
    let repository = folder.path().join("repository");
    let worktree = folder.path().join("worktree");
    measure(count, || {
        for index in 0..count {
            git(
                &repository,
                &format!("worktree add ../worktree -b codex/{index}"),
            );
            if size.installed_files > 0 {
                let mut setup = command("sh", &worktree);
                setup
                    .args(["-c", SETUP])
                    .env("PACKAGES", folder.path().join("packages"));
                assert!(setup.status().unwrap().success());
            }
            fs::write(worktree.join(format!("new-{index}")), index.to_string()).unwrap();
            git(&worktree, "add --all");
            git(&worktree, "commit --message work");
            git(&repository, "worktree remove ../worktree");
        }
    })
}

pub fn one_at_a_time(count: usize, size: Size) -> Metrics {
    run(count, size, 1, |_| Vec::new())
}

/// In each ten tasks, eight come after the first, and the last merges two of those.
pub fn with_dependencies(count: usize) -> Metrics {
    run(count, SMALL, 32, |index| match index % 10 {
        0 => Vec::new(),
        9 => vec![index - 2, index - 1],
        place => vec![index - place],
    })
}

/// It fails unless every task completes, so also at any lock error of Git's.
fn run(count: usize, size: Size, jobs: usize, dependencies: fn(usize) -> Vec<usize>) -> Metrics {
    let folder = folder_with(size);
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
    if size.installed_files > 0 {
        command
            .args(["--setup", SETUP])
            .env("PACKAGES", folder.path().join("packages"));
    }
    let metrics = measure(count, || assert!(command.status().unwrap().success()));

    assert_eq!(
        git(&repository, "branch --no-merged main").lines().count(),
        count
    );
    assert_eq!(git(&repository, "worktree list").lines().count(), 1);
    metrics
}

fn measure(count: usize, work: impl FnOnce()) -> Metrics {
    let (start, cpu_before) = (Instant::now(), cpu_seconds_of_children());
    work();
    let millis_each = |seconds: f64| seconds * 1e3 / count as f64;
    Metrics::from([
        ("millis".into(), millis_each(start.elapsed().as_secs_f64())),
        (
            "cpu-millis".into(),
            millis_each(cpu_seconds_of_children() - cpu_before),
        ),
    ])
}

fn write_files(folder: &Path, count: usize) {
    for index in 0..count {
        let package = folder.join(format!("package-{}", index / 10));
        fs::create_dir_all(&package).unwrap();
        fs::write(
            package.join(index.to_string()),
            format!("{index}\n").repeat(500),
        )
        .unwrap();
    }
}

pub fn folder_with(size: Size) -> TempDir {
    let folder = scratch();
    let repository = folder.path().join("repository");
    write_files(&repository, size.files);
    write_files(&folder.path().join("packages"), size.installed_files);
    fs::write(repository.join(".gitignore"), "/installed\n").unwrap();
    for arguments in [
        "init --initial-branch main",
        "config user.name bench",
        "config user.email bench@localhost",
        "add --all",
        "config gc.auto 0",
        "commit --message first",
        "gc",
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
