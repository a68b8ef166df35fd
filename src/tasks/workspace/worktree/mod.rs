//! The worktree of one task, or of one of its candidates.

mod overlay;

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::folder::{Folders, WorktreeFolder};
use super::litter::{Litter, Work, remove_all};
use super::project_files::ProjectFiles;
use super::status::{Entry, status};
use crate::Result;
use crate::options::CopyOfCheckout;
use crate::tasks::git::{
    Branch, Change, Git, ObjectId, Repository, fields, full_name, git_error, io_error, text_of,
};
use crate::tasks::host::Programs;

/// Another run on the same repository may be adding or removing a worktree just then.
const ADD_ATTEMPTS: usize = 3;

/// An agent's work as a commit, which no branch has yet.
pub(crate) struct EditsCommit {
    /// It is the parent's id, if there was no work.
    pub(crate) id: ObjectId,
    /// These were left out, perhaps because the agent has changed what is ignored.
    pub(crate) hidden: Vec<PathBuf>,
    /// These have a Git filter, which was not run.
    pub(crate) unfiltered: Vec<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct Worktree {
    pub(crate) repository: Repository,
    folders: Folders,
    /// Where the agent works: the same place as its working directory is in the user's checkout.
    pub(crate) directory: PathBuf,
    /// A candidate has none.
    branch: Option<String>,
    /// A worker has no checkout of the user's to take them from.
    project_files: Option<Arc<ProjectFiles>>,
    git: Git,
}

impl Worktree {
    /// Nothing is created yet.
    pub(crate) fn new(
        repository: Repository,
        folder: &WorktreeFolder,
        thread_name: &str,
        subfolder: &Path,
        branch: Option<String>,
        project_files: Option<Arc<ProjectFiles>>,
    ) -> Self {
        let folders = folder.folders_for(thread_name, &repository.git_dir);
        Self {
            git: repository
                .plain_git
                .in_worktree(&folders.git_dir, &folders.files),
            directory: folders.files.iter().chain(subfolder).collect(),
            repository,
            folders,
            branch,
            project_files,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.folders.files
    }

    fn subfolder(&self) -> &Path {
        let subfolder = self.directory.strip_prefix(self.path());
        subfolder.unwrap_or(&self.directory)
    }

    /// What the CLI needs to know to trust it as it does the user's checkout.
    pub(crate) fn as_copy_of_checkout(&self) -> Option<CopyOfCheckout> {
        let checkout = self.project_files.as_ref()?.checkout.clone();
        Some(CopyOfCheckout {
            is_first_checkout: self.repository.git_dir == checkout.join(".git"),
            checkout,
            copy: self.path().to_owned(),
        })
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.folders.is_whole()
    }

    /// Whether all of that commit's files are gone but for hidden ones, as after `rm -r *`.
    pub(crate) async fn has_been_emptied(&self, commit: &ObjectId) -> Result<bool> {
        let is_visible = |name: &[u8]| !name.starts_with(b".");
        let mut entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        if entries.any(|entry| is_visible(entry.file_name().as_bytes())) {
            return Ok(false);
        }
        let list = self
            .repository
            .git
            .args(["ls-tree", "-z", "--name-only"])
            .args([commit]);
        Ok(fields(&list.run(self.programs()).await?).any(is_visible))
    }

    /// Whether any of it is on disk.
    pub(crate) fn has_remains(&self) -> bool {
        self.folders.git_dir.exists() || self.path().symlink_metadata().is_ok()
    }

    /// A link in the working directory's place would move the sandbox to where it points.
    pub(crate) fn check_directory(&self) -> Result<()> {
        let directory = self.directory.canonicalize();
        if directory.is_ok_and(|directory| directory.is_dir() && directory.starts_with(self.path()))
        {
            return Ok(());
        }
        let subfolder = self.subfolder();
        Err(git_error(format!(
            "the working directory {subfolder:?} is not a folder of the worktree, which has only what is committed"
        )))
    }

    /// Makes it anew, with that commit's files and on no branch. It is not whole yet.
    pub(crate) async fn create(&self, commit: &ObjectId) -> Result<()> {
        let mut added = self.add(commit).await;
        for _ in 1..ADD_ATTEMPTS {
            if added.is_err() {
                added = self.add(commit).await;
            }
        }
        added?;
        let git = self.git.without_drivers(self.programs()).await?;
        git.args(["read-tree", "--reset", "-u"])
            .args([commit])
            .run(self.programs())
            .await
            .map(drop)
    }

    async fn add(&self, commit: &ObjectId) -> Result<()> {
        self.remove().await?;
        let git =
            self.repository
                .git
                .args(["worktree", "add", "--no-checkout", "--detach", "--force"]);
        let _lock = self.repository.lock.lock().await;
        git.args([self.path()])
            .args([commit])
            .run(self.programs())
            .await
            .map(drop)
    }

    /// Makes it whole, if no set-up has run in it.
    pub(crate) async fn finish(&self, change: &Change) -> Result<()> {
        let note = |folders: &Folders| Ok(Litter::after_setup(&folders.files, &[]));
        let litter = self.with_folders("cannot read", note).await?;
        let litter = self.copy_project_files(litter, change).await?;
        self.finish_with(litter).await
    }

    /// Notes what the set-up has made on the base, and only then brings in the tasks' work.
    pub(crate) async fn finish_after_setup(&self, change: &Change) -> Result<()> {
        let (base, tip) = (&change.base, &change.commit);
        let git = self.git.without_drivers(self.programs()).await?;
        let entries = status(&git, base, self.programs()).await?;
        let note = move |folders: &Folders| Ok(Litter::after_setup(&folders.files, &entries));
        let litter = self.with_folders("cannot read", note).await?;
        git.args(["read-tree", "--reset", "-u"])
            .args([base, tip])
            .run(self.programs())
            .await?;
        self.detach_at(tip).await?;
        let litter = self.copy_project_files(litter, change).await?;
        self.finish_with(litter).await
    }

    async fn finish_with(&self, litter: Litter) -> Result<()> {
        if let Some(branch) = &self.branch {
            self.git
                .args(["symbolic-ref", "HEAD", &full_name(branch)])
                .run(self.programs())
                .await?;
        }
        self.with_folders("cannot finish", move |folders| save(&litter, folders))
            .await
    }

    /// Commits the agent's work on top of `parent`. It moves neither the branch nor `HEAD`.
    pub(crate) async fn commit(&self, parent: &ObjectId, message: &str) -> Result<EditsCommit> {
        let git = self.git.without_drivers(self.programs()).await?;
        self.separate_edits_from_copies(&git, parent).await?;
        let mut work = self.find_work(&git, parent).await?;
        work.written = self.without_copies(work.written).await?;
        let mut commit = parent.to_owned();
        if !work.removed.is_empty() || !work.written.is_empty() {
            self.run_on_paths(git.args(["update-index", "--force-remove"]), &work.removed)
                .await?;
            self.run_on_paths(
                git.args(["update-index", "--add", "--replace"]),
                &work.written,
            )
            .await?;
            let tree =
                ObjectId::from_output(&git.args(["write-tree"]).run(self.programs()).await?)?;
            commit = self
                .repository
                .commit_tree(&tree, &[parent], message)
                .await?;
        }
        let unfiltered = self.paths_with_filter(&git, &work.written).await?;
        Ok(EditsCommit {
            id: commit,
            hidden: work.hidden,
            unfiltered,
        })
    }

    pub(crate) fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// Its branch, whose moves then count as made in this worktree. A candidate has none.
    pub(crate) fn branch(&self) -> Option<Branch<'_>> {
        let name = self.branch.as_deref()?;
        Some(Branch::new(&self.repository, name).moved_by(&self.git))
    }

