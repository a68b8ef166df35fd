//! Makes a commit of an agent's work, and of nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::create::give_index_to_agent;
use super::{EditsCommit, Message, Worktree};
use crate::Result;
use crate::tasks::git::{
    Change, Git, LFS, ObjectId, TreeDiff, fields, git_error, path_of, text_of, with_nuls,
};
use crate::tasks::workspace::format_2::write_manifest;
use crate::tasks::workspace::limits::{Limits, names_of};
use crate::tasks::workspace::manifest::{Manifest, Stamp, entries_below, folders_of};
use crate::tasks::workspace::slot::Slot;
use crate::tasks::workspace::work::Work;

impl Worktree {
    /// Whether the agent has changed anything that Git does not ignore.
    pub(crate) async fn has_work(&self, change: &Change) -> Result<bool> {
        let manifest = self.manifest(&change.commit).await?;
        Ok(!self
            .find_work(&manifest, &change.commit)
            .await?
            .0
            .is_empty())
    }

    /// Commits the agent's work on top of that change. It moves neither the branch nor `HEAD`.
    pub(crate) async fn commit(
        &self,
        change: &Change,
        message: Message,
        limits: Limits,
    ) -> Result<EditsCommit> {
        let parent = &change.commit;
        let manifest = self.manifest(parent).await?;
        let git = self.git_for_reading().await?;
        self.separate_edits_from_copies(&git, parent).await?;
        let (mut work, ignored) = self.find_work(&manifest, parent).await?;
        let elsewhere = work.in_other_repositories(&manifest);
        if !elsewhere.is_empty() {
            return Err(git_error(format!(
                "these edits are inside a submodule or another repository, which its branch cannot hold: {}",
                names_of(elsewhere)
            )));
        }

        self.load_index(&git, parent).await?;
        let filters = self.check_filters(&git, &work, &manifest, parent).await?;
        let (in_lfs, may_be_encrypted): (BTreeMap<_, _>, _) =
            filters.into_iter().partition(|(_, filter)| filter == LFS);
        let in_lfs = in_lfs.into_keys().collect();
        let message = if may_be_encrypted.is_empty() {
            message.with_prompt
        } else {
            message.without_prompt
        };
        let held_back = self.hold_back(&mut work, parent, &in_lfs, limits).await?;
        let changes_rules = work
            .written()
            .chain(&work.removed)
            .any(|it| it.ends_with(".gitignore"));
        Ok(EditsCommit {
            id: self.commit_work(&git, &work, parent, &message).await?,
            message,
            may_be_encrypted: !may_be_encrypted.is_empty(),
            removes_files: !work.removed.is_empty(),
            hidden: if changes_rules { ignored } else { Vec::new() },
            held_back,
        })
    }

    /// Notes that the worktree's files are now those of that commit, as the agent has written them.
    /// The next reset has Git write them anew, as it would in a fresh clone.
    pub(crate) async fn note_commit(&self, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        let diff = self.diff(base, commit).await?;
        self.with_slot("cannot note a commit in", move |slot| {
            let mut manifest = Manifest::load(&slot.manifest_file())?;
            note_diff(slot, &mut manifest, diff);
            manifest.save(&slot.manifest_file())?;
            give_index_to_agent(slot)
        })
        .await
    }

    async fn manifest(&self, commit: &ObjectId) -> Result<Arc<Manifest>> {
        if self.is_of_format_2() {
            let list = self
                .repository()
                .git
                .args(["ls-tree", "-r", "-z", "--name-only"]);
            let output = list.args([commit]).run(self.programs()).await?;
            let tracked: Vec<_> = fields(&output).map(path_of).collect();
            self.with_slot("cannot read", move |slot| write_manifest(slot, &tracked))
                .await?;
        }
        self.with_slot("cannot read", |slot| {
            Manifest::load(&slot.manifest_file()).map(Arc::new)
        })
        .await
    }

    /// Returns the parent if the work changes nothing.
    async fn commit_work(
        &self,
        git: &Git,
        work: &Work,
        parent: &ObjectId,
        message: &str,
    ) -> Result<ObjectId> {
        if work.is_empty() {
            return Ok(parent.clone());
        }
        self.note_index(None)?;
        self.run_on_paths(git.args(["update-index", "--force-remove"]), &work.removed)
            .await?;
        if work.written().next().is_some() {
            let add = git.args(["update-index", "--add", "--replace", "-z", "--stdin"]);
            let add = add.input(with_nuls(work.written())).env("LC_ALL", "C");
            let captured = add.capture(self.programs()).await?;
            // Git passes over a name that it cannot store, such as `.GIT`, and says so without failing.
            let said = text_of(&captured.stderr);
            if let Some(line) = said.lines().find(|line| line.starts_with("Ignoring path")) {
                return Err(git_error(format!("Git cannot store a file's name: {line}")));
            }
            add.output_of(captured)?;
        }
        let tree = ObjectId::from_output(&git.args(["write-tree"]).run(self.programs()).await?)?;
        let may_be_unchanged = work.removed.is_empty() && work.untracked.is_empty();
        let commit = if may_be_unchanged && tree == self.repository().tree_of(parent).await? {
            parent.clone()
        } else {
            self.repository()
                .commit_tree(&tree, &[parent], message)
                .await?
        };
        self.note_index(Some(&commit))?;
        Ok(commit)
    }
}

fn note_diff(slot: &Slot, manifest: &mut Manifest, diff: TreeDiff) {
    let earlier = std::mem::replace(&mut manifest.diff, diff);
    let (old, new) = (&earlier.paths, manifest.diff.paths.clone());
    let changed: BTreeSet<_> = old
        .keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path))
        .collect();
    // A commit can also drop a file that is still there, as after `git rm --cached`.
    if let Some(paths) = slot.recent.lock().scan.as_mut() {
        paths.extend(changed.iter().copied().cloned());
    }
    // What was below a folder that is gone now is no longer missing.
    let was_folder =
        |path: &Path| changed.contains(&path.to_owned()) && manifest.entry(path).stamp.is_folder();
    if changed.iter().any(|path| was_folder(path)) {
        for path in entries_below(manifest, was_folder) {
            manifest.entry_mut(&path).stamp = Stamp::Absent;
        }
    }
    for path in &changed {
        let stamp = if manifest.is_tracked(path) {
            Stamp::UNKNOWN_FILE
        } else {
            Stamp::Absent
        };
        manifest.entry_mut(path).stamp = stamp;
    }
    let tracked: Vec<_> = changed
        .into_iter()
        .filter(|path| manifest.is_tracked(path))
        .collect();
    for folder in tracked.into_iter().flat_map(|path| folders_of(path)) {
        if !manifest.entry(folder).stamp.is_folder() {
            manifest.restamp(&slot.files, folder);
        }
    }
}
