//! The folders of one worktree in a pool. It blocks.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;

use super::files::remove_all;
use crate::tasks::git::{ObjectId, TreeDiff};

pub(super) const STORE_SUFFIX: &str = ".store";
/// Git's record of a worktree of format 2 has this file, and the worktree has no store.
const LITTER_FILE: &str = "codex-supervisor-litter.json";

#[derive(Clone)]
pub(super) struct Slot {
    pub(super) name: String,
    /// The agent's files.
    pub(super) files: PathBuf,
    /// What the host keeps on it, where a sandboxed agent cannot write.
    pub(super) store: PathBuf,
    /// Git's record of it, inside the repository.
    pub(super) git_dir: PathBuf,
    pub(super) recent: Arc<Mutex<Recent>>,
}

/// What the host has just found out about a worktree. It only spares work, so it is not stored.
#[derive(Default)]
pub(super) struct Recent {
    /// The paths that the last scan found to differ, as long as only the host has been in the worktree
    /// since. The reset that follows a commit or a check then looks only at those.
    pub(super) scan: Option<BTreeSet<PathBuf>>,
    /// The two commits that were last compared, and how they differ.
    pub(super) diff: Option<(ObjectId, ObjectId, TreeDiff)>,
}

impl Slot {
    pub(super) fn new(folder: &Path, name: &str, repository: &Path) -> Self {
        Self {
            name: name.to_owned(),
            files: folder.join(name),
            store: folder.join(format!("{name}{STORE_SUFFIX}")),
            git_dir: repository.join("worktrees").join(name),
            recent: Arc::default(),
        }
    }

    /// It is written once the set-up has ended, and is the first thing to be removed.
    pub(super) fn manifest_file(&self) -> PathBuf {
        self.store.join("manifest")
    }

    /// It names the thread that has the worktree, if one does.
    pub(super) fn owner_file(&self) -> PathBuf {
        self.store.join("owner")
    }

    /// It says which tasks the worktree is fit for.
    pub(super) fn key_file(&self) -> PathBuf {
        self.store.join("key")
    }

    /// The host's own index, which no set-up or agent has touched.
    pub(super) fn index_file(&self) -> PathBuf {
        self.store.join("index")
    }

    /// Where the copy of a file that the set-up has made is kept.
    pub(super) fn pristine(&self, path: &Path) -> PathBuf {
        self.store.join("pristine").join(path)
    }

    pub(super) fn litter_file(&self) -> PathBuf {
        self.git_dir.join(LITTER_FILE)
    }

    pub(super) fn is_of_format_2(&self) -> bool {
        self.litter_file().exists()
    }

    pub(super) fn has_files(&self) -> bool {
        // An agent that may write to the parent folder could have put a link in its place.
        self.files.symlink_metadata().is_ok_and(|it| it.is_dir())
    }

    pub(super) fn is_whole(&self) -> bool {
        let is_ready = self.manifest_file().exists() && self.git_dir.join("HEAD").exists();
        self.has_files() && (is_ready || self.is_of_format_2())
    }

    /// Removes the locks that a killed Git has left.
    pub(super) fn unlock(&self) {
        for lock in [
            self.git_dir.join("index.lock"),
            self.git_dir.join("HEAD.lock"),
            self.store.join("index.lock"),
        ] {
            let _ = fs::remove_file(lock);
        }
    }

    /// Has the files and Git's record name each other as they are now. An agent may have replaced the
    /// `.git` file, and either folder may have moved.
    pub(super) fn link(&self) -> io::Result<()> {
        let link = self.files.join(".git");
        let line = |start: &[u8], path: &Path| [start, path.as_os_str().as_bytes(), b"\n"].concat();
        fs::write(self.git_dir.join("gitdir"), line(b"", &link))?;
        remove_all(&link)?;
        fs::write(link, line(b"gitdir: ", &self.git_dir))
    }

    /// Removes all but Git's record.
    pub(super) fn remove_files(&self) -> io::Result<()> {
        remove_all(&self.manifest_file())?;
        remove_all(&self.litter_file())?;
        remove_all(&self.files)?;
        remove_all(&self.store)
    }

    /// This comes last, so that a worktree can be found as long as any of it is left.
    pub(super) fn remove_git_dir(&self) -> io::Result<()> {
        remove_all(&self.git_dir)
    }
}
