//! Lays the user's project files over a worktree for its agent, and lifts them for commits and checks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Worktree;
use crate::Result;
use crate::tasks::git::{Change, Git, ObjectId, text_of};
use crate::tasks::workspace::copies::Copies;
use crate::tasks::workspace::folder::Folders;
use crate::tasks::workspace::litter::Litter;
use crate::tasks::workspace::project_files::ChangedFiles;
use crate::tasks::workspace::status::{Kind, status};

/// `codex sandbox` reads this file too, and has to find in it what the agent's CLI has found.
const CONFIG_FILE: &str = ".codex/config.toml";
const ACTION: &str = "cannot copy the checkout's rules and instructions to";

impl Worktree {
    /// The copies count as litter, so that they are not committed.
    pub(super) async fn copy_project_files(
        &self,
        litter: Litter,
        change: &Change,
    ) -> Result<Litter> {
        let subfolder = self.subfolder().to_owned();
        let project_files = self.project_files.clone();
        let Some(project_files) = project_files.filter(|it| it.concern(self.path(), &subfolder))
        else {
            return Ok(litter);
        };
        let by_earlier_tasks = self.repository.files_changed(&change.base, &change.start);
        let changed = ChangedFiles {
            by_this_task: change.files.clone(),
            by_earlier_tasks: by_earlier_tasks.await?,
        };
        let copy = move |folders: &Folders| {
            let has_changed =
                project_files.copy_to(&folders.files, &subfolder, &changed, &litter)?;
            Ok((litter, has_changed))
        };
        let (mut litter, has_changed) = self.with_folders(ACTION, copy).await?;
        if !has_changed {
            return Ok(litter);
        }

        let git = self.git.without_drivers(self.programs()).await?;
        let entries = status(&git, &change.commit, self.programs()).await?;
        let note = move |folders: &Folders| {
            let copies = Copies::in_worktree(folders);
            for entry in entries.iter().filter(|entry| !litter.has(&entry.path)) {
                if matches!(entry.kind, Kind::Modified | Kind::Untracked) {
                    copies.note(&entry.path)?;
                }
            }
            litter.add(&folders.files, &entries);
            Ok(litter)
        };
        self.with_folders(ACTION, note).await
    }

    /// Where an agent has edited a copy, this makes the same edit to the committed file in its place.
    pub(super) async fn separate_edits_from_copies(
        &self,
        git: &Git,
        commit: &ObjectId,
    ) -> Result<()> {
        let find_edited = |copies: Copies| {
            let mut edited = Vec::new();
            for path in copies.paths()? {
                if copies.is_edited(&path)? {
                    edited.push(path);
                }
            }
            Ok(edited)
        };
        for path in self.with_copies(find_edited).await? {
            let committed = self.committed_text(git, commit, &path).await?;
            let merged = self.merge_edits(git, &path, committed.clone()).await?;
            self.with_copies(move |copies| copies.hand_over(&path, &committed, &merged))
                .await?;
        }
        Ok(())
    }

    /// It is empty if the commit has no such file.
    async fn committed_text(&self, git: &Git, commit: &ObjectId, path: &Path) -> Result<Vec<u8>> {
        let mut object = OsString::from(format!("{commit}:"));
        object.push(path);
        let look_up = git
            .args(["rev-parse", "--verify", "--quiet"])
            .args([object]);
        let Some(id) = look_up.try_run(self.programs()).await? else {
            return Ok(Vec::new());
        };
        let read = git.args(["cat-file", "blob", &text_of(&id)]);
        read.run(self.programs()).await
    }

    async fn merge_edits(&self, git: &Git, path: &Path, committed: Vec<u8>) -> Result<Vec<u8>> {
        let committed_file = self.folders.git_dir.join("codex-supervisor-committed");
        let file = committed_file.clone();
        self.with_folders(ACTION, move |_| fs::write(file, committed))
            .await?;
        let original = Copies::in_worktree(&self.folders).original_of(path);
        let git = git.args(["merge-file", "--stdout", "--union"]);
        let git = git.args([committed_file, original, self.path().join(path)]);
        git.run(self.programs()).await
    }

    pub(super) async fn without_copies(&self, mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        if !Copies::in_worktree(&self.folders).exist() {
            return Ok(paths);
        }
        self.with_copies(|copies| {
            paths.retain(|path| !copies.is_untouched(path));
            Ok(paths)
        })
        .await
    }

    /// Leaves those files as the commit has them, until the worktree is cleared after the check.
    pub(crate) async fn hide_copies(&self, commit: &ObjectId) -> Result<()> {
        let remove = |copies: Copies| {
            let mut paths = copies.paths()?;
            paths.retain(|path| !path.ends_with(CONFIG_FILE));
            paths.iter().try_for_each(|path| copies.remove(path))?;
            Ok(paths)
        };
        let mut removed = self.with_copies(remove).await?;
        if removed.is_empty() {
            return Ok(());
        }
        let git = self.git.without_drivers(self.programs()).await?;
        let entries = status(&git, commit, self.programs()).await?;
        let deleted = entries.iter().filter(|entry| entry.kind == Kind::Deleted);
        removed.retain(|path| deleted.clone().any(|entry| entry.path == *path));
        self.run_on_paths(git.args(["checkout-index", "--force"]), &removed)
            .await
    }

    pub(super) async fn put_copies_back(&self) -> Result<()> {
        self.with_copies(|copies| copies.put_back()).await
    }

    /// It does nothing in a worktree that has no copies, as most have none.
    async fn with_copies<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(Copies) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let copies = Copies::in_worktree(&self.folders);
        if !copies.exist() {
            return Ok(T::default());
        }
        self.with_folders(ACTION, |_| work(copies)).await
    }
}
