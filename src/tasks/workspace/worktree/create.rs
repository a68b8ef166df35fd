//! Makes a new worktree on the base, and notes what its set-up makes.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Worktree;
use crate::Result;
use crate::tasks::git::{Filters, Git, ObjectId, fields, path_of, text_of};
use crate::tasks::spec::Globs;
use crate::tasks::workspace::files::{
    can_be_stored, copy_exactly, create_parent, is_reached_without_links, remove_all,
};
use crate::tasks::workspace::manifest::{Entry, Manifest, Setup, Stamp, folders_of};
use crate::tasks::workspace::restore::{save_stamps, wait_for_tick};
use crate::tasks::workspace::scan::{is_cache, scan, walk};
use crate::tasks::workspace::slot::Slot;

/// Another run on the same repository may be adding or removing a worktree just then.
const ADD_ATTEMPTS: usize = 3;
/// Its patterns name the untracked files of the user's checkout that every worktree needs.
const INCLUDE_FILE: &str = ".worktreeinclude";

/// A worktree that is ready for its set-up. It is not whole until it is [sealed](Worktree::seal).
pub(crate) struct Unsealed(Manifest);

impl Worktree {
    /// Makes it, on no branch, with the base's files and what the user's checkout adds to those.
    pub(crate) async fn create(&self, base: &ObjectId) -> Result<Unsealed> {
        let mut added = self.add(base).await;
        for _ in 1..ADD_ATTEMPTS {
            if added.is_err() {
                added = self.add(base).await;
            }
        }
        added?;
        let git = self.git_for_writing().await?;
        git.args(["read-tree", "--reset", "-u"])
            .args([base])
            .run(self.programs())
            .await?;
        self.note_index(Some(base))?;

        let keys = self.users_checkout().map(|it| it.join(".git/git-crypt"));
        let manifest = self.with_slot("cannot make", move |slot| {
            // With this link, git-crypt finds its keys when the agent runs Git.
            if let Some(keys) = keys.filter(|keys| keys.is_dir()) {
                symlink(keys, slot.git_dir.join("git-crypt"))?;
            }
            give_index_to_agent(slot)?;
            manifest_of_base(slot)
        });
        let manifest = manifest.await?;
        self.bring_from_checkout(base, manifest).await.map(Unsealed)
    }

    async fn add(&self, commit: &ObjectId) -> Result<()> {
        let _lock = self.repository().lock.lock().await;
        self.with_slot("cannot make", |slot| {
            remove_all(&slot.files)?;
            slot.remove_git_dir()
        })
        .await?;
        let git =
            self.repository()
                .git
                .args(["worktree", "add", "--no-checkout", "--detach", "--force"]);
        git.args([self.path()])
            .args([commit])
            .run(self.programs())
            .await
            .map(drop)
    }

    /// Brings the submodules and the included files.
    async fn bring_from_checkout(
        &self,
        base: &ObjectId,
        mut manifest: Manifest,
    ) -> Result<Manifest> {
        let has_submodules = manifest.is_tracked(Path::new(".gitmodules"));
        if has_submodules {
            let submodules = self
                .submodules_in(&self.repository().git, base.as_str())
                .await?;
            self.fill_submodules(submodules).await?;
        }
        let included = self.included_files(&manifest).await?;
        let checkout = self
            .users_checkout()
            .map(Path::to_owned)
            .unwrap_or_default();
        let caches = self.caches.clone();
        self.with_slot("cannot copy the checkout's files to", move |slot| {
            for path in &included {
                // A link to a file is copied as a file, so that no agent writes through it.
                if checkout.join(path).is_file()
                    && !manifest.is_tracked(path)
                    && is_reached_without_links(&slot.files, path)
                {
                    create_parent(&slot.files.join(path))?;
                    fs::copy(checkout.join(path), slot.files.join(path))?;
                }
            }
            if has_submodules || !included.is_empty() {
                note_layer(slot, &mut manifest, &caches, Setup::Brought)?;
            }
            wait_for_tick(slot, || Ok(()))?;
            Ok(manifest)
        })
        .await
    }

    async fn included_files(&self, manifest: &Manifest) -> Result<Vec<PathBuf>> {
        let (Some(checkout), true) = (
            self.users_checkout(),
            manifest.is_tracked(Path::new(INCLUDE_FILE)),
        ) else {
            return Ok(Vec::new());
        };
        let git = self.repository().plain_git.in_folder(checkout);
        let git = git.args(["ls-files", "-z", "--others", "--ignored", "--exclude-from"]);
        let output = git
            .args([self.path().join(INCLUDE_FILE)])
            .run(self.programs())
            .await?;
        Ok(fields(&output).map(path_of).collect())
    }

