//! Checks that a push would publish a task's own work, and no unpushed commit of the user's or of another task's.

use super::destination::Target;
use super::head::Head;
use super::outcome::{Halt, OrHalt, PublishOutcome};
use crate::tasks::git::{Change, ObjectId, Repository, replay};

/// What a task's work stands on.
pub(super) enum Footing<'a> {
    /// The remote has all of it.
    Published,
    /// It is the work of earlier tasks, and this target has that only as a squash or a rebased copy.
    RewrittenIn(&'a Target),
}

/// What is known of the remote, and of the tasks that one task comes after.
pub(super) struct Ground<'a> {
    /// Only a remote that has no branch at all has none.
    pub(super) target: Option<&'a Target>,
    /// The remote's commits that the task may stand on.
    pub(super) published: Vec<ObjectId>,
    pub(super) earlier: Vec<&'a Head>,
    /// One of the earlier tasks that it has to wait for, and a clause such as "is not merged yet".
    pub(super) awaited: Option<(&'a Head, &'static str)>,
}

pub(super) async fn footing_of<'a>(
    repository: &Repository,
    change: &Change,
    ground: Ground<'a>,
) -> OrHalt<Footing<'a>> {
    let mut known = Vec::from_iter(&ground.published);
    if !repository.has_work_beyond(&change.start, &known).await? {
        return Ok(Footing::Published);
    }
    let waiting = |(task, clause): (&Head, &str)| {
        PublishOutcome::Waiting.because(format!("it comes after {}, which {clause}", task.name))
    };
    let Some(target) = ground.target else {
        return ground
            .awaited
            .map_or(Ok(Footing::Published), |awaited| Err(waiting(awaited)));
    };
    if repository.has_work_beyond(&change.base, &known).await? {
        return Err(unpublished_base(target));
    }
    // The user may have merged that task in another way, as with a landing.
    if let Some(awaited) = ground.awaited
        && !has_all_of(repository, target, &change.base, &change.start).await?
    {
        return Err(waiting(awaited));
    }
    known.extend(ground.earlier.iter().map(|task| &task.commit));
    if repository.has_work_beyond(&change.start, &known).await? {
        return Err(unpublished_base(target));
    }
    Ok(Footing::RewrittenIn(target))
}

pub(super) fn unpublished_base(target: &Target) -> Halt {
    PublishOutcome::HeldBack.because(format!(
        "it stands on commits that {} lacks, and would publish them too: push those first, or name another branch with \
         PublishOptions::target",
        target.label
    ))
}

/// Fails if the target has the work between these two commits, by any kind of merge.
pub(super) async fn check_is_unmerged(
    repository: &Repository,
    target: &Target,
    start: &ObjectId,
    end: &ObjectId,
) -> OrHalt {
    if has_all_of(repository, target, start, end).await? {
        return Err(
            PublishOutcome::Skipped.because(format!("{} has its work already", target.label))
        );
    }
    Ok(())
}

async fn has_all_of(
    repository: &Repository,
    target: &Target,
    start: &ObjectId,
    end: &ObjectId,
) -> OrHalt<bool> {
    if *start == target.tip {
        return Ok(start == end);
    }
    if repository.is_ancestor(end, &target.tip).await? {
        return Ok(true);
    }
    let again = replay(repository, (start, end), &target.tip, "Trial").await?;
    Ok(again.is_ok_and(|commit| commit == target.tip))
}
