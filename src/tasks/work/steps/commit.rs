//! The step that commits an agent's edits, and moves the task's branch to them.

use crate::secrets::shorten;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, ObjectId, Repository, git_error, replay};
use crate::tasks::store::{Fact, Origin, Phase};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::gates::warning_about;
use crate::tasks::work::next_step::prompt_count;
use crate::tasks::work::prompts::input_for;
use crate::tasks::work::situation::WorktreeState;
use crate::tasks::workspace::{EditsCommit, Worktree};
use crate::{Error, Result};

const SUBJECT_CHARS: usize = 200;

/// If it fails, the worktree is kept with the edits.
pub(in crate::tasks::work) async fn commit(candidate: &mut Candidate<'_>) -> StepResult {
    let earlier_state = std::mem::replace(&mut candidate.situation.worktree, WorktreeState::Kept);
    let (worktree, earlier) = candidate.worktree_and_change()?;
    if !worktree.is_whole() {
        return Err(edits_are_lost(candidate, &worktree).await.into());
    }
    if candidate.situation.is_at_work {
        candidate.enter(Phase::Preparing).await?;
    }
    let committed = commit_to_branch(candidate, &worktree, &earlier).await;
    let (commit, change) = committed.map_err(|cause| {
        let path = worktree.path();
        git_error(format!(
            "the work cannot be committed, and is kept in {path:?}: {cause}"
        ))
    })?;

    let has_others_work = change.commit != commit.id;
    candidate.situation.worktree = if has_others_work {
        WorktreeState::Stale
    } else {
        earlier_state
    };
    candidate.situation.branch = Some(BranchState::InPlace);
    let warnings = [
        warning_about(
            &commit.hidden,
            "the agent has changed .gitignore, and the branch lacks these ignored files",
        ),
        warning_about(
            &commit.unfiltered,
            "these are committed without their Git filter, such as LFS or encryption",
        ),
    ];
    let warnings = warnings.into_iter().flatten().collect();
    candidate.apply(Fact::Committed { change, warnings }).await
}

/// The record still says that there are edits. So a later run either finds them, if the worktree has
/// only moved, or takes the turns again.
async fn edits_are_lost(candidate: &Candidate<'_>, worktree: &Worktree) -> Error {
    let path = worktree.path();
    if path.exists() {
        return unknown_to_git(worktree);
    }
    if !candidate.store.is_lasting() {
        // No later run will remove Git's record of it. The task fails in any case.
        let _ = worktree.remove().await;
    }
    git_error(format!(
        "the worktree {path:?} was removed before its last edits were committed"
    ))
}

pub(super) fn unknown_to_git(worktree: &Worktree) -> Error {
    git_error(format!(
        "Git no longer knows the worktree {:?}, which may hold edits: if the repository has moved, retry from its new place; otherwise save them, and remove it",
        worktree.path()
    ))
}

/// Returns the commit of the edits alone, and the task's work as its branch then has it.
async fn commit_to_branch(
    candidate: &Candidate<'_>,
    worktree: &Worktree,
    earlier: &Change,
) -> Result<(EditsCommit, Change)> {
    let message = commit_message(candidate)?;
    let commit = worktree.commit(&earlier.commit, &message).await?;
    let repository = &worktree.repository;
    let change = Change {
        git_dir: repository.git_dir_as_text(),
        files: repository.files_changed(&earlier.start, &commit.id).await?,
        commit: commit.id.clone(),
        ..earlier.clone()
    };
    let Some(branch) = worktree.branch() else {
        worktree.detach_at(&commit.id).await?;
        return Ok((commit, change));
    };

    let Err(refusal) = branch.move_tip(Some(&earlier.commit), &commit.id).await else {
        return Ok((commit, change));
    };
    let Some(tip) = branch.tip().await? else {
        branch.move_tip(None, &commit.id).await?;
        return Ok((commit, change));
    };
    if tip == earlier.commit {
        return Err(refusal);
    }
    let edits = Edits {
        parent: &earlier.commit,
        commit: &commit.id,
        message: &message,
    };
    join_moved_branch(candidate, worktree, &branch, &tip, edits).await?;
    match branch.state(earlier).await? {
        BranchState::Moved(moved) => Ok((
            commit,
            Change {
                git_dir: change.git_dir,
                ..moved
            },
        )),
        _ => Ok((commit, change)),
    }
}

/// An agent's edits, as a commit on top of the tip that its turns began with.
#[derive(Clone, Copy)]
struct Edits<'a> {
    parent: &'a ObjectId,
    commit: &'a ObjectId,
    message: &'a str,
}

/// Puts the edits on a branch that has moved to `tip` in the meantime, and drops no commit of the user's.
async fn join_moved_branch(
    candidate: &Candidate<'_>,
    worktree: &Worktree,
    branch: &Branch<'_>,
    tip: &ObjectId,
    edits: Edits<'_>,
) -> Result<()> {
    let Edits {
        parent,
        commit,
        message,
    } = edits;
    let repository = &worktree.repository;
    let added = repository.commits_between(parent, tip).await?;
    let made_here = worktree.commits_made_here().await?;
    let from_elsewhere = added.iter().find(|commit| !made_here.contains(commit));
    // Only an agent with no sandbox can commit. Its commits are folded into the host's, since they
    // may hold what is not work.
    let folds = candidate.has_had_full_access();

    let onto = match from_elsewhere {
        None if folds => return branch.move_tip(Some(tip), commit).await,
        None if !added.is_empty() => {
            let joined = on_top_of_own_commits(repository, tip, edits).await?;
            return branch.move_tip(Some(tip), &joined).await;
        }
        Some(newest) if folds => newest,
        _ => tip,
    };
    let replayed = replay(repository, (parent, commit), onto, message).await?;
    let replayed = replayed.map_err(|conflict| {
        conflict.to_error(format_args!(
            "it conflicts with {onto}, to which the branch has been moved"
        ))
    })?;
    // The worktree's files lack what came from elsewhere, so this move must not show in its reflog.
    Branch::new(repository, branch.name())
        .move_tip(Some(tip), &replayed)
        .await
}

/// For a tip that was made in the worktree. The files have its work, so they are committed as they are.
async fn on_top_of_own_commits(
    repository: &Repository,
    tip: &ObjectId,
    edits: Edits<'_>,
) -> Result<ObjectId> {
    let tree = repository.tree_of(edits.commit).await?;
    let parents = match repository.is_ancestor(edits.parent, tip).await? {
        true if tree == repository.tree_of(tip).await? => return Ok(tip.clone()),
        true => vec![tip],
        false => vec![tip, edits.parent],
    };
    repository.commit_tree(&tree, &parents, edits.message).await
}

fn commit_message(candidate: &Candidate<'_>) -> Result<String> {
    let (task, record) = (&candidate.job.task, candidate.record());
    let rounds = &record.progress.rounds;
    let subject = match rounds.last() {
        Some(round) if round.prompts == prompt_count(task, record) => {
            format!("Go on after round {} of the check", rounds.len())
        }
        _ => {
            let latest = record.turns.present().last();
            let origin = latest.map_or(Origin::Own(1), |(key, _)| key.origin);
            let input = input_for(origin.into(), task, record);
            let prompt = input.as_ref().map_or("", |input| input.prompt());
            prompt.trim().lines().next().unwrap_or_default().to_owned()
        }
    };
    let subject = candidate.secrets()?.redacted(&subject);
    let subject = shorten(&format!("{}: {subject}", task.name), SUBJECT_CHARS);
    Ok(subject.replace(char::is_control, " "))
}