    /// The path and the commit of each submodule of that commit.
    async fn submodules_in(&self, git: &Git, commit: &str) -> Result<Vec<(PathBuf, String)>> {
        let output = git
            .args(["ls-tree", "-r", "-z", commit])
            .run(self.programs())
            .await?;
        let parse = |entry: &[u8]| {
            let rest = entry.strip_prefix(b"160000 commit ")?;
            let (id, path) = rest.split_at(rest.iter().position(|&byte| byte == b'\t')?);
            Some((path_of(&path[1..]), text_of(id)))
        };
        Ok(fields(&output).filter_map(parse).collect())
    }

    /// Clones each submodule, and those in it, from the user's checkout. One that the checkout lacks,
    /// or whose commit it lacks, stays empty. Git runs only in clones that no agent has been in.
    pub(super) async fn fill_submodules(
        &self,
        mut submodules: Vec<(PathBuf, String)>,
    ) -> Result<()> {
        let Some(checkout) = self.users_checkout() else {
            return Ok(());
        };
        let plain_git = &self.repository().plain_git;
        while let Some((path, commit)) = submodules.pop() {
            let (original, copy) = (checkout.join(&path), self.path().join(&path));
            if !original.join(".git").exists() {
                continue;
            }
            let git = plain_git.in_folder(&original);
            if git
                .args(["cat-file", "-e", &commit])
                .try_run(self.programs())
                .await?
                .is_none()
            {
                continue;
            }
            let clone = plain_git.args([
                "clone",
                "--quiet",
                "--shared",
                "--no-checkout",
                "--template=",
                "--",
            ]);
            clone.args([&original, &copy]).run(self.programs()).await?;
            let filters = Filters::read(&git, self.programs()).await?;
            let in_copy = filters.for_writing(&plain_git.in_folder(&copy), &original);
            in_copy
                .args(["checkout", "--quiet", "--detach", &commit])
                .run(self.programs())
                .await?;
            let nested = self.submodules_in(&git, &commit).await?;
            submodules.extend(
                nested
                    .into_iter()
                    .map(|(inner, commit)| (path.join(inner), commit)),
            );
        }
        Ok(())
    }

    /// Makes it whole. If a set-up has run, what that has made is noted and copied first.
    pub(crate) async fn seal(
        &self,
        Unsealed(mut manifest): Unsealed,
        has_setup: bool,
    ) -> Result<()> {
        let caches = self.caches.clone();
        self.with_slot("cannot keep the set-up of", move |slot| {
            if has_setup {
                note_layer(slot, &mut manifest, &caches, Setup::Wrote)?;
            }
            save_stamps(&manifest, slot)
        })
        .await
    }
}

fn manifest_of_base(slot: &Slot) -> io::Result<Manifest> {
    let mut manifest = Manifest::default();
    walk(&slot.files, Path::new(""), |path, metadata| {
        // The only folder that Git leaves empty is that of a submodule.
        *manifest.entry_mut(path) = Entry {
            stamp: Stamp::of(metadata),
            is_in_base: true,
            setup: Setup::Nothing,
        };
        if let Some(folder) = folders_of(path).next() {
            manifest.entry_mut(folder).is_in_base = false;
        }
        true
    })?;
    Ok(manifest)
}

/// Takes all that differs from the manifest for the doing of the set-up or of the host, and keeps a
/// pristine copy of it.
fn note_layer(
    slot: &Slot,
    manifest: &mut Manifest,
    caches: &Globs,
    doing: Setup,
) -> io::Result<()> {
    let found = scan(&slot.files, manifest, caches)?;
    for path in &found.missing {
        let entry = manifest.entry_mut(path);
        entry.stamp = Stamp::Absent;
        entry.setup = if entry.is_in_base {
            Setup::Removed
        } else {
            Setup::Nothing
        };
    }
    let mut written = Vec::new();
    for path in found.changed {
        manifest.restamp(&slot.files, &path);
        written.extend((!manifest.entry(&path).stamp.is_folder()).then_some(path));
    }
    for top in &found.added {
        walk(&slot.files, top, |path, metadata| {
            let is_kept =
                (metadata.is_dir() || can_be_stored(metadata)) && !is_cache(path, metadata, caches);
            if is_kept {
                manifest.entry_mut(path).stamp = Stamp::of(metadata);
                written.push(path.to_owned());
            }
            is_kept
        })?;
    }
    for path in written {
        copy_exactly(&slot.files.join(&path), &slot.pristine(&path))?;
        let entry = manifest.entry_mut(&path);
        if entry.setup != Setup::Brought {
            entry.setup = doing;
        }
    }
    Ok(())
}

/// The agent's Git gets a copy of the host's index, with nothing staged or marked.
pub(super) fn give_index_to_agent(slot: &Slot) -> io::Result<()> {
    copy_exactly(&slot.index_file(), &slot.git_dir.join("index"))
}
