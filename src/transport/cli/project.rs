//! The project that a working directory belongs to, and how the CLI decides whether it is trusted.

use std::path::{Path, PathBuf};

use super::home::read_file;

pub(in crate::transport) struct Project {
    directory: PathBuf,
    /// The root of its checkout, or else the directory itself.
    root: PathBuf,
    /// For a linked worktree, the root of the repository's first checkout.
    main_root: Option<PathBuf>,
}

impl Project {
    /// It blocks.
    pub(in crate::transport) fn containing(directory: &Path) -> Self {
        let directory = directory.canonicalize().unwrap_or(directory.to_owned());
        let root = directory.ancestors().find(|folder| is_checkout(folder));
        let root = root.unwrap_or(&directory).to_owned();
        Self {
            main_root: main_root_of(&root),
            root,
            directory,
        }
    }

    /// Whether the user has answered the CLI's question about it, either way.
    #[cfg(feature = "app-server")]
    pub(super) fn has_trust_level<'a>(&self, level_of: impl Fn(&Path) -> Option<&'a str>) -> bool {
        self.level_in(&self.directory, &level_of).is_some()
    }

    /// The `.codex` folders that the CLI heeds, from the root down to the working directory.
    pub(super) fn config_folders<'a>(
        &self,
        level_of: impl Fn(&Path) -> Option<&'a str>,
    ) -> Vec<PathBuf> {
        let folders = self.directory.ancestors();
        let mut folders: Vec<_> = folders
            .take_while(|folder| folder.starts_with(&self.root))
            .filter(|folder| self.level_in(folder, &level_of) == Some("trusted"))
            .map(|folder| folder.join(".codex"))
            .collect();
        folders.reverse();
        folders
    }

    fn level_in<'a>(
        &self,
        folder: &Path,
        level_of: &impl Fn(&Path) -> Option<&'a str>,
    ) -> Option<&'a str> {
        level_of(folder)
            .or_else(|| level_of(&self.root))
            .or_else(|| level_of(self.main_root.as_ref()?))
    }
}

/// An empty `.git` folder does not count, as a sandbox that is killed can leave one.
pub(in crate::transport) fn is_checkout(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

/// A linked worktree's `.git` is a file that names `MAIN_ROOT/.git/worktrees/NAME`.
fn main_root_of(root: &Path) -> Option<PathBuf> {
    let text = read_file(&root.join(".git"))?;
    let git_dir = root.join(text.strip_prefix("gitdir:")?.trim());
    let git_dir = git_dir.canonicalize().ok()?;
    let worktrees = git_dir.parent().filter(|it| it.ends_with("worktrees"))?;
    Some(worktrees.parent()?.parent()?.to_owned())
}
