//! The steps that tasks and landings share: the push, the pull request, and the feedback.

use std::mem;
use std::path::Path;

use super::catch_up::compare;
use super::description::Description;
use super::destination::{Destination, Target};
use super::feedback::gather;
use super::head::Head;
use super::ledger::Ledger;
use super::lineage::Lineage;
use super::options::PublishOptions;
use super::outcome::{OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::pulls::Found;
use super::records::Unsent;
use super::replies::PullRequest;
use super::sync::SyncStep;
use super::templates::{Facts, Templates};
use crate::secrets::Secrets;
use crate::tasks::control::Controller;
use crate::tasks::git::{ObjectId, Repository};
use crate::tasks::store::PullRequestState;

/// What holds for all repositories of one call.
pub(super) struct Publishing<'a> {
    pub(super) folder: &'a Path,
    pub(super) options: &'a PublishOptions,
    pub(super) templates: Templates,
    pub(super) secrets: Secrets,
    pub(super) run_id: String,
}

/// Publishes the branches of one repository, one after another.
pub(super) struct Publisher<'a> {
    pub(super) publishing: &'a Publishing<'a>,
    pub(super) repository: Repository,
    pub(super) destination: Destination,
    pub(super) ledger: Ledger<'a>,
    pub(super) lineage: Lineage<'a>,
    /// The clauses for the user on the present head.
    pub(super) notes: Vec<String>,
}

