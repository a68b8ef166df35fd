//! Publishes one task.

use super::catch_up::{move_branch, with_commits_of_others, with_target};
use super::ci_gate;
use super::destination::Target;
use super::facts;
use super::footing::{Footing, Ground, check_is_unmerged, footing_of};
use super::head::Head;
use super::outcome::PublishOutcome::{HeldBack, Skipped, Unchanged, Waiting};
use super::outcome::{OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::publisher::Publisher;
use super::records::Publication;
use super::sync::{SyncStep, TakeIn};
use crate::tasks::git::{Branch, Change, ObjectId};
use crate::tasks::store::PullRequestState;

/// A task whose branch has got a new tip is read anew.
enum Pass {
    Done(PublishOutcome),
    HasMovedBranch,
}

pub(super) async fn publish_task(
    publisher: &mut Publisher<'_>,
    head: &Head,
) -> OrHalt<PublishOutcome> {
    // The branch may move once for the commits of others, and once for the target.
    for _ in 0..3 {
        if let Pass::Done(outcome) = pass(publisher, head).await? {
            return Ok(outcome);
        }
    }
    Err(HeldBack.because("its branch keeps moving: publish again"))
}

async fn pass(publisher: &mut Publisher<'_>, head: &Head) -> OrHalt<Pass> {
    let proposal = Proposal::read(publisher.publishing.folder, &head.name)?;
    let change = &proposal.change;
    let is_open = publisher.ledger.open_pull(head)?.is_some();
    if !is_open {
        check_needs_pull_request(publisher.ledger.of(head), &proposal)?;
    }

    // An agent that is to answer a review needs the reviewer's commits, so a task that is pending takes them in too.
    let sync = publisher.compare(head, &change.commit).await?;
    if let SyncStep::TakeIn(way) = sync {
        return take_in(publisher, head, &proposal, way).await;
    }
    if is_open && proposal.is_rejected() {
        return Err(
            Skipped.because("it is rejected, and its pull request stays open until you close it")
        );
    }
    if let Some(objection) = proposal.objection() {
        return Err(objection);
    }
    publisher.check_overwrites_nothing(head, sync)?;

    let needs_pull_request = publisher.has_forge() && !is_open;
    if sync != SyncStep::InStep || needs_pull_request {
        let target = publisher.target_unless_remote_is_empty(head).await?;
        if let Some(target) = target.as_ref().filter(|_| !is_open) {
            check_is_unmerged(&publisher.repository, target, &change.start, &change.commit).await?;
        }
        let ground = ground_of(publisher, head, change, target.as_ref());
        if let Footing::RewrittenIn(target) =
            footing_of(&publisher.repository, change, ground).await?
        {
            return take_in_target(publisher, head, &proposal, target).await;
        }
        ci_gate::check_task(
            &publisher.repository,
            &proposal,
            publisher.remote_tip(head).as_ref(),
        )
        .await?;
        publisher.check_has_room(head)?;
    }
    let has_pushed = publisher
        .push(head, sync, &change.start, &change.commit)
        .await?;
    let facts = facts::of_task(publisher.publishing.folder, head, &proposal)?;
    Ok(Pass::Done(
        publisher.describe(head, &facts, has_pushed).await?,
    ))
}

/// For a task that has no open pull request. It does no I/O.
fn check_needs_pull_request(publication: &Publication, proposal: &Proposal) -> OrHalt {
    let has_changed = publication
        .commit
        .as_ref()
        .is_some_and(|commit| *commit != proposal.change.commit);
    let halt = match publication.state() {
        Some(PullRequestState::Merged) if has_changed => Some(Skipped.because(
            "its pull request is merged, and later work on its branch needs one of your own",
        )),
        Some(state) => Some(Skipped.because(format!("its pull request is {state}"))),
        None if proposal.is_published_with_landing() => {
            Some(Skipped.because("the pull request of its landing has its work"))
        }
        None => proposal.objection(),
    };
    halt.map_or(Ok(()), Err)
}

/// With a forge, a task waits until those before it are merged. Without one, it waits until they are pushed.
fn ground_of<'a>(
    publisher: &Publisher<'a>,
    head: &'a Head,
    change: &Change,
    target: Option<&'a Target>,
) -> Ground<'a> {
    let earlier = publisher.lineage.earlier_tasks(head);
    let mut with_work = earlier.iter().copied().filter(|task| task.has_work);
    let mut published = vec![target.map_or(&change.base, |target| &target.tip).clone()];
    published.extend(publisher.remote_tip(head));
    let awaited = if publisher.has_forge() {
        let unmerged = with_work
            .rfind(|task| publisher.ledger.of(task).state() != Some(PullRequestState::Merged));
        unmerged.map(|task| match publisher.ledger.of(task).state() {
            Some(PullRequestState::Closed) => (task, "has had its pull request closed: reopen that, or take it out of `after` and redo this one"),
            _ => (task, "is not merged yet"),
        })
    } else {
        published.extend(earlier.iter().filter_map(|task| publisher.remote_tip(task)));
        let unpushed =
            with_work.rfind(|task| publisher.remote_tip(task).as_ref() != Some(&task.commit));
        unpushed.map(|task| (task, "is not pushed yet"))
    };
    Ground {
        target,
        published,
        earlier,
        awaited,
    }
}

