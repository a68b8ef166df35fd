//! Notices a run whose agents could overwrite each other's edits.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::tasks::host::Sandbox;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::{Graph, Task};
use crate::tasks::store::TaskStatus;

/// `statuses` say how far earlier runs got. It blocks.
pub(super) fn note_on_shared_checkout(
    tasks: &[Task],
    graph: &Graph,
    statuses: &BTreeMap<String, TaskStatus>,
    options: &RunOptions,
) -> Option<String> {
    if options.job_count() == 1 || options.has_cluster() {
        return None;
    }
    let mut checkouts = HashMap::new();
    let mut writers: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
    for (index, task) in tasks.iter().enumerate() {
        if task.has_worktree()
            || matches!(
                statuses.get(task.name()),
                Some(TaskStatus::Completed | TaskStatus::NotNeeded)
            )
        {
            continue;
        }
        // Reading the config for each task would slow a long list.
        let own_config = task.has_overrides().then_some(index);
        let key = (
            options.directory_of(task),
            task.own_sandbox_mode(),
            own_config,
        );
        let checkout = checkouts.entry(key).or_insert_with(|| {
            checkout_of(&options.directory_of(task)).filter(|_| may_write(task, options))
        });
        if let Some(checkout) = checkout {
            writers.entry(checkout.clone()).or_default().push(index);
        }
    }
    let mut all = writers.values();
    all.any(|writers| !run_one_after_another(writers, graph)).then(|| {
        "several agents may write in one checkout at once, and overwrite each other's edits: set \
         Task::worktree to give each a checkout and a branch of its own"
            .to_owned()
    })
}

fn checkout_of(directory: &Path) -> Option<PathBuf> {
    let directory = directory.canonicalize().ok()?;
    let is_root =
        |folder: &&Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
    directory.ancestors().find(is_root).map(Path::to_owned)
}

fn may_write(task: &Task, options: &RunOptions) -> bool {
    let sandbox = Sandbox::new(&options.codex, &options.thread_options_for(task), None);
    sandbox.is_ok_and(|sandbox| !sandbox.permissions.is_read_only())
}

/// Whether one chain of the graph leads through all of these tasks, whose positions are sorted.
fn run_one_after_another(tasks: &[usize], graph: &Graph) -> bool {
    if tasks.len() < 2 {
        return true;
    }
    let mut awaited = Vec::from_iter(graph.dependencies.iter().map(Vec::len));
    let mut ready = Vec::from_iter((0..awaited.len()).filter(|&index| awaited[index] == 0));
    // For each task, the most of those tasks that a chain up to it has.
    let mut counts = vec![0; awaited.len()];
    while let Some(index) = ready.pop() {
        counts[index] += usize::from(tasks.binary_search(&index).is_ok());
        for &later in &graph.dependents[index] {
            counts[later] = counts[later].max(counts[index]);
            awaited[later] -= 1;
            if awaited[later] == 0 {
                ready.push(later);
            }
        }
    }
    counts.contains(&tasks.len())
}
