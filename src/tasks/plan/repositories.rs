//! Finds the repository of each task that has a worktree, and checks that its branch is free. It
//! only reads.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::bases::{asks_for_new_base, choose_base, choose_own_base};
use super::changes::EarlierRuns;
use crate::tasks::error::{Error, Problems, Result, refuse_unless};
use crate::tasks::git::{Base, Checkout};
use crate::tasks::host::InstructionSources;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;
use crate::tasks::workspace::{FoundCheckout, Place, ProjectFiles, Repositories, UnfitFolders};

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
        let is_new_base_asked_for = asks_for_new_base(options, earlier);
        for group in group_by_root(tasks, options)? {
            let moved = |(index, _): &(usize, _)| earlier.moved_directories.get(index).cloned();
            let former_directory = group.iter().find_map(moved);
            let named_directory = options.directory_of(&tasks[group[0].0]);
            let checkout = find_checkout(&group[0].1, options)?.with_identity_in(&named_directory);
            let wish = (options, is_new_base_asked_for);
            let base = match &tasks[group[0].0].keys.base {
                Some(name) => choose_own_base(&checkout, name, earlier)?,
                None => choose_base(&checkout, former_directory.as_deref(), wish, earlier)?,
            };
            found.add_checkout(checkout, base, group, options)?;
        }
        refuse_unless!(
            !options.has_cluster() || earlier.run_record.bases.len() == 1,
            "with RunOptions::cluster, the run needs tasks that are all in one repository, as it has one remote"
        );
        found.check_branches(tasks, others, earlier)?;
        Ok(found)
    }

    /// `tasks` has the position and the working directory of each of the checkout's tasks.
    fn add_checkout(
        &mut self,
        checkout: Checkout,
        base: Base,
        tasks: Vec<(usize, PathBuf)>,
        options: &RunOptions,
    ) -> Result<()> {
        for (index, directory) in &tasks {
            let subfolder = directory.strip_prefix(&checkout.root).map_err(|_| {
                Error::Refused(format!(
                    "{directory:?} is outside its repository's working tree"
                ))
            })?;
            let place = Place {
                checkout: self.checkouts.len(),
                subfolder: subfolder.to_owned(),
            };
            self.places.insert(*index, place);
        }
        // Tools such as Node and Cargo search parent folders, so a check in a worktree inside the
        // user's checkout could test that checkout's files.
        self.unfit_folders.add(&checkout.root);
        let thread = options.thread.clone().working_directory(&tasks[0].1);
        let sources = InstructionSources::of(&options.codex, &thread)?;
        let project_files = ProjectFiles::of(&checkout, &sources.file_names, &sources.codex_home);
        self.checkouts.push(FoundCheckout {
            project_files: project_files.map_err(Error::refused)?,
            checkout,
            base,
        });
        Ok(())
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
            for branch in checkout.branches().map_err(Error::refused)? {
                let git_dir = checkout.git_dir.to_string_lossy().into_owned();
                if !earlier
                    .outgoing_branches
                    .contains(&(git_dir, branch.clone()))
                {
                    taken.insert(&branch, "which exists and is not this run's".to_owned());
                }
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
            Error::Refused(format!(
                "{problems}\nChoose other names with Task::branch, or delete the branches that are in the way. \
                 If a killed run has left one checked out, `git worktree list` shows where."
            ))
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

/// The position and the working directory of each task that needs a repository, in one group for each
/// folder that has a `.git`, and for each base. No group is empty. Asking Git for each task would take seconds for a long list.
fn group_by_root(tasks: &[Task], options: &RunOptions) -> Result<Vec<Vec<(usize, PathBuf)>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, task) in tasks.iter().enumerate() {
        if !options.needs_repository(task) {
            continue;
        }
        let directory = options.directory_of(task).canonicalize();
        let directory =
            directory.map_err(|cause| Error::Refused(format!("{}: {cause}", task.in_words())))?;
        let root = directory
            .ancestors()
            .find(|folder| folder.join(".git").exists());
        let root = root.unwrap_or(&directory).to_owned();
        groups
            .entry((root, &task.keys.base))
            .or_default()
            .push((index, directory));
    }
    Ok(groups.into_values().collect())
}

fn find_checkout(directory: &Path, options: &RunOptions) -> Result<Checkout> {
    Checkout::containing(directory).map_err(|cause| {
        if options.has_cluster() {
            return Error::Refused(format!("workers get their files by Git: {cause}"));
        }
        Error::refused(cause)
    })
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