    /// Puts it on that commit and on no branch. Its files stay as they are.
    pub(crate) async fn detach_at(&self, commit: &ObjectId) -> Result<()> {
        let git = self.git.args(["update-ref", "--no-deref", "HEAD"]);
        git.args([commit]).run(self.programs()).await.map(drop)
    }

    /// The commits that were made in it, as its reflog tells. Its files have had their work, unlike
    /// that of the commits at which its `HEAD` has only pointed.
    pub(crate) async fn commits_made_here(&self) -> Result<HashSet<ObjectId>> {
        const MAKERS: [&str; 6] = ["commit", "cherry-pick", "revert", "merge", "rebase", "am"];
        let git = self.git.args([
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            "HEAD",
            "--",
        ]);
        let output = text_of(&git.run(self.programs()).await?);
        let is_made = |(_, message): &(&str, &str)| {
            let only_moves = message.contains("(start)") || message.ends_with("Fast-forward");
            MAKERS.iter().any(|maker| message.starts_with(maker)) && !only_moves
        };
        let entries = output.lines().filter_map(|line| line.split_once(' '));
        entries
            .filter(is_made)
            .map(|(id, _)| id.to_owned().try_into())
            .collect()
    }

    async fn paths_with_filter(&self, git: &Git, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if !git.skips_filters || paths.is_empty() {
            return Ok(Vec::new());
        }
        let git = git.args(["check-attr", "-z", "--stdin", "filter"]);
        let output = git.input(with_nuls(paths)).run(self.programs()).await?;
        // For each path in order, it prints the path, the attribute's name and its value.
        let values = output.split(|&byte| byte == 0).skip(2).step_by(3);
        let has_filter =
            |(_, value): &(_, &[u8])| !matches!(*value, b"unspecified" | b"unset" | b"");
        let found = paths.iter().zip(values).filter(has_filter);
        Ok(found.map(|(path, _)| path.clone()).collect())
    }

