//! The step that commits an agent's edits, and moves the task's branch to them.

use super::fix::{FixEnd, run_fix};
use crate::secrets::shorten;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, ObjectId, Repository, git_error, replay};
use crate::tasks::store::{Fact, Origin, Phase};
use crate::tasks::work::branch_tip::files_of_others;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::commit_message::{by_template, quotable};
use crate::tasks::work::gates::test_files::tests_among;
use crate::tasks::work::gates::verdict::warning_about;
use crate::tasks::work::next_step::prompt_count;
use crate::tasks::work::prompts::input_for;
use crate::tasks::work::situation::WorktreeState;
use crate::tasks::workspace::{EditsCommit, Limits, Message, Worktree};
use crate::{Error, Result};

const SUBJECT_CHARS: usize = 200;
const DEFAULT_MAX_FILE_MIB: u64 = 50;
const DEFAULT_MAX_NEW_FILES: usize = 10_000;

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
    let (mut warnings, lacks_fix) = match run_fix(candidate, &worktree, &earlier).await? {
        FixEnd::Done => (Vec::new(), false),
        FixEnd::Failed(warning) => (vec![warning], false),
        FixEnd::PutOff => (Vec::new(), true),
    };
    let committed = commit_to_branch(candidate, &worktree, &earlier).await;
    let (commit, change) = committed.map_err(|cause| {
        let path = worktree.path();
        git_error(format!(
            "the work cannot be committed, and is kept in {path:?}: {cause}"
        ))
    })?;

    let repository = &candidate.site()?.repository;
    let had_deleted_tests = !candidate.record().progress.deleted_tests.is_empty();
    let mut deleted_tests = Vec::new();
    if commit.removes_files || had_deleted_tests {
        deleted_tests = tests_among(repository.files_gone(&change.start, &change.commit).await?);
    }
    if !candidate.record().progress.files_of_others.is_empty() {
        let files = repository
            .files_changed(&earlier.commit, &commit.id)
            .await?;
        candidate.apply(Fact::AgentChanged(files)).await?;
    }
    if commit.may_be_encrypted && !candidate.record().progress.may_be_encrypted {
        candidate.apply(Fact::ChangedFilteredFile).await?;
    }
    let has_others_work = change.commit != commit.id;
    if has_others_work {
        let files = files_of_others(repository, &commit.id, &change).await;
        candidate.apply(Fact::OthersChanged(files)).await?;
    }
    let hidden = "the agent has changed .gitignore, and the branch lacks these ignored files";
    warnings.extend(warning_about(&commit.hidden, hidden));
    let held_back = commit.held_back;
    candidate
        .apply(Fact::Committed {
            change,
            warnings,
            held_back,
            deleted_tests,
            lacks_fix,
        })
        .await?;

    let situation = &mut candidate.situation;
    situation.has_committed = true;
    situation.branch = Some(BranchState::InPlace);
    situation.worktree = WorktreeState::Stale;
    // This follows the record, since a manifest may be older than that and must not be newer.
    if !worktree.is_of_format_2() {
        worktree.note_commit(&earlier.base, &commit.id).await?;
    }
    if !has_others_work {
        candidate.situation.worktree = earlier_state;
    }
    Ok(())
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
    let keys = &candidate.job.task.keys;
    let limits = Limits {
        max_file_mib: keys.max_file_mib.unwrap_or(DEFAULT_MAX_FILE_MIB),
        max_new_files: keys.max_new_files.unwrap_or(DEFAULT_MAX_NEW_FILES),
        secrets: candidate.secrets()?,
    };
    let commit = worktree.commit(earlier, message, limits).await?;
    if worktree.is_of_format_2() && !commit.held_back.is_empty() {
        return Err(git_error(commit.held_back.join("; ")));
    }
    let repository = &candidate.site()?.repository;
    let change = Change {
        git_dir: repository.git_dir_as_text(),
        files: worktree.diff(&earlier.start, &commit.id).await?.names(),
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
        message: &commit.message,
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
    let repository = &candidate.site()?.repository;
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

fn commit_message(candidate: &Candidate<'_>) -> Result<Message> {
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
    let secrets = candidate.secrets()?;
    let answer = candidate
        .result
        .final_response
        .as_deref()
        .unwrap_or_default();
    let answer = if record.progress.may_be_encrypted {
        ""
    } else {
        answer
    };
    let own = |answer| by_template(task, answer).map(|message| secrets.redacted(&message));
    let subject = quotable(task, &secrets.redacted(&subject));
    let line = |text: &str| {
        shorten(&format!("{}: {text}", task.name), SUBJECT_CHARS).replace(char::is_control, " ")
    };
    Ok(Message {
        with_prompt: own(answer).unwrap_or_else(|| line(&subject)),
        without_prompt: own("").unwrap_or_else(|| line("Commit the agent's edits")),
    })
}
