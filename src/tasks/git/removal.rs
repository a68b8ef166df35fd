//! Removes branches, and keeps their tips under other refs.

use super::object_id::ObjectId;
use super::refs::{cleaned_ref, full_name, repaired_ref, replaced_ref};
use super::repository::Repository;
use crate::Result;

pub(crate) struct Removal {
    pub(crate) branch: String,
    /// It is `None` if the branch is gone already.
    pub(crate) tip: Option<ObjectId>,
    pub(crate) keepsake: Keepsake,
}

/// What stays of a branch.
#[derive(Clone, Copy)]
pub(crate) enum Keepsake {
    /// The journal still speaks of its commits.
    Cleaned,
    /// The journal is to forget it, and it has work that is nowhere else.
    Replaced,
    Nothing,
}

impl Repository {
    /// Git makes all the changes or none, and none if a branch is no longer at its tip.
    pub(crate) async fn remove_branches(&self, removals: &[Removal]) -> Result<()> {
        let script: String = removals
            .iter()
            .flat_map(commands_for)
            .map(|line| line + "\n")
            .collect();
        let git = self
            .git
            .args(["update-ref", "--no-deref", "--stdin"])
            .input(script);
        git.run(&self.programs).await.map(drop)
    }
}

fn commands_for(
    Removal {
        branch,
        tip,
        keepsake,
    }: &Removal,
) -> Vec<String> {
    let mut commands = Vec::new();
    if let Some(tip) = tip {
        commands.push(format!("delete {} {tip}", full_name(branch)));
        commands.extend(match keepsake {
            Keepsake::Cleaned => Some(format!("update {} {tip}", cleaned_ref(branch))),
            Keepsake::Replaced => Some(format!("update {} {tip}", replaced_ref(branch, tip))),
            Keepsake::Nothing => None,
        });
    }
    if !matches!(keepsake, Keepsake::Cleaned) {
        commands.extend(
            [cleaned_ref(branch), repaired_ref(branch)].map(|name| format!("delete {name}")),
        );
    }
    commands
}
