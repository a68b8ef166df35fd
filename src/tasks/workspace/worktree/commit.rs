//! Makes a commit of an agent's work, and of nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::create::give_index_to_agent;
use super::{EditsCommit, Message, Worktree};
use crate::Result;
use crate::tasks::git::{
    Change, Git, LFS, ObjectId, TreeDiff, fields, git_error, path_of, text_of, with_nuls,
};
use crate::tasks::workspace::copies::Copies;
use crate::tasks::workspace::files::{can_be_stored, is_reached_without_links};
use crate::tasks::workspace::format_2::write_manifest;
use crate::tasks::workspace::limits::{Limits, fullest_folders, names_of};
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
        let filters = self.check_filters(&git, &work, &manifest).await?;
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
            removes_files: !work.removed.is_empty(),
            hidden: if changes_rules { ignored } else { Vec::new() },
            held_back,
        })
    }

    /// Notes that the worktree's files are now those of that commit, as the agent has written them.
    /// The next reset has Git write them anew, as it would in a fresh clone.
    pub(crate) async fn note_commit(&self, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        let diff = TreeDiff::between(self.repository(), base, commit).await?;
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

    /// Also returns the new files and folders that Git ignores.
    async fn find_work(
        &self,
        manifest: &Arc<Manifest>,
        parent: &ObjectId,
    ) -> Result<(Work, Vec<PathBuf>)> {
        let (known, caches) = (manifest.clone(), self.caches.clone());
        let mut work = self
            .with_slot("cannot read", move |slot| Work::find(slot, &known, &caches))
            .await?;
        // A new folder is asked about first, so that an ignored one with many files is never listed.
        let candidates = work.untracked.iter().chain(&work.removed_elsewhere);
        let mut ignored = self.ignored_among(candidates.collect()).await?;
        work.untracked.retain(|path| !ignored.contains(path));
        work.removed_elsewhere
            .retain(|path| !ignored.contains(path));

        let (known, caches) = (manifest.clone(), self.caches.clone());
        let open = move |slot: &Slot| Ok((work.open_folders(slot, &known, &caches)?, work));
        let (in_folders, mut work) = self.with_slot("cannot read", open).await?;
        ignored.extend(self.ignored_among(in_folders.iter().collect()).await?);
        work.untracked.retain(|path| !ignored.contains(path));
        self.add_staged_work(&mut work, manifest, parent).await?;
        ignored.retain(|path| {
            manifest.entry(path).stamp == Stamp::Absent && !work.untracked.contains(path)
        });
        Ok((work, ignored.into_iter().collect()))
    }

    async fn ignored_among(&self, paths: Vec<&PathBuf>) -> Result<BTreeSet<PathBuf>> {
        // With this start, a name that begins with a colon is no magic of Git's.
        let paths: Vec<_> = paths
            .into_iter()
            .map(|path| Path::new(".").join(path))
            .collect();
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let git = self
            .git
            .args(["check-ignore", "--no-index", "-z", "--stdin"]);
        let output = git
            .input(with_nuls(&paths))
            .try_run(self.programs())
            .await?;
        let without_start = |path: &[u8]| path_of(path.strip_prefix(b"./").unwrap_or(path));
        Ok(fields(&output.unwrap_or_default())
            .map(without_start)
            .collect())
    }

    /// An agent with no sandbox can add an ignored file by force, or stop tracking one that it has made
    /// Git ignore. Only its own index shows that.
    async fn add_staged_work(
        &self,
        work: &mut Work,
        manifest: &Manifest,
        parent: &ObjectId,
    ) -> Result<()> {
        let (agents, own) = (self.slot.git_dir.join("index"), self.slot.index_file());
        let time_of = |file: &Path| {
            fs::metadata(file)
                .ok()
                .map(|it| (it.mtime(), it.mtime_nsec()))
        };
        if time_of(&agents).is_none_or(|time| Some(time) == time_of(&own)) {
            return Ok(());
        }
        let flags = [
            "--cached",
            "-z",
            "--raw",
            "--no-abbrev",
            "--no-renames",
            "--ignore-submodules=all",
        ];
        let git = self.git.args(["diff-index"]).args(flags).args([parent]);
        // An index that cannot be read has nothing to say.
        let staged = TreeDiff::parse(git.run(self.programs()).await.unwrap_or_default());
        let is_file = |path: &PathBuf| {
            let metadata = self.path().join(path).symlink_metadata();
            is_reached_without_links(self.path(), path)
                && metadata.is_ok_and(|it| can_be_stored(&it))
        };
        let (added, untracked): (Vec<_>, Vec<_>) = staged
            .paths
            .iter()
            .filter(|(path, _)| is_file(path))
            .partition(|(_, change)| change.is_present());

        let copies = self.with_slot("cannot read", Copies::of).await?;
        let is_the_agents = |path: &PathBuf| {
            !manifest.is_tracked(path)
                && !manifest.entry(path).has_pristine_copy()
                && !copies.is_untouched(path)
        };
        work.untracked.extend(
            added
                .into_iter()
                .map(|(path, _)| path.clone())
                .filter(is_the_agents),
        );
        let untracked: Vec<_> = untracked.into_iter().map(|(path, _)| path).collect();
        for path in self.ignored_among(untracked).await? {
            work.modified.remove(&path);
            work.removed.insert(path);
        }
        Ok(())
    }

    /// Fails if a file would be committed without a filter that it needs. Returns the filter of each
    /// file that has one. The index has to hold the parent.
    async fn check_filters(
        &self,
        git: &Git,
        work: &Work,
        manifest: &Manifest,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let has_attributes = names_attributes(manifest, work)
            || self.repository().git_dir.join("info/attributes").exists();
        if !has_attributes || work.written().next().is_none() {
            return Ok(BTreeMap::new());
        }
        let present = self.filters_of(git.args(["check-attr"]), work).await?;
        let earlier = self
            .filters_of(git.args(["check-attr", "--cached"]), work)
            .await?;
        let configured = self.repository().filters().await?.names();
        if let Some((path, filter)) = present
            .iter()
            .find(|(_, it)| !configured.contains(it.as_str()))
        {
            return Err(git_error(format!(
                "{path:?} needs the Git filter {filter:?}, which Git's config lacks: install or unlock that, and retry"
            )));
        }
        // To leave LFS shows nothing that was hidden.
        let is_dropped = |(path, filter): &(&PathBuf, &String)| {
            *filter != LFS && present.get(*path) != Some(filter)
        };
        if let Some((path, filter)) = earlier.iter().find(is_dropped) {
            return Err(git_error(format!(
                "{path:?} has had the Git filter {filter:?}, which the agent's attributes take away"
            )));
        }
        Ok(present)
    }

    /// The filter of each written file that has one.
    async fn filters_of(&self, check_attr: Git, work: &Work) -> Result<BTreeMap<PathBuf, String>> {
        let git = check_attr
            .args(["-z", "--stdin", "filter"])
            .input(with_nuls(work.written()));
        let output = git.run(self.programs()).await?;
        // For each path in order, it prints the path, the attribute's name and its value.
        let values = output
            .split(|&byte| byte == 0)
            .skip(2)
            .step_by(3)
            .map(text_of);
        let is_filter = |(_, value): &(_, String)| {
            !matches!(value.as_str(), "unspecified" | "unset" | "set" | "")
        };
        Ok(work
            .written()
            .cloned()
            .zip(values)
            .filter(is_filter)
            .collect())
    }

    /// Takes the files that must not enter the repository out of the work. Returns a clause on each kind.
    async fn hold_back(
        &self,
        work: &mut Work,
        parent: &ObjectId,
        in_lfs: &BTreeSet<PathBuf>,
        limits: Limits,
    ) -> Result<Vec<String>> {
        let mut clauses = Vec::new();
        if work.untracked.len() > limits.max_new_files {
            let (count, folders) = (work.untracked.len(), fullest_folders(work.untracked.iter()));
            clauses.push(format!("{count} new files are more than the key max-new-files allows, most of them in: {folders}"));
            work.untracked.clear();
        }

        let is_too_large = |path: &&PathBuf| {
            !in_lfs.contains(*path) && limits.is_too_large(&self.path().join(path))
        };
        let large: BTreeSet<_> = work.written().filter(is_too_large).cloned().collect();
        if !large.is_empty() {
            let (mib, names) = (limits.max_file_mib, names_of(&large));
            clauses.push(format!(
                "these are larger than the {mib} MiB that the key max-file-mib allows: {names}"
            ));
        }

        let rest = work
            .written()
            .filter(|path| !large.contains(*path))
            .cloned()
            .collect();
        let with_secrets = self
            .files_with_new_secrets(rest, work, parent, &limits)
            .await?;
        if !with_secrets.is_empty() {
            let names = limits.secrets.redacted(&names_of(&with_secrets));
            clauses.push(format!("a secret has been added to: {names}"));
        }
        for path in large.iter().chain(&with_secrets) {
            work.modified.remove(path);
            work.untracked.remove(path);
        }
        Ok(clauses)
    }

    /// A secret that the parent has in the same file is no doing of the agent's.
    async fn files_with_new_secrets(
        &self,
        paths: Vec<PathBuf>,
        work: &Work,
        parent: &ObjectId,
        limits: &Limits,
    ) -> Result<Vec<PathBuf>> {
        let counter = limits.clone();
        let counts = self.with_slot("cannot read", move |slot| {
            let mut counts = Vec::new();
            for path in paths {
                let in_name = usize::from(counter.secrets.are_in(&path.to_string_lossy()));
                let count = counter.count_secrets_in_file(&slot.files.join(&path));
                let count =
                    count.map_err(|cause| std::io::Error::other(format!("{path:?}: {cause}")))?;
                counts.push((path, in_name, count));
            }
            Ok(counts)
        });
        let mut found = Vec::new();
        for (path, in_name, count) in counts.await? {
            if !work.modified.contains(&path) {
                found.extend((in_name + count > 0).then_some(path));
            } else if count > 0 {
                let mut object = std::ffi::OsString::from(format!("{parent}:"));
                object.push(&path);
                let git = self
                    .git_for_writing()
                    .await?
                    .args(["cat-file", "--filters"]);
                let earlier = git.args([object]).run(self.programs()).await?;
                found.extend(
                    (count > limits.count_secrets(&earlier[..]).unwrap_or(0)).then_some(path),
                );
            }
        }
        Ok(found)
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

fn names_attributes(manifest: &Manifest, work: &Work) -> bool {
    let known = manifest.entries().map(|(path, _)| path);
    let mut paths = known.chain(work.written().map(PathBuf::as_path));
    paths.any(|path| {
        path.as_os_str()
            .as_encoded_bytes()
            .ends_with(b".gitattributes")
    })
}
