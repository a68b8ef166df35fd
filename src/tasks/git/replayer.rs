//! Makes one change after another on top of a tree, with no worktree and no commit.

use std::collections::HashMap;
use std::path::PathBuf;

use super::change::Change;
use super::merge::{MergedTree, merge_trees_by};
use super::merge_rules::MergeRules;
use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;

/// With a fixed time, the same landing again adds no object to the repository.
const TIME_OF_STAND_INS: &str = "@1000000000 +0000";

/// To find a tree's `.gitattributes` takes a listing of all of it, so that is done only when they change.
pub(crate) struct Replayer<'a> {
    repository: &'a Repository,
    /// The path with which the name of a temporary folder may begin.
    scratch: PathBuf,
    /// For each tree that it has made, the earliest one that has the same attributes.
    origins_of_rules: HashMap<ObjectId, ObjectId>,
    rules: Option<(ObjectId, MergeRules)>,
}

impl<'a> Replayer<'a> {
    pub(crate) fn new(repository: &'a Repository, scratch: PathBuf) -> Self {
        Self {
            repository,
            scratch,
            origins_of_rules: HashMap::new(),
            rules: None,
        }
    }

    pub(crate) async fn replay(&mut self, change: &Change, tree: &ObjectId) -> Result<MergedTree> {
        if change.start == change.commit {
            return Ok(MergedTree {
                tree: tree.clone(),
                conflicts: None,
            });
        }
        let origin = self.origins_of_rules.get(tree).unwrap_or(tree).clone();
        let rules = match self.rules.take() {
            Some((of, rules)) if of == origin => rules,
            _ => MergeRules::in_folder(self.repository, &origin, &self.scratch).await?,
        };
        let stand_in = self.stand_in(tree, &change.start).await?;
        let merged = merge_trees_by(&rules, self.repository, &stand_in, &change.commit).await?;
        if !change
            .files
            .iter()
            .any(|file| file.ends_with(".gitattributes"))
        {
            self.origins_of_rules
                .insert(merged.tree.clone(), origin.clone());
        }
        self.rules = Some((origin, rules));
        Ok(merged)
    }

    /// Before 2.40, Git cannot be told a merge's base. This commit of the tree makes that `start`.
    async fn stand_in(&self, tree: &ObjectId, start: &ObjectId) -> Result<ObjectId> {
        let git = self.repository.git.clone().config("core.fsync=none");
        let git = git.env("GIT_AUTHOR_DATE", TIME_OF_STAND_INS);
        let git = git.env("GIT_COMMITTER_DATE", TIME_OF_STAND_INS);
        let git = git.args(["commit-tree", "--no-gpg-sign", "-m", "Stand-in", "-p"]);
        let output = git.args([start, tree]).run(&self.repository.programs);
        ObjectId::from_output(&output.await?)
    }
}