    /// The files of that commit that a check has changed.
    pub(crate) async fn changed_by_check(&self, commit: &ObjectId) -> Result<Vec<PathBuf>> {
        let git = self.git.without_drivers(self.programs()).await?;
        let entries = status(&git, commit, self.programs()).await?;
        self.with_litter(entries, |litter, _, entries| {
            Ok(litter.changed_files(entries))
        })
        .await
    }

    async fn find_work(&self, git: &Git, parent: &ObjectId) -> Result<Work> {
        loop {
            let entries = status(git, parent, self.programs()).await?;
            let work = self.with_litter(entries, |litter, root, entries| {
                let work = litter.take_work(root, entries);
                // Tools such as `cargo new` make a repository, and Git would commit none of its files.
                for repository in &work.repositories {
                    remove_all(&root.join(repository).join(".git"))?;
                }
                Ok(work)
            });
            let work = work.await?;
            if work.repositories.is_empty() {
                return Ok(work);
            }
        }
    }

    /// Takes back what a check has done since that commit, apart from ignored files.
    pub(crate) async fn clear_after_check(&self, commit: &ObjectId) -> Result<()> {
        let git = self.git.without_drivers(self.programs()).await?;
        let entries = status(&git, commit, self.programs()).await?;
        let changes_rules = entries.iter().any(Entry::is_changed_ignore_file);
        self.clear(&git, entries).await?;
        // A `.gitignore` of the check's has hidden its other files so far.
        if changes_rules {
            self.clear(&git, status(&git, commit, self.programs()).await?)
                .await?;
        }
        self.put_copies_back().await
    }

    async fn clear(&self, git: &Git, entries: Vec<Entry>) -> Result<()> {
        let changed = self.with_litter(entries, Litter::clear_after_check).await?;
        self.run_on_paths(git.args(["checkout-index", "--force"]), &changed)
            .await
    }

    /// Does nothing if there is none.
    pub(crate) async fn remove(&self) -> Result<()> {
        if !self.has_remains() {
            return Ok(());
        }
        self.with_folders("cannot remove", Folders::remove_files)
            .await?;
        let _lock = self.repository.lock.lock().await;
        self.with_folders("cannot remove", Folders::remove_git_dir)
            .await
    }

    async fn run_on_paths(&self, git: Git, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        git.args(["-z", "--stdin"])
            .input(with_nuls(paths))
            .run(self.programs())
            .await
            .map(drop)
    }

    async fn with_litter<T: Send + 'static>(
        &self,
        entries: Vec<Entry>,
        sort: fn(&mut Litter, &Path, Vec<Entry>) -> io::Result<T>,
    ) -> Result<T> {
        let work = move |folders: &Folders| {
            let mut litter = serde_json::from_slice(&fs::read(folders.litter_file())?)?;
            let sorted = sort(&mut litter, &folders.files, entries)?;
            save(&litter, folders)?;
            Ok(sorted)
        };
        self.with_folders("cannot sort the files of", work).await
    }

    async fn with_folders<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&Folders) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let folders = self.folders.clone();
        let work = move || {
            work(&folders).map_err(|cause| {
                io_error(&format!("{action} the worktree"), &folders.files, &cause)
            })
        };
        self.programs().run_blocking(work).await
    }

    fn programs(&self) -> &Programs {
        &self.repository.programs
    }
}

fn with_nuls(paths: &[PathBuf]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for path in paths {
        bytes.extend(path.as_os_str().as_bytes());
        bytes.push(0);
    }
    bytes
}

/// A crash leaves the old file or the new one, and never half of one.
fn save(litter: &Litter, folders: &Folders) -> io::Result<()> {
    let draft = folders.litter_file().with_extension("new");
    fs::write(&draft, serde_json::to_vec(litter)?)?;
    fs::rename(draft, folders.litter_file())
}
