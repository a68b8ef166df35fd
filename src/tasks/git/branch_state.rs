//! What has become of a task's branch since the task left it. It blocks, and changes nothing.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::change::Change;
use super::command::{Git, text_of};
use super::object_id::ObjectId;
use super::queries::{
    ask_cleaned_tip, ask_files_changed, ask_has_object, ask_is_ancestor, ask_tip, paths_in,
};
use super::refs::{CLEANED_REFS, HEADS, cleaned_ref, full_name};
use crate::Result;

/// The branches into which work is usually merged.
pub(crate) const TRUNKS: [&str; 3] = [
    "refs/remotes/origin/HEAD",
    "refs/heads/main",
    "refs/heads/master",
];

/// To ask Git about each of more branches than this takes longer than to list them all.
const FEW_BRANCHES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BranchState {
    InPlace,
    /// Someone has added to it, rebased it or set it back. This is its work now.
    Moved(Change),
    /// It has been deleted, and the repository still has its commit.
    Gone,
    /// It has been cleaned up. A branch that has its name now is someone else's.
    Cleaned,
    /// The repository has neither the branch nor its commit.
    Lost,
    /// The repository cannot be read, for this reason.
    Unknown(String),
}

/// Looks at the branches of tasks without a client.
pub(crate) struct BranchReader {
    /// The tips of all branches, also of those that were cleaned up, by their repository. It is `None` if they are not worth listing.
    tips: Option<HashMap<String, HashMap<String, String>>>,
}

impl BranchReader {
    pub(crate) fn for_one() -> Self {
        Self { tips: None }
    }

    /// It starts Git only once for all the branches of a repository that are in place.
    pub(crate) fn for_many() -> Self {
        Self {
            tips: Some(HashMap::new()),
        }
    }

    pub(crate) fn for_count(branches: usize) -> Self {
        if branches > FEW_BRANCHES {
            Self::for_many()
        } else {
            Self::for_one()
        }
    }

    pub(crate) fn state_of(&mut self, branch: &str, change: &Change) -> BranchState {
        let git_dir = Path::new(&change.git_dir);
        if !git_dir.is_dir() {
            return BranchState::Unknown(format!(
                "its repository is no longer at {git_dir:?}; a run from the new place will find it"
            ));
        }
        let git = || Ok(Git::find(git_dir)?.in_git_dir(git_dir));
        if let Some(tips) = &mut self.tips {
            let list = || {
                git()
                    .and_then(|git| tips_below(&git, &[HEADS, CLEANED_REFS]))
                    .unwrap_or_default()
            };
            let tips = tips.entry(change.git_dir.clone()).or_insert_with(list);
            if tips
                .get(&full_name(branch))
                .is_some_and(|tip| tip == change.commit.as_str())
            {
                return BranchState::InPlace;
            }
            if tips.contains_key(&cleaned_ref(branch, &change.commit)) {
                return BranchState::Cleaned;
            }
        }
        let state = git().and_then(|git| read_branch_state(&git, branch, change));
        state.unwrap_or_else(|cause| BranchState::Unknown(cause.to_string()))
    }
}

/// The names of all branches.
pub(super) fn all_branches(git: &Git) -> Result<impl Iterator<Item = String>> {
    let names = tips_below(git, &[HEADS])?.into_keys();
    Ok(names.filter_map(|name| Some(name.strip_prefix(HEADS)?.to_owned())))
}

/// The tip of each ref whose full name begins so, by that name.
fn tips_below(git: &Git, prefixes: &[&str]) -> Result<HashMap<String, String>> {
    let list = git
        .args(["for-each-ref", "--format=%(refname) %(objectname)"])
        .args(prefixes);
    let output = text_of(&list.run_blocking()?);
    let pairs = output.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs
        .map(|(name, tip)| (name.to_owned(), tip.to_owned()))
        .collect())
}

pub(super) fn read_branch_state(git: &Git, branch: &str, change: &Change) -> Result<BranchState> {
    let tip = ask_tip(git, branch).try_run_blocking()?;
    let tip = tip.as_deref().map(ObjectId::from_output).transpose()?;
    if tip.as_ref() == Some(&change.commit) {
        return Ok(BranchState::InPlace);
    }
    if ask_cleaned_tip(git, branch, &change.commit)
        .try_run_blocking()?
        .is_some()
    {
        return Ok(BranchState::Cleaned);
    }
    let Some(tip) = tip else {
        return Ok(
            match ask_has_object(git, &change.commit).try_run_blocking()? {
                Some(_) => BranchState::Gone,
                None => BranchState::Lost,
            },
        );
    };
    let (start, is_merged) = match start_of_own_work(git, branch, change, &tip)? {
        Some(start) => (start, change.is_merged),
        None => (
            tip.clone(),
            change.is_merged || has_work_of(git, change, &tip)?,
        ),
    };
    Ok(BranchState::Moved(Change {
        files: paths_in(&ask_files_changed(git, &start, &tip).run_blocking()?),
        start,
        commit: tip,
        is_merged,
        ..change.clone()
    }))
}

