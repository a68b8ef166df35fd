//! Checks that a push would publish a task's work and nothing else, and would run no unreviewed CI.

use std::collections::{HashMap, HashSet};

use super::destination::Target;
use super::outcome::{Halt, OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::subject::Subject;
use crate::secrets::shorten;
use crate::tasks::git::{Change, ObjectId, Repository, replay};
use crate::tasks::work::is_ci_file;

const NAMES_CHARS: usize = 300;

/// What a task's work stands on.
#[derive(PartialEq)]
pub(super) enum Footing {
    /// The remote has all of it.
    Published,
    /// It is the work of earlier tasks, and the target has that only as a squash or a rebased copy.
    Rewritten,
}

/// The tasks whose work this one has started from, also by way of others.
pub(super) fn earlier_tasks<'a>(
    subject: &Subject,
    by_branch: &HashMap<&str, &'a Subject>,
) -> Vec<&'a Subject> {
    let (mut earlier, mut seen) = (Vec::new(), HashSet::new());
    let mut unvisited: Vec<_> = subject.after.iter().collect();
    while let Some(branch) = unvisited.pop() {
        if let Some(&task) = by_branch
            .get(branch.as_str())
            .filter(|_| seen.insert(branch))
        {
            earlier.push(task);
            unvisited.extend(&task.after);
        }
    }
    earlier
}

/// `unmerged` is one of the `earlier` tasks whose pull request is not merged, if there is any.
pub(super) async fn footing_of(
    repository: &Repository,
    change: &Change,
    (target, remote_tip): (&Target, Option<&ObjectId>),
    (earlier, unmerged): (&[&Subject], Option<&Subject>),
) -> OrHalt<Footing> {
    let published = Vec::from_iter([&target.tip].into_iter().chain(remote_tip));
    if !repository
        .has_work_beyond(&change.start, &published)
        .await?
    {
        return Ok(Footing::Published);
    }
    let of_tasks = earlier
        .iter()
        .map(|task| &task.commit)
        .chain(published.iter().copied());
    if repository.has_work_beyond(&change.base, &published).await? {
        return Err(unpublished_base(target));
    }
    // The user may have merged that task in another way, as with a landing.
    if let Some(task) = unmerged
        && !has_all_of(repository, target, (&change.base, &change.start)).await?
    {
        return Err(PublishOutcome::Waiting.because(format!(
            "it comes after {}, which is not merged yet",
            task.name
        )));
    }
    if repository
        .has_work_beyond(&change.start, &Vec::from_iter(of_tasks))
        .await?
    {
        return Err(unpublished_base(target));
    }
    Ok(Footing::Rewritten)
}

pub(super) fn unpublished_base(target: &Target) -> Halt {
    PublishOutcome::HeldBack.because(format!(
        "it stands on commits that {} lacks, and would publish them too: push those first, or name another branch with \
         PublishOptions::target",
        target.label
    ))
}

/// Whether the target has the work between these two commits, by any kind of merge.
pub(super) async fn has_all_of(
    repository: &Repository,
    target: &Target,
    (start, end): (&ObjectId, &ObjectId),
) -> OrHalt<bool> {
    if start == &target.tip {
        return Ok(start == end);
    }
    if repository.is_ancestor(end, &target.tip).await? {
        return Ok(true);
    }
    Ok(replay(repository, (start, end), &target.tip, "Trial")
        .await?
        .is_ok_and(|commit| commit == target.tip))
}

/// `start` is where the work that is to be pushed begins. What the remote's branch has already has run there.
pub(super) async fn check_ci_of_task(
    repository: &Repository,
    proposal: &Proposal,
    start: &ObjectId,
    remote_tip: Option<&ObjectId>,
) -> OrHalt {
    if proposal.is_accepted() {
        return Ok(());
    }
    let commit = &proposal.change.commit;
    let mut files = ci_files_changed(repository, start, commit).await?;
    if let Some(tip) = remote_tip.filter(|_| !files.is_empty()) {
        let unpushed = ci_files_changed(repository, tip, commit).await?;
        files.retain(|file| unpushed.contains(file));
    }
    hold_back_unless_empty(&files, "read its diff, and accept it")
}

/// Each task has the commit that it has landed as, and that commit's parent.
pub(super) async fn check_ci_of_landing(
    repository: &Repository,
    tasks: impl Iterator<Item = (&Proposal, (&ObjectId, &ObjectId))>,
    (start, tip): (&ObjectId, &ObjectId),
) -> OrHalt {
    let changed = ci_files_changed(repository, start, tip).await?;
    for (task, (parent, commit)) in tasks.filter(|_| !changed.is_empty()) {
        let name = &task.result.name;
        let mut files = ci_files_changed(repository, parent, commit).await?;
        files.retain(|file| changed.contains(file));
        if !task.is_accepted() {
            hold_back_unless_empty(
                &files,
                &format!("read the diff of {name}, and accept that task"),
            )?;
        } else if task
            .task
            .threads()
            .iter()
            .any(|thread| !thread.progress.repairs.is_empty())
        {
            // The review was of the task's own commit, and not of its repair.
            let differing = ci_files_changed(repository, &task.change.commit, commit).await?;
            files.retain(|file| differing.contains(file));
            hold_back_unless_empty(
                &files,
                &format!("nobody has reviewed the repair of {name}, so push the branch yourself"),
            )?;
        }
    }
    Ok(())
}

async fn ci_files_changed(
    repository: &Repository,
    from: &ObjectId,
    to: &ObjectId,
) -> OrHalt<Vec<String>> {
    let mut files = repository.files_changed(from, to).await?;
    files.retain(|file| is_ci_file(file));
    Ok(files)
}

fn hold_back_unless_empty(files: &[String], way_out: &str) -> OrHalt {
    if files.is_empty() {
        return Ok(());
    }
    let names = shorten(&files.join(", "), NAMES_CHARS);
    Err(PublishOutcome::HeldBack.because(format!(
        "it changes files of the CI, which a push would run ({names}): {way_out}"
    )))
}
