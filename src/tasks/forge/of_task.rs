//! Publishes one task.

use super::catch_up::{compare, move_branch, with_commits_of_others, with_target};
use super::destination::Target;
use super::facts;
use super::groundwork::{Footing, check_ci_of_task, earlier_tasks, footing_of, has_all_of};
use super::outcome::PublishOutcome::{HeldBack, Skipped, Unchanged, Waiting};
use super::outcome::{OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::publisher::Publisher;
use super::subject::Subject;
use super::sync::{SyncStep, TakeIn};
use crate::tasks::git::{Branch, ObjectId};
use crate::tasks::store::PullRequestState;

/// A task whose branch has got a new tip is read anew.
enum Pass {
    Done(PublishOutcome),
    HasMovedBranch,
}

pub(super) async fn publish_task(
    publisher: &mut Publisher<'_>,
    subject: &Subject,
) -> OrHalt<PublishOutcome> {
    // The branch may move once for the commits of others, and once for the target.
    for _ in 0..3 {
        if let Pass::Done(outcome) = pass(publisher, subject).await? {
            return Ok(outcome);
        }
    }
    Err(HeldBack.because("its branch keeps moving: publish again"))
}

async fn pass(publisher: &mut Publisher<'_>, subject: &Subject) -> OrHalt<Pass> {
    let is_open = publisher.ledger.open_request(subject)?.is_some();
    let proposal = Proposal::read(publisher.call.folder, &subject.name)?;
    let (change, publication) = (&proposal.change, publisher.ledger.of(subject));
    match publication.state() {
        Some(PullRequestState::Merged)
            if publication
                .commit
                .as_ref()
                .is_some_and(|it| *it != change.commit) =>
        {
            return Err(Skipped.because(
                "its pull request is merged, and its branch has changed since it was last pushed",
            ));
        }
        Some(state) if !is_open => {
            return Err(Skipped.because(format!("its pull request is {state}")));
        }
        None if proposal.is_merged_with_landing() => {
            return Err(Skipped.because("it is merged with its landing"));
        }
        _ => {}
    }
    let objection = match proposal.objection() {
        Some(objection) if !is_open => return Err(objection),
        objection => objection,
    };

    // An agent that is to answer a review needs the reviewer's commits, so a task that is pending takes them in too.
    let remote = &mut publisher.destination.remote;
    let sync = compare(
        remote,
        &subject.branch,
        &change.commit,
        publication.commit.as_ref(),
    )
    .await?;
    if let SyncStep::TakeIn(way) = sync {
        return take_in(publisher, subject, &proposal, way).await;
    }
    objection.map_or(Ok(()), Err)?;
    if sync == SyncStep::Unrelated {
        return Err(publisher.unrelated(subject));
    }

    let mut start = change.base.clone();
    if sync != SyncStep::InStep || (publisher.has_forge() && !is_open) {
        if publisher.has_forge() {
            let target = publisher.target_of(subject).await?;
            if !is_open
                && has_all_of(
                    &publisher.repository,
                    &target,
                    (&change.start, &change.commit),
                )
                .await?
            {
                return Err(Skipped.because(format!("{} has its work already", target.label)));
            }
            if footing(publisher, subject, &proposal, &target).await? == Footing::Rewritten {
                return take_in_target(publisher, subject, &proposal, &target).await;
            }
            start = change.start.clone();
        } else if let Some(unfit) = earlier_tasks(subject, &publisher.by_branch)
            .into_iter()
            .find(|task| !task.is_fit)
        {
            return Err(Waiting.because(format!(
                "it comes after {}, which is not published",
                unfit.name
            )));
        }
        check_ci_of_task(
            &publisher.repository,
            &proposal,
            &start,
            publisher.remote_tip(subject).as_ref(),
        )
        .await?;
        publisher.check_has_room(subject)?;
    }
    let has_pushed = publisher
        .push(subject, sync, (&start, &change.commit))
        .await?;
    let facts = facts::of_task(publisher.call.folder, subject, &proposal)?;
    Ok(Pass::Done(
        publisher.describe(subject, &facts, has_pushed).await?,
    ))
}

async fn footing(
    publisher: &Publisher<'_>,
    subject: &Subject,
    proposal: &Proposal,
    target: &Target,
) -> OrHalt<Footing> {
    let earlier = earlier_tasks(subject, &publisher.by_branch);
    let is_unmerged = |task: &&Subject| {
        task.has_work && publisher.ledger.of(task).state() != Some(PullRequestState::Merged)
    };
    let unmerged = earlier.iter().copied().find(is_unmerged);
    let remote_tip = publisher.remote_tip(subject);
    footing_of(
        &publisher.repository,
        &proposal.change,
        (target, remote_tip.as_ref()),
        (&earlier, unmerged),
    )
    .await
}

async fn take_in(
    publisher: &mut Publisher<'_>,
    subject: &Subject,
    proposal: &Proposal,
    way: TakeIn,
) -> OrHalt<Pass> {
    const OTHERS: &str = "others have pushed to its branch";
    let (local, shared) = (
        &proposal.change.commit,
        publisher.ledger.of(subject).commit.clone(),
    );
    let Some(tip) = publisher.remote_tip(subject) else {
        return Ok(Pass::HasMovedBranch);
    };
    let has_news = way != TakeIn::FastForward
        && shared.as_ref() != Some(local)
        && proposal.objection().is_none();
    if let Some(reason) = why_not_movable(publisher, subject, proposal).await {
        let outcome = if has_news {
            HeldBack
        } else {
            proposal.objection().map_or(Unchanged, |it| it.outcome)
        };
        return Err(outcome.because(format!(
            "{OTHERS}, and their commits cannot be taken in: {reason}"
        )));
    }
    let commit =
        with_commits_of_others(&publisher.repository, way, (local, &tip), shared.as_ref()).await?;
    set_tip(
        publisher,
        subject,
        (local, &commit),
        &format!("{OTHERS}, and their commits"),
    )
    .await?;
    publisher
        .ledger
        .change(subject, |it| it.commit = Some(tip))?;
    if has_news && proposal.result.check.is_some() {
        return Err(HeldBack.because("its new work is not pushed before the two are checked together: resume the run, and publish again"));
    }
    Ok(Pass::HasMovedBranch)
}

async fn take_in_target(
    publisher: &mut Publisher<'_>,
    subject: &Subject,
    proposal: &Proposal,
    target: &Target,
) -> OrHalt<Pass> {
    let what = format!(
        "the tasks before it were squashed or rebased, so the commits of {}",
        target.label
    );
    if let Some(reason) = why_not_movable(publisher, subject, proposal).await {
        return Err(HeldBack.because(format!("{what} have to be taken in, but {reason}")));
    }
    let commit = with_target(&publisher.repository, proposal, target).await?;
    set_tip(
        publisher,
        subject,
        (&proposal.change.commit, &commit),
        &what,
    )
    .await?;
    Ok(Pass::HasMovedBranch)
}

async fn why_not_movable(
    publisher: &Publisher<'_>,
    subject: &Subject,
    proposal: &Proposal,
) -> Option<String> {
    match proposal.why_not_movable() {
        Some(reason) => Some(reason.to_owned()),
        None => Branch::new(&publisher.repository, &subject.branch)
            .check_is_free()
            .await
            .err()
            .map(|it| it.to_string()),
    }
}

/// `what` names the commits that are taken in. A dry run ends here.
async fn set_tip(
    publisher: &mut Publisher<'_>,
    subject: &Subject,
    (old, new): (&ObjectId, &ObjectId),
    what: &str,
) -> OrHalt {
    if publisher.call.options.is_dry_run {
        return Err(Waiting.because(format!("{what} would be taken into the local branch")));
    }
    move_branch(&publisher.repository, &subject.branch, old, new).await?;
    publisher
        .notes
        .push(format!("{what} are now on the local branch"));
    Ok(())
}
