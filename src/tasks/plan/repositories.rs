//! Finds the repository of each task that has a worktree, and checks that its branch is free. It
//! only reads.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::changes::EarlierRuns;
use crate::tasks::error::Problems;
use crate::tasks::git::Checkout;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;
use crate::tasks::workspace::{FoundCheckout, Place, ProjectFiles, Repositories, UnfitFolders};
use crate::transport::InstructionSources;

impl Repositories {
    /// It adds new bases to the run's record, and a note for each that has moved since it was kept.
    /// `others` are tasks that are in the run already, and may have yet to make their branches.
    pub(super) fn find(
        tasks: &[Task],
        others: &[&Task],
        options: &RunOptions,
        earlier: &mut EarlierRuns,
    ) -> Result<Self> {
        let mut found = Self::default();
        let all_tasks = || tasks.iter().chain(others.iter().copied());
        if all_tasks().any(|task| options.needs_repository(task)) {
            found.unfit_folders = UnfitFolders::writable_by(all_tasks(), options)?;
        }
        // Asking Git for each task would take seconds for a long list.
        let mut checkouts_by_root = HashMap::new();
        for (index, task) in tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| options.needs_repository(task))
        {
            let directory = options
                .directory_of(task)
                .canonicalize()
                .with_context(|| task.in_words())?;
            let root = directory
                .ancestors()
                .find(|folder| folder.join(".git").exists())
                .unwrap_or(&directory);
            let checkout = match checkouts_by_root.get(root) {
                Some(&checkout) => checkout,
                None => found.add_checkout(&directory, options, earlier)?,
            };
            checkouts_by_root.insert(root.to_owned(), checkout);

            let subfolder = directory.strip_prefix(&found.checkouts[checkout].checkout.root);
            let subfolder = subfolder
                .with_context(|| format!("{directory:?} is outside its repository's working tree"))?
                .to_owned();
            found.places.insert(
                index,
                Place {
                    checkout,
                    subfolder,
                },
            );
        }
        ensure!(
            !options.has_cluster() || earlier.run_record.bases.len() == 1,
            "with --temporal, the run needs tasks that are all in one repository, as it has one remote"
        );
        found.check_branches(tasks, others, earlier)?;
        Ok(found)
    }

    fn add_checkout(
        &mut self,
        directory: &Path,
        options: &RunOptions,
        earlier: &mut EarlierRuns,
    ) -> Result<usize> {
        let checkout = Checkout::containing(directory).map_err(|cause| {
            if options.has_cluster() {
                return anyhow!("workers get their files by Git: {cause}");
            }
            refused(cause)
        })?;
        let root = checkout.root.to_string_lossy().into_owned();
        let reference = options.base.as_deref().unwrap_or("HEAD");
        let base = match (
            earlier.run_record.bases.get(&root),
            checkout.resolve(reference),
        ) {
            (None, resolved) => resolved.map_err(refused)?,
            (Some(kept), resolved) => {
                if resolved.ok().as_ref() != Some(kept) {
                    earlier.notes.push(format!(
                        "tasks still start from {kept}, which this --state has kept as its base, though {reference:?} is another commit"
                    ));
                }
                kept.clone()
            }
        };
        earlier.run_record.bases.insert(root, base.clone());

        // Tools such as Node and Cargo search parent folders, so a check in a worktree inside the
        // user's checkout could test that checkout's files.
        self.unfit_folders.add(&checkout.root);
        let thread = options.thread.clone().working_directory(directory);
        let sources = InstructionSources::of(&options.codex, &thread)?;
        let project_files = ProjectFiles::of(&checkout, &sources.file_names, &sources.codex_home);
        self.checkouts.push(FoundCheckout {
            project_files: project_files.map_err(refused)?,
            checkout,
            base,
        });
        Ok(self.checkouts.len() - 1)
    }

    fn check_branches(
        &self,
        tasks: &[Task],
        others: &[&Task],
        earlier: &EarlierRuns,
    ) -> Result<()> {
        let mut taken_by_repository = HashMap::new();
        for FoundCheckout { checkout, .. } in &self.checkouts {
            let taken: &mut TakenNames = taken_by_repository.entry(&checkout.git_dir).or_default();
            for branch in checkout.branches().map_err(refused)? {
                taken.insert(&branch, "which exists and is not this run's".to_owned());
            }
            for task in others {
                if let Some(branch) = task.branch_name() {
                    taken.insert(
                        &branch,
                        format!("which is that of the task {:?}", task.name),
                    );
                }
            }
        }

        let with_advice = |problems| {
            anyhow!(
                "{problems}\nChoose other names with --branch, or delete the branches that are in the way. \
                 If a killed run has left one checked out, `git worktree list` shows where."
            )
        };
        let mut problems = Problems::default();
        // The tasks that have their branch go first, so that a new one is blamed for a clash.
        let mut places: Vec<_> = self.places.iter().collect();
        places.sort_by_key(|(index, _)| !earlier.tasks_with_branch.contains(index));
        for (index, place) in places {
            let task = &tasks[*index];
            let Some(branch) = task.branch_name() else {
                continue;
            };
            let taken = taken_by_repository
                .entry(&self.checkouts[place.checkout].checkout.git_dir)
                .or_default();
            if !earlier.tasks_with_branch.contains(index)
                && let Some(obstacle) = taken.obstacle_to(&branch)
            {
                problems
                    .add(format!(
                        "{} cannot have the branch {branch:?}, {obstacle}",
                        task.in_words()
                    ))
                    .map_err(with_advice)?;
            } else {
                taken.insert(
                    &branch,
                    format!("which is that of the task {:?}", task.name),
                );
            }
        }
        problems.check().map_err(with_advice)
    }
}

/// The fault is in what the user has asked for, and not in the client.
fn refused(cause: crate::Error) -> anyhow::Error {
    anyhow!("{cause}")
}

/// Branches are files to Git, so `a` and `a/b` cannot both exist.
#[derive(Default)]
struct TakenNames {
    /// Each has a clause that says whose it is.
    branches: HashMap<String, String>,
    /// Each has one of the branches in it.
    folders: HashMap<String, String>,
}

impl TakenNames {
    fn insert(&mut self, branch: &str, owner: String) {
        for folder in folders_of(branch) {
            self.folders.insert(folder.to_owned(), branch.to_owned());
        }
        self.branches.insert(branch.to_owned(), owner);
    }

    fn obstacle_to(&self, branch: &str) -> Option<String> {
        if let Some(owner) = self.branches.get(branch) {
            return Some(owner.clone());
        }
        let below = self.folders.get(branch).map(String::as_str);
        let other = below
            .or_else(|| folders_of(branch).find(|folder| self.branches.contains_key(*folder)))?;
        Some(format!(
            "as Git cannot keep it beside {other:?}, {}",
            self.branches.get(other)?
        ))
    }
}

fn folders_of(branch: &str) -> impl Iterator<Item = &str> {
    branch.match_indices('/').map(|(end, _)| &branch[..end])
}
