//! Keeps out of a commit what must not enter the user's repository.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Worktree;
use crate::Result;
use crate::tasks::git::ObjectId;
use crate::tasks::workspace::limits::{Limits, fullest_folders, names_of};
use crate::tasks::workspace::work::Work;

impl Worktree {
    /// Takes the files that must not enter the repository out of the work. Returns a clause on each kind.
    pub(super) async fn hold_back(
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
        let leads_into_pool = |path: &&PathBuf| {
            let target = self.path().join(path).read_link();
            target.is_ok_and(|it| it.starts_with(self.site.pool.path()))
        };
        let links: Vec<_> = work.written().filter(leads_into_pool).cloned().collect();
        if !links.is_empty() {
            clauses.push(format!(
                "these links name the worktree's own place, and have to be relative: {}",
                names_of(&links)
            ));
        }
        for path in large.iter().chain(&with_secrets).chain(&links) {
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
                let earlier = self.read_through_filters(parent, &path).await?;
                found.extend(
                    (count > limits.count_secrets(&earlier[..]).unwrap_or(0)).then_some(path),
                );
            }
        }
        Ok(found)
    }
}