struct LogLine {
    id: ObjectId,
    parents: Vec<ObjectId>,
    /// A rebase keeps the author's time and the subject.
    time_and_subject: String,
}

/// The commit against which the tip shows the branch's own work, and none of what the branch has been
/// rebased onto or has had merged in. It is `None` if the branch is level with another, and so has no
/// work of its own.
fn start_of_own_work(
    git: &Git,
    branch: &str,
    change: &Change,
    tip: &ObjectId,
) -> Result<Option<ObjectId>> {
    let of_task = log(git, &change.commit, &change.start, &[])?;
    let mut own = log(git, tip, &change.start, &[])?;
    let is_copy = |line: &LogLine, original: Option<&LogLine>| {
        original.is_some_and(|original| original.time_and_subject == line.time_and_subject)
    };
    match own.iter().rposition(|line| is_copy(line, of_task.last())) {
        Some(_) if !is_copy(&own[0], of_task.first()) && is_on_trunk(git, tip)? => return Ok(None),
        Some(position) => own.truncate(position + 1),
        // The task's commits were reworded or dropped, so what no other branch has must be its own.
        None => {
            let (local, remote) = (
                format!("--exclude={branch}"),
                format!("--exclude=*/{branch}"),
            );
            own = log(
                git,
                tip,
                &change.start,
                &[&local, "--branches", &remote, "--remotes"],
            )?;
        }
    }

    let Some(oldest) = own.last() else {
        // The other branch may be a mere copy of this one.
        let is_copied = !is_on_trunk(git, tip)? && has_work_of(git, change, tip)?;
        return Ok(is_copied.then(|| change.start.clone()));
    };
    let start = oldest.parents.first().unwrap_or(&change.start);
    let is_ancestor = |earlier, later| {
        let answer = ask_is_ancestor(git, earlier, later).try_run_blocking();
        answer.map(|answer| answer.is_some())
    };
    for merged in own.iter().filter_map(|line| line.parents.get(1)) {
        if !is_ancestor(&oldest.id, merged)? && !is_ancestor(merged, start)? {
            return Ok(Some(merged.clone()));
        }
    }
    Ok(Some(start.clone()))
}

fn is_on_trunk(git: &Git, commit: &ObjectId) -> Result<bool> {
    let list = git.args(["for-each-ref", "--count=1", "--contains", commit.as_str()]);
    Ok(!list.args(TRUNKS).run_blocking()?.is_empty())
}

/// Whether the tip has the task's commit, or else its files as the task left them, as after a squash.
fn has_work_of(git: &Git, change: &Change, tip: &ObjectId) -> Result<bool> {
    if change.files.is_empty()
        || ask_has_object(git, &change.commit)
            .try_run_blocking()?
            .is_none()
    {
        return Ok(false);
    }
    if ask_is_ancestor(git, &change.commit, tip)
        .try_run_blocking()?
        .is_some()
    {
        return Ok(true);
    }
    let differing = paths_in(&ask_files_changed(git, &change.commit, tip).run_blocking()?);
    let differing = HashSet::<_>::from_iter(differing);
    Ok(!change.files.iter().any(|file| differing.contains(file)))
}

/// The first parents from `tip` back, newest first, without what `start` or those refs lead to.
fn log(git: &Git, tip: &ObjectId, start: &ObjectId, refs: &[&str]) -> Result<Vec<LogLine>> {
    let flags = [
        "--first-parent",
        "--ignore-missing",
        "--no-commit-header",
        "--format=%H%x09%P%x09%at %s",
    ];
    let git = git.args(["rev-list"]).args(flags);
    let output = git
        .args([tip.as_str(), "--not", start.as_str()])
        .args(refs)
        .run_blocking()?;
    text_of(&output).lines().map(parse_line).collect()
}

fn parse_line(line: &str) -> Result<LogLine> {
    let mut parts = line.splitn(3, '\t');
    let mut next = || parts.next().unwrap_or_default();
    let to_id = |text: &str| ObjectId::try_from(text.to_owned());
    Ok(LogLine {
        id: to_id(next())?,
        parents: next()
            .split_whitespace()
            .map(to_id)
            .collect::<Result<_>>()?,
        time_and_subject: next().to_owned(),
    })
}
