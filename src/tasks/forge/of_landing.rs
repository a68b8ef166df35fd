//! Publishes the branch of a landing. Only a run moves that, so nothing of the remote's is taken into it.

use super::ci_gate;
use super::destination::Target;
use super::facts;
use super::footing::{check_is_unmerged, unpublished_base};
use super::head::Head;
use super::outcome::PublishOutcome::{HeldBack, Skipped, Unchanged, Waiting};
use super::outcome::{OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::publisher::Publisher;
use super::records::Publication;
use super::sync::{SyncStep, TakeIn};
use crate::tasks::git::{Branch, ObjectId, Repository};
use crate::tasks::store::PullRequestState;

pub(super) async fn publish_landing(
    publisher: &mut Publisher<'_>,
    head: &Head,
) -> OrHalt<PublishOutcome> {
    let (repository, tip) = (publisher.repository.clone(), &head.commit);
    let is_open = publisher.ledger.open_pull(head)?.is_some();
    let publication = publisher.ledger.of(head).clone();
    let is_pushed = publication
        .commit
        .as_ref()
        .is_none_or(|commit| commit == tip);
    match publication.state() {
        Some(PullRequestState::Merged) if !is_pushed => {}
        Some(state) if !is_open => {
            return Err(Skipped.because(format!("its pull request is {state}")));
        }
        _ => {}
    }
    if Branch::new(&repository, &head.branch).tip().await?.as_ref() != Some(tip) {
        return Err(Skipped.because("the branch is no longer where its landing has left it"));
    }

    let target = publisher.target_of(head).await?;
    let commits = unmerged_commits(&repository, tip, &target).await?;
    let start = repository
        .merge_base(tip, &target.tip)
        .await?
        .ok_or_else(|| unpublished_base(&target))?;
    if !is_open {
        check_is_unmerged(&repository, &target, &start, tip).await?;
    }
    if publication.state() == Some(PullRequestState::Merged) {
        if publication
            .commit
            .as_ref()
            .is_some_and(|merged| commits.contains(merged))
        {
            let reason = format!(
                "it still has work that is merged: pull {}, and resume the run",
                target.label
            );
            return Err(Waiting.because(reason));
        }
        publisher
            .ledger
            .change(head, |it| *it = Publication::default())?;
    }
    let tasks = tasks_of(publisher, &commits, &target)?;

    let sync = publisher.compare(head, tip).await?;
    if sync == SyncStep::TakeIn(TakeIn::FastForward) && is_open {
        return Err(Unchanged.because("others have added to its branch on the remote"));
    }
    publisher.check_overwrites_nothing(head, sync)?;
    if sync != SyncStep::InStep {
        ci_gate::check_landing(&repository, &start, &commits, &tasks).await?;
    }
    publisher.check_has_room(head)?;
    let has_pushed = publisher.push(head, sync, &start, tip).await?;
    let names = tasks.iter().map(|task| task.result.name.clone()).collect();
    publisher
        .ledger
        .change(head, |it| it.landed_tasks = names)?;
    let facts = facts::of_landing(publisher.publishing.folder, head, &tasks)?;
    publisher.describe(head, &facts, has_pushed).await
}

/// The oldest comes first.
async fn unmerged_commits(
    repository: &Repository,
    tip: &ObjectId,
    target: &Target,
) -> OrHalt<Vec<ObjectId>> {
    let mut commits = repository.commits_between(&target.tip, tip).await?;
    commits.reverse();
    Ok(commits)
}

/// The task of each commit. It fails unless they all may be published.
fn tasks_of(
    publisher: &Publisher<'_>,
    commits: &[ObjectId],
    target: &Target,
) -> OrHalt<Vec<Proposal>> {
    let tasks: Option<Vec<_>> = Proposal::read_landed(publisher.publishing.folder, commits)?
        .into_iter()
        .collect();
    let tasks = tasks.ok_or_else(|| unpublished_base(target))?;
    match tasks.iter().find(|task| task.is_rejected()) {
        Some(task) => Err(HeldBack.because(format!(
            "it has the work of {}, which is rejected: resume the run, to build it anew",
            task.result.name
        ))),
        None => Ok(tasks),
    }
}
