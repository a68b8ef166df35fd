//! Sees to it that no file is committed without a filter that it needs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::Worktree;
use crate::Result;
use crate::tasks::git::{Git, LFS, ObjectId, git_error, text_of, with_nuls};
use crate::tasks::workspace::manifest::Manifest;
use crate::tasks::workspace::work::Work;

const ATTRIBUTES_FILE: &str = ".gitattributes";

/// The name of the filter of each file that has one.
type FilterByFile = BTreeMap<PathBuf, String>;

impl Worktree {
    /// Fails if a file would be committed without a filter that it needs. Returns the filters of the
    /// written files. The index has to hold the parent.
    pub(super) async fn check_filters(
        &self,
        git: &Git,
        work: &Work,
        manifest: &Manifest,
        parent: &ObjectId,
    ) -> Result<FilterByFile> {
        let has_attributes = names_attributes(manifest, work)
            || self.repository().git_dir.join("info/attributes").exists();
        if !has_attributes || work.is_empty() {
            return Ok(FilterByFile::new());
        }
        let paths = paths_at_stake(manifest, work);
        let mut present = self.filters_of(git.args(["check-attr"]), &paths).await?;
        let mut earlier = self
            .filters_of(git.args(["check-attr", "--cached"]), &paths)
            .await?;
        // To leave LFS shows nothing that was hidden.
        earlier.retain(|path, filter| {
            filter != LFS && (work.removed.contains(path) || present.get(path) != Some(filter))
        });
        present.retain(|path, _| work.modified.contains(path) || work.untracked.contains(path));

        if let Some((path, _)) = present
            .iter()
            .find(|(_, filter)| *filter == LFS && self.site.has_own_repository)
        {
            return Err(git_error(format!(
                "{path:?} belongs in Git LFS, whose objects a worker cannot deliver"
            )));
        }
        let configured = self.repository().filters().await?.names();
        if let Some((path, filter)) = present
            .iter()
            .find(|(_, it)| !configured.contains(it.as_str()))
        {
            return Err(git_error(format!(
                "{path:?} needs the Git filter {filter:?}, which Git's config lacks: install or unlock that, and retry"
            )));
        }
        for (path, filter) in &earlier {
            if !work.removed.contains(path) {
                return Err(git_error(format!(
                    "{path:?} has had the Git filter {filter:?}, which the agent's attributes take away"
                )));
            }
            let text = self.read_through_filters(parent, path).await?;
            let is_moved_here = |new: &&PathBuf| {
                !present.contains_key(*new) && has_text(&self.path().join(new), &text)
            };
            if let Some(new) = work.untracked.iter().find(is_moved_here) {
                return Err(git_error(format!(
                    "{path:?} has had the Git filter {filter:?}, which it would lack as {new:?}"
                )));
            }
        }
        Ok(present)
    }

    /// A file of that commit, as Git would write it in the worktree.
    pub(super) async fn read_through_filters(
        &self,
        commit: &ObjectId,
        path: &Path,
    ) -> Result<Vec<u8>> {
        let mut object = OsString::from(format!("{commit}:"));
        object.push(path);
        let git = self.git_for_writing().await?;
        git.args(["cat-file", "--filters"])
            .args([object])
            .run(self.programs())
            .await
    }

    async fn filters_of(&self, check_attr: Git, paths: &[PathBuf]) -> Result<FilterByFile> {
        let git = check_attr
            .args(["-z", "--stdin", "filter"])
            .input(with_nuls(paths));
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
        Ok(paths
            .iter()
            .cloned()
            .zip(values)
            .filter(is_filter)
            .collect())
    }
}

/// The files of the work, and all tracked files too if the work changes attributes.
fn paths_at_stake(manifest: &Manifest, work: &Work) -> Vec<PathBuf> {
    let mut paths: Vec<_> = work.written().chain(&work.removed).cloned().collect();
    if paths.iter().any(|path| path.ends_with(ATTRIBUTES_FILE)) {
        let known = manifest.entries().map(|(path, _)| path);
        paths.extend(
            known
                .filter(|path| manifest.is_tracked(path))
                .map(Path::to_owned),
        );
    }
    paths
}

fn names_attributes(manifest: &Manifest, work: &Work) -> bool {
    let known = manifest.entries().map(|(path, _)| path);
    let mut paths = known.chain(work.written().map(PathBuf::as_path));
    paths.any(|path| {
        path.as_os_str()
            .as_encoded_bytes()
            .ends_with(ATTRIBUTES_FILE.as_bytes())
    })
}

fn has_text(file: &Path, text: &[u8]) -> bool {
    let has_length = file
        .symlink_metadata()
        .is_ok_and(|it| it.is_file() && it.len() == text.len() as u64);
    !text.is_empty() && has_length && fs::read(file).is_ok_and(|it| it == text)
}
