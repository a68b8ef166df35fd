//! The steps that tasks and landings share: the push, the pull request, and the feedback.

use std::collections::HashMap;
use std::mem;
use std::path::Path;

use super::destination::{Destination, Target};
use super::feedback::gather;
use super::ledger::Ledger;
use super::options::PublishOptions;
use super::outcome::{Halt, OrHalt, PublishOutcome};
use super::proposal::Proposal;
use super::records::Unsent;
use super::requests::Found;
use super::subject::Subject;
use super::sync::SyncStep;
use super::templates::{Facts, Templates};
use crate::secrets::Secrets;
use crate::tasks::control::Controller;
use crate::tasks::git::{ObjectId, Repository};

/// What holds for all repositories of one call.
pub(super) struct Call<'a> {
    pub(super) folder: &'a Path,
    pub(super) options: &'a PublishOptions,
    pub(super) templates: Templates,
    pub(super) secrets: Secrets,
    pub(super) run_id: String,
}

/// Publishes the branches of one repository, one after another.
pub(super) struct Publisher<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) repository: Repository,
    pub(super) destination: Destination,
    pub(super) ledger: Ledger<'a>,
    pub(super) by_branch: HashMap<&'a str, &'a Subject>,
    /// The clauses for the user on the present subject.
    pub(super) notes: Vec<String>,
}

impl Publisher<'_> {
    pub(super) fn has_forge(&self) -> bool {
        self.destination.api.is_some()
    }

    pub(super) fn remote_tip(&self, subject: &Subject) -> Option<ObjectId> {
        self.destination.remote.tip_of(&subject.branch).cloned()
    }

    /// An open pull request keeps the target that it has, since a person may have chosen that.
    pub(super) async fn target_of(&mut self, subject: &Subject) -> OrHalt<Target> {
        let request = self.ledger.open_request(subject)?;
        let chosen = request.as_ref().map(|it| it.base.branch()).or(self
            .call
            .options
            .target
            .as_deref());
        self.destination
            .target(chosen, subject.base_name.as_deref())
            .await
    }

    pub(super) fn check_has_room(&self, subject: &Subject) -> OrHalt {
        let is_new = self.has_forge() && self.ledger.open_request(subject)?.is_none();
        match self.call.options.max_open {
            Some(limit) if is_new && self.ledger.open_count >= limit => {
                Err(PublishOutcome::Waiting.because(format!(
                    "PublishOptions::max_open is {limit}, and as many are open"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn unrelated(&self, subject: &Subject) -> Halt {
        PublishOutcome::HeldBack.because(format!(
            "{}/{} has commits of somebody else, which a push would overwrite: merge them into the local branch, or delete that branch",
            self.destination.remote.name(),
            subject.branch
        ))
    }

    /// Returns whether the remote has changed. `start` is where the work begins.
    pub(super) async fn push(
        &mut self,
        subject: &Subject,
        sync: SyncStep,
        (start, commit): (&ObjectId, &ObjectId),
    ) -> OrHalt<bool> {
        let (remote, branch) = (&mut self.destination.remote, &subject.branch);
        match sync {
            SyncStep::TakeIn(_) | SyncStep::Unrelated => return Err(self.unrelated(subject)),
            SyncStep::InStep => {}
            _ if self.call.options.is_dry_run => {}
            SyncStep::Replace | SyncStep::Advance => {
                remote.push_lfs_objects(start, commit).await?;
                if sync == SyncStep::Replace {
                    remote.replace(branch, commit).await?;
                } else {
                    remote.push(branch, commit).await?;
                }
            }
        }
        self.ledger
            .change(subject, |it| it.commit = Some(commit.clone()))?;
        Ok(sync != SyncStep::InStep)
    }

    /// Opens the subject's pull request, or brings its description up to date.
    pub(super) async fn describe(
        &mut self,
        subject: &Subject,
        facts: &Facts,
        has_pushed: bool,
    ) -> OrHalt<PublishOutcome> {
        let Call {
            options,
            templates,
            secrets,
            run_id,
            ..
        } = self.call;
        let request = self.ledger.open_request(subject)?;
        let target = match request {
            None if self.has_forge() => self.target_of(subject).await?.branch,
            _ => String::new(),
        };
        let Some(api) = &mut self.destination.api else {
            return Ok(if has_pushed {
                PublishOutcome::Pushed
            } else {
                PublishOutcome::Unchanged
            });
        };
        let wanted = templates.fill_in(facts, secrets);
        let (request, outcome) = match request {
            Some(request) if has_pushed => (request, PublishOutcome::Updated),
            Some(request) => (request, PublishOutcome::Unchanged),
            None if options.is_dry_run => {
                self.ledger.open_count += 1;
                return Ok(PublishOutcome::Opened);
            }
            None => {
                let request = api.open_draft(&subject.branch, &target, &wanted.marked(run_id))?;
                self.ledger
                    .note(subject, Found::Request(request.clone().into()))?;
                (request, PublishOutcome::Opened)
            }
        };
        let Some(description) = api.description_of(&request).updated_to(&wanted, run_id) else {
            return Ok(outcome);
        };
        if !options.is_dry_run {
            api.describe(&request, &description)?;
        }
        Ok(outcome.min(PublishOutcome::Updated))
    }

    /// Returns how many remarks the task has been sent.
    pub(super) fn take_feedback(&mut self, subject: &Subject) -> OrHalt<usize> {
        let Some(request) = self.ledger.open_request(subject)? else {
            return Ok(0);
        };
        let proposal = Proposal::read(self.call.folder, &subject.name)?;
        if !proposal.takes_feedback() {
            return Ok(0);
        }
        let left_over = self.send_unsent(subject)?;
        // A failure on an earlier commit may be repaired already.
        let commit = self
            .remote_tip(subject)
            .filter(|tip| *tip == proposal.change.commit);
        let Some(api) = &mut self.destination.api else {
            return Ok(left_over);
        };
        let taken = &self.ledger.of(subject).taken_feedback;
        let mut feedback = gather(
            api,
            (request.number, commit.as_ref()),
            taken,
            &self.call.secrets,
        )?;
        self.notes.extend(mem::take(&mut feedback.notes));
        if !feedback.ids.is_empty() {
            self.ledger.change(subject, |it| {
                it.unsent = Some(Unsent {
                    id: fastrand::u64(..),
                    count: feedback.ids.len(),
                    prompt: feedback.prompt,
                });
                it.taken_feedback.extend(feedback.ids);
            })?;
        }
        Ok(left_over + self.send_unsent(subject)?)
    }

    fn send_unsent(&mut self, subject: &Subject) -> OrHalt<usize> {
        let Some(Unsent { id, count, prompt }) = self.ledger.of(subject).unsent.clone() else {
            return Ok(0);
        };
        if !self.call.options.is_dry_run {
            Controller::new(self.call.folder).send_once(&subject.name, id, prompt)?;
        }
        self.ledger.change(subject, |it| it.unsent = None)?;
        Ok(count)
    }
}
