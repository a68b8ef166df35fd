//! Lands tasks on real Git, with a stand-in for the CLI and a check that costs nothing. It counts the runs of the
//! check among 100 changes, and times the landing of each number of changes that is given as an argument.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use codex_supervisor::tasks::{Landing, RunOptions, Runner, Task, TaskResult};
use codex_supervisor::{CodexOptions, SandboxMode, ThreadOptions};
use codex_supervisor_benches::git::sh;
use codex_supervisor_benches::{MODE, sibling};
use tempfile::TempDir;

/// The repository has so many folders, each with so many files.
const FOLDERS: usize = 100;
const FILES_IN_FOLDER: usize = 20;
const PLACEMENTS: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let sizes: Vec<usize> = env::args().skip(1).map(|it| it.parse().unwrap()).collect();
    let mut with_bad_changes = String::new();
    println!("| Changes that land | Runs of the check | Wall ms a change |\n|--:|--:|--:|");
    for size in sizes {
        let project = Project::with_finished_tasks(size).await;
        let (landed, time) = project.land("true").await;
        assert_eq!(landed, size);
        let millis = time.as_secs_f64() * 1000.0 / size as f64;
        println!(
            "| {size} | {} | {millis:.1} |",
            project.checked_trees().len()
        );
        if size == 100 {
            with_bad_changes = count_runs_with_three_bad(&project).await;
        }
    }
    println!("\n{with_bad_changes}");
}

/// Returns a sentence.
async fn count_runs_with_three_bad(project: &Project) -> String {
    let mut rng = fastrand::Rng::with_seed(25);
    let base = sh(&project.path("repository"), "git rev-parse main^{tree}");
    let (mut counts, mut all_runs) = (Vec::new(), 0);
    for _ in 0..PLACEMENTS {
        let bad = rng.choose_multiple(&project.files, 3);
        let lacks = Vec::from_iter(bad.iter().map(|file| format!("[ ! -e {file} ]")));
        assert_eq!(project.land(&lacks.join(" && ")).await.0, 97);
        let trees = project.checked_trees();
        all_runs += trees.len();
        // A confirmation is a second run on the same tree.
        let first_runs = HashSet::<_>::from_iter(trees.iter().filter(|tree| **tree != base));
        counts.push(first_runs.len());
    }
    counts.sort_unstable();
    let mean = |sum: usize| sum as f64 / PLACEMENTS as f64;
    format!(
        "100 changes, 3 bad: a mean of {:.1} runs ({} to {}), or {:.1} with the base and confirmations",
        mean(counts.iter().sum()),
        counts[0],
        counts[PLACEMENTS - 1],
        mean(all_runs)
    )
}

struct Project {
    folder: TempDir,
    size: usize,
    /// The file that each task has added.
    files: Vec<String>,
}

impl Project {
    async fn with_finished_tasks(size: usize) -> Self {
        let mut project = Self {
            folder: tempfile::tempdir_in("/var/tmp").unwrap(),
            size,
            files: Vec::new(),
        };
        let root = project.path("repository");
        for number in 0..FOLDERS * FILES_IN_FOLDER {
            let folder = root.join(format!("package-{}", number % FOLDERS));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(number.to_string()), number.to_string()).unwrap();
        }
        sh(
            &root,
            "git init -q -b main; git add .; git commit -qm first",
        );
        let results = project.run(project.options()).await;
        let files = results
            .into_iter()
            .flat_map(|(result, _)| result.files_changed.unwrap());
        project.files = files.collect();
        project.files.sort_by_cached_key(|file| {
            file.split(['-', '/'])
                .nth(1)
                .unwrap()
                .parse::<usize>()
                .unwrap()
        });
        project
    }

    fn path(&self, name: impl AsRef<Path>) -> std::path::PathBuf {
        self.folder.path().join(name)
    }

    fn options(&self) -> RunOptions {
        let codex = CodexOptions::new().codex_path(sibling("cheap-codex"));
        let thread = ThreadOptions::new().sandbox_mode(SandboxMode::DangerFullAccess);
        RunOptions::new()
            .codex(codex.env(MODE, "edit 0"))
            .thread(thread.working_directory(self.path("repository")))
            .state(self.path("state"))
    }

    /// Each result has the time at which it came.
    async fn run(&self, options: RunOptions) -> Vec<(TaskResult, Instant)> {
        let task_for = |number: usize| {
            let folder = self.path(format!("repository/package-{}", number % FOLDERS));
            Task::new(format!("task-{number}"), "Add a file.")
                .worktree(true)
                .working_directory(folder)
        };
        let mut runner = Runner::new((0..self.size).map(task_for), options).unwrap();
        let mut results = Vec::new();
        while let Some(result) = runner.next_result().await.unwrap() {
            results.push((result, Instant::now()));
        }
        runner.close().await;
        results
    }

    /// Returns how many tasks have landed, and the time from the last task's end to the last decision.
    async fn land(&self, check: &str) -> (usize, Duration) {
        let log = self.path("checks");
        fs::write(&log, "").unwrap();
        let check = format!("git rev-parse HEAD^{{tree}} >>{log:?}; {check}");
        let landing = Landing::new("all").check(check).rounds(0);
        let results = self.run(self.options().land(landing)).await;
        let landed = results.iter().filter(|(it, _)| it.landed.is_some());
        (
            landed.count(),
            results[results.len() - 1].1 - results[self.size - 1].1,
        )
    }

    fn checked_trees(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("checks")).unwrap();
        log.lines().map(str::to_owned).collect()
    }
}
