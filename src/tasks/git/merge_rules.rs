//! Has a merge without a worktree honour `.gitattributes`, and still run no program of anyone's.
//!
//! `merge-tree` reads attributes only from a work tree, as `attr.tree` is too new. So it gets a
//! temporary one that holds nothing else.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use tempfile::TempDir;

use super::command::{Git, fields, io_error, text_of};
use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;

/// A driver with one of these commands keeps our side of a file, and runs nothing that matters.
const COMMANDS_THAT_DO_NOTHING: [&str; 3] = ["true", "/bin/true", "/usr/bin/true"];

/// Dropping it removes the work tree in which its Git runs.
pub(super) struct MergeRules {
    pub(super) git: Git,
    _work_tree: TempDir,
}

impl MergeRules {
    /// As with `git merge`, the attributes are those of the commit that is merged into.
    pub(super) async fn of(repository: &Repository, ours: &ObjectId) -> Result<Self> {
        // In the system's temp folder, an agent could add attributes of its own.
        let scratch = repository.git_dir.join("codex-supervisor-merge-");
        Self::in_folder(repository, ours, &scratch).await
    }

    /// The path of the work tree begins with `scratch`.
    pub(super) async fn in_folder(
        repository: &Repository,
        ours: &ObjectId,
        scratch: &Path,
    ) -> Result<Self> {
        let git_dir = &repository.git_dir;
        let folder = scratch.parent().unwrap_or(git_dir);
        let work_tree = TempDir::with_prefix_in(scratch.file_name().unwrap_or_default(), folder)
            .map_err(|cause| io_error("cannot make a folder in", folder, &cause))?;
        write_attribute_files(repository, ours, work_tree.path()).await?;

        let git = repository.plain_git.in_worktree(git_dir, work_tree.path());
        let mut git = git.without_drivers(&repository.programs).await?;
        for key in harmless_drivers(repository).await? {
            git = git.config(&format!("{key}=true"));
        }
        Ok(Self {
            git,
            _work_tree: work_tree,
        })
    }
}

async fn write_attribute_files(
    repository: &Repository,
    commit: &ObjectId,
    folder: &Path,
) -> Result<()> {
    let list = repository
        .git
        .args(["ls-tree", "-r", "-z", "--full-tree", commit.as_str()]);
    let entries = list.run(&repository.programs).await?;
    for (blob, path) in fields(&entries).filter_map(as_attribute_file) {
        let read = repository.git.args(["cat-file", "blob", &blob]);
        let content = read.run(&repository.programs).await?;
        let file = folder.join(path);
        fs::create_dir_all(file.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&file, content))
            .map_err(|cause| io_error("cannot write", &file, &cause))?;
    }
    Ok(())
}

/// The blob and the path of an entry of `ls-tree`, if Git would read attributes from it.
fn as_attribute_file(entry: &[u8]) -> Option<(String, &Path)> {
    let tab = entry.iter().position(|&byte| byte == b'\t')?;
    let path = Path::new(OsStr::from_bytes(&entry[tab + 1..]));
    let is_plain = |part| matches!(part, Component::Normal(_));
    // Only the mode of a regular file begins so. Git follows no link to attributes.
    if !entry.starts_with(b"100")
        || !path.ends_with(".gitattributes")
        || !path.components().all(is_plain)
    {
        return None;
    }
    let blob = entry[..tab].rsplit(|&byte| byte == b' ').next()?;
    Some((text_of(blob), path))
}

/// The config keys of the drivers that may stay on.
async fn harmless_drivers(repository: &Repository) -> Result<Vec<String>> {
    let list = repository.git.args([
        "config",
        "--null",
        "--get-regexp",
        r"^merge\.[^=]+\.driver$",
    ]);
    let entries = list
        .try_run(&repository.programs)
        .await?
        .unwrap_or_default();
    let entries = Vec::from_iter(fields(&entries).map(text_of));
    // Of several values for one key, the last counts.
    let mut commands = BTreeMap::new();
    commands.extend(entries.iter().filter_map(|entry| entry.split_once('\n')));
    commands.retain(|_, command| COMMANDS_THAT_DO_NOTHING.contains(&command.trim()));
    Ok(commands.into_keys().map(str::to_owned).collect())
}