impl Publisher<'_> {
    pub(super) fn has_forge(&self) -> bool {
        self.destination.api.is_some()
    }

    pub(super) fn remote_tip(&self, head: &Head) -> Option<ObjectId> {
        self.destination.remote.tip_of(&head.branch).cloned()
    }

    /// An open pull request keeps the target that it has, since a person may have chosen that.
    pub(super) async fn target_of(&mut self, head: &Head) -> OrHalt<Target> {
        let pull = self.ledger.open_pull(head)?;
        let chosen =
            pull.as_ref()
                .map(|it| it.base.branch())
                .or(self.publishing.options.target.as_deref());
        self.destination
            .target(chosen, head.base_name.as_deref())
            .await
    }

    /// A remote with no forge may be new, and then has nothing to hold a branch against.
    pub(super) async fn target_unless_remote_is_empty(
        &mut self,
        head: &Head,
    ) -> OrHalt<Option<Target>> {
        if !self.has_forge() && self.destination.remote.has_only_our_branches() {
            return Ok(None);
        }
        self.target_of(head).await.map(Some)
    }

    pub(super) async fn compare(&mut self, head: &Head, commit: &ObjectId) -> OrHalt<SyncStep> {
        let publication = self.ledger.of(head);
        // With no forge, that is the only sign that a person has closed it.
        if !self.has_forge()
            && publication.commit.as_ref() == Some(commit)
            && self.remote_tip(head).is_none()
        {
            return Err(
                PublishOutcome::Skipped.because("its branch has been deleted on the remote")
            );
        }
        compare(
            &mut self.destination.remote,
            &head.branch,
            commit,
            publication,
        )
        .await
    }

    pub(super) fn check_has_room(&self, head: &Head) -> OrHalt {
        let is_new = self.has_forge() && self.ledger.open_pull(head)?.is_none();
        match self.publishing.options.max_open {
            Some(limit) if is_new && self.ledger.open_count >= limit => {
                Err(PublishOutcome::Waiting.because(format!(
                    "PublishOptions::max_open is {limit}, and as many are open"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_overwrites_nothing(&self, head: &Head, sync: SyncStep) -> OrHalt {
        if matches!(
            sync,
            SyncStep::InStep | SyncStep::Replace | SyncStep::Advance
        ) {
            return Ok(());
        }
        let way_out = match head.is_landing {
            true => "merge or delete that branch, or land on one of another name",
            false => "merge it into the local branch, and resume the run",
        };
        let (remote, branch) = (self.destination.remote.name(), &head.branch);
        Err(PublishOutcome::HeldBack.because(format!(
            "{remote}/{branch} has commits of somebody else, which a push would overwrite: {way_out}"
        )))
    }

    /// Returns whether the remote has changed. `start` is where the work begins.
    pub(super) async fn push(
        &mut self,
        head: &Head,
        sync: SyncStep,
        start: &ObjectId,
        commit: &ObjectId,
    ) -> OrHalt<bool> {
        let is_news = sync != SyncStep::InStep;
        if is_news && !self.publishing.options.is_dry_run {
            self.check_is_still_open(head)?;
            let remote = &mut self.destination.remote;
            remote.push_lfs_objects(start, commit).await?;
            match sync {
                SyncStep::Replace => remote.replace(&head.branch, commit).await?,
                _ => remote.push(&head.branch, commit).await?,
            }
        }
        self.ledger.change(head, |it| {
            it.commit = Some(commit.clone());
            it.has_commits_of_others |= sync == SyncStep::Advance;
        })?;
        Ok(is_news)
    }

    /// One call can last an hour, and a push to a pull request that has been merged meanwhile would go unseen.
    fn check_is_still_open(&mut self, head: &Head) -> OrHalt {
        let (Some(listed), Some(api)) = (self.ledger.open_pull(head)?, &mut self.destination.api)
        else {
            return Ok(());
        };
        let pull = api.pull(listed.number)?;
        let state = pull.state();
        self.ledger.note(head, Found::Pull(pull.into()))?;
        match state {
            PullRequestState::Open => Ok(()),
            _ => Err(PublishOutcome::Skipped.because(format!(
                "its pull request has just been {state}, without its latest work"
            ))),
        }
    }

    /// Opens the head's pull request, or brings its description up to date.
    pub(super) async fn describe(
        &mut self,
        head: &Head,
        facts: &Facts,
        has_pushed: bool,
    ) -> OrHalt<PublishOutcome> {
        let wanted = self
            .publishing
            .templates
            .fill_in(facts, &self.publishing.secrets);
        match self.ledger.open_pull(head)? {
            Some(pull) => {
                let has_edited = self.edit_pull(&pull, &wanted)?;
                Ok(if has_pushed || has_edited {
                    PublishOutcome::Updated
                } else {
                    PublishOutcome::Unchanged
                })
            }
            None if self.has_forge() => self
                .open_pull(head, &wanted)
                .await
                .map(|()| PublishOutcome::Opened),
            None if has_pushed => Ok(PublishOutcome::Pushed),
            None => Ok(PublishOutcome::Unchanged),
        }
    }

    async fn open_pull(&mut self, head: &Head, wanted: &Description) -> OrHalt {
        let target = self.target_of(head).await?;
        let Some(api) = self
            .destination
            .api
            .as_mut()
            .filter(|_| !self.publishing.options.is_dry_run)
        else {
            self.ledger.open_count += 1;
            return Ok(());
        };
        let pull = api.open_draft(
            &head.branch,
            &target.branch,
            &wanted.marked(&self.publishing.run_id),
        )?;
        Ok(self.ledger.note(head, Found::Pull(pull.into()))?)
    }

    /// Returns whether the description has changed.
    fn edit_pull(&mut self, pull: &PullRequest, wanted: &Description) -> OrHalt<bool> {
        let Some(api) = &mut self.destination.api else {
            return Ok(false);
        };
        let Some(description) = api
            .description_of(pull)
            .updated_to(wanted, &self.publishing.run_id)
        else {
            return Ok(false);
        };
        if !self.publishing.options.is_dry_run {
            api.describe(pull, &description)?;
        }
        Ok(true)
    }

    /// Returns how many remarks the task has been sent.
    pub(super) fn take_feedback(&mut self, head: &Head) -> OrHalt<usize> {
        let Some(pull) = self.ledger.open_pull(head)? else {
            return Ok(0);
        };
        let proposal = Proposal::read(self.publishing.folder, &head.name)?;
        if !proposal.is_wanted() {
            return Ok(0);
        }
        let left_over = self.send_unsent(head)?;
        // A failure on an earlier commit may be repaired already.
        let commit = self
            .remote_tip(head)
            .filter(|tip| *tip == proposal.change.commit);
        let Some(api) = &mut self.destination.api else {
            return Ok(left_over);
        };
        let taken = &self.ledger.of(head).taken_feedback;
        let mut feedback = gather(
            api,
            pull.number,
            commit.as_ref(),
            taken,
            &self.publishing.secrets,
        )?;
        self.notes.extend(mem::take(&mut feedback.notes));
        if !feedback.ids.is_empty() {
            self.ledger.change(head, |it| {
                it.unsent = Some(Unsent {
                    id: fastrand::u64(..),
                    count: feedback.ids.len(),
                    prompt: feedback.prompt,
                });
                it.taken_feedback.extend(feedback.ids);
            })?;
        }
        Ok(left_over + self.send_unsent(head)?)
    }

    fn send_unsent(&mut self, head: &Head) -> OrHalt<usize> {
        let Some(Unsent { id, count, prompt }) = self.ledger.of(head).unsent.clone() else {
            return Ok(0);
        };
        if !self.publishing.options.is_dry_run {
            Controller::new(self.publishing.folder).send_once(&head.name, id, prompt)?;
        }
        self.ledger.change(head, |it| it.unsent = None)?;
        Ok(count)
    }
}
