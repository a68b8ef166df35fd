//! Finds a place for worktrees in which no agent's sandbox may write.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use crate::SandboxMode;
use crate::tasks::host::writable_folders;
use crate::tasks::options::RunOptions;
use crate::tasks::spec::Task;

/// Unlike `/tmp`, it is closed to a sandbox, and outlasts a reboot.
pub(crate) const LASTING_TEMP_FOLDER: &str = "/var/tmp";

/// The folders that must not hold worktrees, with links resolved.
#[derive(Default)]
pub(crate) struct UnfitFolders(BTreeSet<PathBuf>);

impl UnfitFolders {
    /// Those in which the agent of one of these tasks may write. It blocks.
    pub(crate) fn writable_by<'a>(
        tasks: impl Iterator<Item = &'a Task>,
        options: &RunOptions,
    ) -> crate::Result<Self> {
        let mut folders = BTreeSet::from_iter(writable_folders(&options.codex, &options.thread)?);
        let mut directories = BTreeSet::new();
        for task in tasks {
            let thread = options.thread_options_for(task);
            // A project's config can add folders, so each working directory is looked at once.
            if directories.insert(options.directory_of(task)) || task.has_overrides() {
                folders.extend(writable_folders(&options.codex, &thread)?);
            }
            if !options.needs_repository(task) && thread.sandbox_mode != Some(SandboxMode::ReadOnly)
            {
                folders.insert(options.directory_of(task));
            }
        }
        Ok(Self(folders.iter().map(|it| resolved(it)).collect()))
    }

    pub(crate) fn add(&mut self, folder: &Path) {
        self.0.insert(resolved(folder));
    }

    /// The one that this path is in, if any.
    pub(crate) fn around(&self, path: &Path) -> Option<&PathBuf> {
        let path = resolved(path);
        path.ancestors().find_map(|folder| self.0.get(folder))
    }
}

/// It resolves links as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or(path.to_owned());
    let resolve_up_to = |folder: &Path| {
        let rest = path.strip_prefix(folder).ok()?;
        Some(folder.canonicalize().ok()?.iter().chain(rest).collect())
    };
    path.ancestors()
        .find_map(resolve_up_to)
        .unwrap_or(path.clone())
}

pub(crate) fn users_state_folder() -> io::Result<PathBuf> {
    match (env::var_os("XDG_STATE_HOME"), env::home_dir()) {
        (Some(folder), _) if Path::new(&folder).is_absolute() => Ok(folder.into()),
        (_, Some(home)) if home.is_absolute() => Ok(home.join(".local/state")),
        _ => Err(io::Error::other("there is no home folder")),
    }
}
