//! Gives a worktree the rules, config and instructions that the CLI would find in the user's checkout,
//! where they may be ignored or not yet committed. It blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::{is_reached_without_links, remove_all};
use crate::Result;
use crate::tasks::git::Checkout;

/// It has the rules and the config, which decide what an agent may do.
const CONFIG_FOLDER: &str = ".codex";
/// The CLI reads these in each folder from the root down to the working directory.
const FOLDERS: [&str; 2] = [CONFIG_FOLDER, ".agents"];

pub(crate) struct ProjectFiles {
    pub(crate) checkout: PathBuf,
    /// The files of instructions, such as `AGENTS.md`. A link among them comes after its target.
    instructions: Vec<PathBuf>,
    /// The CLI's home can be a checkout's `.codex`. It then has the login, and is no project's config.
    codex_home: Option<PathBuf>,
}

/// The files that tasks have changed since the base.
pub(super) struct ChangedFiles {
    pub(super) by_this_task: Vec<String>,
    pub(super) by_earlier_tasks: Vec<String>,
}

impl ChangedFiles {
    /// A task goes on from its own work and from others', but another agent must not set its rules.
    fn keeps(&self, path: &Path) -> bool {
        let is_in = |files: &[String]| files.iter().any(|file| Path::new(file) == path);
        let is_config = path.iter().any(|name| name == CONFIG_FOLDER);
        is_in(&self.by_this_task) || (!is_config && is_in(&self.by_earlier_tasks))
    }
}

impl ProjectFiles {
    /// `names` are those that the CLI knows files of instructions by.
    pub(crate) fn of(checkout: &Checkout, names: &[String], codex_home: &Path) -> Result<Self> {
        let named = checkout.files_named(names)?;
        let target_of = |path: &PathBuf| {
            let target = checkout.root.join(path).canonicalize().ok()?;
            let target = target.strip_prefix(&checkout.root).ok()?;
            (target != path).then(|| target.to_owned())
        };
        let mut instructions: Vec<_> = named.iter().filter_map(target_of).collect();
        instructions.extend(named);
        Ok(Self {
            checkout: checkout.root.clone(),
            instructions,
            codex_home: codex_home.canonicalize().ok(),
        })
    }

    /// Whether there is anything to do for a worktree whose agent works in that subfolder.
    pub(super) fn concern(&self, worktree: &Path, subfolder: &Path) -> bool {
        let exists = |root: &Path, folder: &Path| root.join(folder).symlink_metadata().is_ok();
        let is_in_either = |it: PathBuf| exists(&self.checkout, &it) || exists(worktree, &it);
        !self.instructions.is_empty() || folders_above(subfolder).any(is_in_either)
    }

    /// It changes only the paths for which `may_change` holds, and returns those that it has changed.
    pub(super) fn copy_to(
        &self,
        worktree: &Path,
        subfolder: &Path,
        changed: &ChangedFiles,
        may_change: impl Fn(&Path) -> bool,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let may_replace = |path: &PathBuf| !changed.keeps(path) && may_change(path);
        let is_equal =
            |path: &PathBuf| have_same_content(&self.checkout.join(path), &worktree.join(path));
        let mut touched = BTreeSet::new();
        let mut files = Vec::new();
        for folder in folders_above(subfolder).filter(|folder| !self.is_codex_home(folder)) {
            let wanted = files_in(&self.checkout, &folder, |path| fs::metadata(path))?;
            let present = files_in(worktree, &folder, |path| fs::symlink_metadata(path))?;
            // Behind a link there may be more than the checkout has, which matters only for rules.
            let is_harmless_link = |path: &PathBuf| {
                !folder.ends_with(CONFIG_FOLDER) && self.checkout.join(path).is_dir()
            };
            if wanted.iter().all(is_equal)
                && present
                    .iter()
                    .all(|it| is_equal(it) || is_harmless_link(it))
            {
                continue;
            }
            for path in present.iter().filter(|path| may_replace(path)) {
                if is_reached_without_links(worktree, path) {
                    remove_all(&worktree.join(path))?;
                    touched.insert(path.clone());
                }
            }
            files.extend(wanted);
        }
        // The others are in folders that a worktree does not have, such as another project's.
        let has_folder = |path: &&PathBuf| worktree.join(path).parent().is_some_and(Path::is_dir);
        files.extend(self.instructions.iter().filter(has_folder).cloned());

        for path in files.iter().filter(|it| may_replace(it) && !is_equal(it)) {
            copy_file(&self.checkout, worktree, path)?;
            touched.insert(path.clone());
        }
        Ok(touched)
    }

    fn is_codex_home(&self, folder: &Path) -> bool {
        let folder = self.checkout.join(folder).canonicalize().ok();
        folder.is_some() && folder == self.codex_home
    }
}

/// Replaces whatever the worktree has at that path with the file that `source` has there, if any.
fn copy_file(source: &Path, worktree: &Path, path: &Path) -> io::Result<()> {
    let (original, copy) = (source.join(path), worktree.join(path));
    if !original.is_file() || !is_reached_without_links(worktree, path) {
        return Ok(());
    }
    remove_all(&copy)?;
    fs::create_dir_all(copy.parent().unwrap_or(worktree))?;
    fs::copy(original, copy).map(drop)
}

fn folders_above(subfolder: &Path) -> impl Iterator<Item = PathBuf> {
    let parents = subfolder.ancestors();
    parents.flat_map(|parent| FOLDERS.map(|name| parent.join(name)))
}

/// All that is no folder at or below that path from the root. `metadata` says whether links are followed.
pub(super) fn files_in(
    root: &Path,
    folder: &Path,
    metadata: fn(&Path) -> io::Result<fs::Metadata>,
) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut visited = BTreeSet::new();
    let mut unvisited = vec![folder.to_owned()];
    while let Some(path) = unvisited.pop() {
        let whole_path = root.join(&path);
        match metadata(&whole_path) {
            Ok(found) if !found.is_dir() => files.push(path),
            // A link can lead back to a folder above it.
            Ok(_) if visited.insert(whole_path.canonicalize()?) => {
                for entry in fs::read_dir(whole_path)? {
                    unvisited.push(path.join(entry?.file_name()));
                }
            }
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(cause),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(files)
}

/// Links are followed. The lengths come first, as an agent's link may lead to a file of any size.
pub(super) fn have_same_content(first: &Path, second: &Path) -> bool {
    let length = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| it.len())
    };
    length(first).is_some()
        && length(first) == length(second)
        && fs::read(first).ok() == fs::read(second).ok()
}
