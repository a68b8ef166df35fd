//! Asks Git which of a worktree's differences it ignores, and so finds the agent's work.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Worktree;
use crate::Result;
use crate::tasks::git::{ObjectId, TreeDiff, fields, path_of, with_nuls};
use crate::tasks::workspace::copies::Copies;
use crate::tasks::workspace::files::{can_be_stored, is_reached_without_links};
use crate::tasks::workspace::manifest::{Manifest, Stamp};
use crate::tasks::workspace::slot::Slot;
use crate::tasks::workspace::work::Work;

impl Worktree {
    /// Returns the agent's work, and the new files and folders that are none since Git ignores them.
    pub(super) async fn find_work(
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
        let (added, unstaged): (Vec<_>, Vec<_>) = staged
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
        let unstaged: Vec<_> = unstaged.into_iter().map(|(path, _)| path).collect();
        for path in self.ignored_among(unstaged).await? {
            work.modified.remove(&path);
            work.removed.insert(path);
        }
        Ok(())
    }
}
