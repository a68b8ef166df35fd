//! Compares a local branch with the remote's, and brings onto it what others have pushed or merged.
//!
//! A run then treats these commits as it does any of the user's: it checks the new tip.

use super::destination::Target;
use super::outcome::{OrHalt, PublishOutcome};
use super::records::Publication;
use super::sync::{Relation, SyncStep, TakeIn, decide};
use crate::tasks::git::{
    Branch, Change, Merged, NamedRemote, ObjectId, RefChanges, Repository, merge, replay,
};

pub(super) async fn compare(
    remote: &mut NamedRemote,
    branch: &str,
    local: &ObjectId,
    publication: &Publication,
) -> OrHalt<SyncStep> {
    let tip = match remote.tip_of(branch) {
        None if publication.has_commits_of_others => return Ok(SyncStep::Advance),
        None => return Ok(SyncStep::Replace),
        Some(tip) if tip == local => return Ok(SyncStep::InStep),
        Some(tip) => tip.clone(),
    };
    remote.fetch_tip(branch).await?;
    let repository = remote.repository();
    let mut relation = Relation {
        is_wholly_ours: remote.is_wholly_ours(branch, &tip),
        local_has_remote: repository.is_ancestor(&tip, local).await?,
        remote_has_local: repository.is_ancestor(local, &tip).await?,
        ..Relation::default()
    };
    if let Some(shared) = &publication.commit
        && repository.has_commit(shared).await?
    {
        relation.local_has_shared = repository.is_ancestor(shared, local).await?;
        relation.remote_has_shared = repository.is_ancestor(shared, &tip).await?;
        relation.is_set_back =
            !relation.remote_has_shared && repository.is_ancestor(&tip, shared).await?;
    }
    Ok(decide(relation))
}

/// The commit that has both the local work and what others have pushed. `shared` is the latest that both have had.
pub(super) async fn with_commits_of_others(
    repository: &Repository,
    way: TakeIn,
    local: &ObjectId,
    tip: &ObjectId,
    shared: Option<&ObjectId>,
    label: &str,
) -> OrHalt<ObjectId> {
    let merged = match (way, shared) {
        (TakeIn::FastForward, _) => return Ok(tip.clone()),
        (TakeIn::Replay, Some(shared)) => {
            replay(
                repository,
                (shared, local),
                tip,
                "Go on from the rewritten branch",
            )
            .await?
        }
        _ => {
            merge(
                repository,
                local.clone(),
                tip.clone(),
                "Merge what others have pushed",
            )
            .await?
        }
    };
    unless_conflict(merged, label)
}

/// The task's own work on top of the target, without the commits of the tasks before it. A plain merge would meet their
/// work twice and conflict, and a rebase on the forge would bring back what their reviewers have removed.
///
/// A branch that has commits of others cannot be replaced, so it gets a merge with those files.
pub(super) async fn with_target(
    repository: &Repository,
    change: &Change,
    target: &Target,
    keeps_history: bool,
) -> OrHalt<ObjectId> {
    let message = format!("Merge branch '{}'", target.branch);
    let replayed = replay(
        repository,
        (&change.start, &change.commit),
        &target.tip,
        &message,
    )
    .await?;
    let tree = repository
        .tree_of(&unless_conflict(replayed, &target.label)?)
        .await?;
    let commit = match repository
        .commits_between(&change.start, &change.commit)
        .await?
        .last()
    {
        Some(first) if !keeps_history => repository.commit_like(first, &tree, &target.tip).await,
        _ => {
            repository
                .commit_tree(&tree, &[&change.commit, &target.tip], &message)
                .await
        }
    };
    Ok(commit?)
}

/// `other` is the name of a remote's branch.
fn unless_conflict(merged: Merged, other: &str) -> OrHalt<ObjectId> {
    merged.map_err(|conflict| {
        let error = conflict.to_error(format_args!("it conflicts with {other}"));
        PublishOutcome::HeldBack.because(format!(
            "{error}; fetch {other}, merge it into the local branch, and resume the run"
        ))
    })
}

/// A tip that the new one does not lead to is kept under a ref of its own.
pub(super) async fn move_branch(
    repository: &Repository,
    name: &str,
    old: &ObjectId,
    new: &ObjectId,
) -> OrHalt {
    if !repository.is_ancestor(old, new).await? {
        let mut changes = RefChanges::default();
        changes.keep_as_replaced(name, old);
        changes.make_in(repository).await?;
    }
    Ok(Branch::new(repository, name)
        .move_tip(Some(old), new)
        .await?)
}