async fn take_in(
    publisher: &mut Publisher<'_>,
    head: &Head,
    proposal: &Proposal,
    way: TakeIn,
) -> OrHalt<Pass> {
    const OTHERS: &str = "others have changed its branch on the remote";
    let (local, shared) = (
        &proposal.change.commit,
        publisher.ledger.of(head).commit.clone(),
    );
    let Some(tip) = publisher.remote_tip(head) else {
        return Ok(Pass::HasMovedBranch);
    };
    let has_news = way != TakeIn::FastForward
        && shared.as_ref() != Some(local)
        && proposal.objection().is_none();
    if let Some(reason) = why_not_movable(publisher, head, proposal).await {
        let outcome = if has_news {
            HeldBack
        } else {
            proposal.objection().map_or(Unchanged, |it| it.outcome)
        };
        return Err(outcome.because(format!(
            "{OTHERS}, and their changes cannot be taken in: {reason}"
        )));
    }
    let label = format!("{}/{}", publisher.destination.remote.name(), head.branch);
    let commit = with_commits_of_others(
        &publisher.repository,
        way,
        local,
        &tip,
        shared.as_ref(),
        &label,
    )
    .await?;
    set_tip(
        publisher,
        head,
        local,
        &commit,
        &format!("{OTHERS}, and their changes"),
    )
    .await?;
    publisher.ledger.change(head, |it| {
        it.commit = Some(tip);
        it.has_commits_of_others = true;
    })?;
    if has_news && proposal.result.check.is_some() {
        return Err(HeldBack.because("its new work is not pushed before the two are checked together: resume the run, and publish again"));
    }
    Ok(Pass::HasMovedBranch)
}

async fn take_in_target(
    publisher: &mut Publisher<'_>,
    head: &Head,
    proposal: &Proposal,
    target: &Target,
) -> OrHalt<Pass> {
    let what = format!(
        "the tasks before it were squashed or rebased, so the commits of {}",
        target.label
    );
    if let Some(reason) = why_not_movable(publisher, head, proposal).await {
        return Err(HeldBack.because(format!("{what} have to be taken in, but {reason}")));
    }
    let keeps_history =
        publisher.compare(head, &proposal.change.commit).await? == SyncStep::Advance;
    let commit = with_target(
        &publisher.repository,
        &proposal.change,
        target,
        keeps_history,
    )
    .await?;
    set_tip(publisher, head, &proposal.change.commit, &commit, &what).await?;
    Ok(Pass::HasMovedBranch)
}

async fn why_not_movable(
    publisher: &Publisher<'_>,
    head: &Head,
    proposal: &Proposal,
) -> Option<String> {
    match proposal.why_not_movable() {
        Some(reason) => Some(reason.to_owned()),
        None => Branch::new(&publisher.repository, &head.branch)
            .check_is_free()
            .await
            .err()
            .map(|it| it.to_string()),
    }
}

/// `what` names the commits that are taken in. A dry run ends here.
async fn set_tip(
    publisher: &mut Publisher<'_>,
    head: &Head,
    old: &ObjectId,
    new: &ObjectId,
    what: &str,
) -> OrHalt {
    if publisher.publishing.options.is_dry_run {
        return Err(Waiting.because(format!("{what} would be taken into the local branch")));
    }
    move_branch(&publisher.repository, &head.branch, old, new).await?;
    publisher
        .notes
        .push(format!("{what} are now on the local branch"));
    Ok(())
}
