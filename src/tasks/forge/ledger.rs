//! The publications of one remote, as the journal and the forge have them. It blocks.

use std::collections::BTreeMap;
use std::path::Path;

use super::outcome::OrHalt;
use super::records::{KnownRequest, Publication};
use super::replies::PullRequest;
use super::requests::Found;
use super::subject::Subject;
use crate::tasks::error::Result;
use crate::tasks::store::{PullRequestLink, PullRequestState, StateReader};

pub(super) struct Ledger<'a> {
    folder: &'a Path,
    remote_key: String,
    is_dry_run: bool,
    /// Both maps are by branch. Each subject has a publication, if only an empty one.
    pub(super) publications: BTreeMap<String, Publication>,
    found: BTreeMap<String, Found>,
    /// How many of the pull requests are open, or would be after a dry run.
    pub(super) open_count: usize,
}

impl<'a> Ledger<'a> {
    pub(super) fn read(
        folder: &'a Path,
        remote_key: &str,
        subjects: &[Subject],
        is_dry_run: bool,
    ) -> Result<Self> {
        let state = StateReader::open(folder)?;
        let mut publications = BTreeMap::new();
        for subject in subjects {
            publications.insert(
                subject.branch.clone(),
                Publication::read(&state, remote_key, &subject.branch)?,
            );
        }
        Ok(Self {
            folder,
            remote_key: remote_key.to_owned(),
            is_dry_run,
            open_count: publications
                .values()
                .filter(|it| it.state() == Some(PullRequestState::Open))
                .count(),
            publications,
            found: BTreeMap::new(),
        })
    }

    pub(super) fn of(&self, subject: &Subject) -> &Publication {
        &self.publications[&subject.branch]
    }

    /// The forge's word on the subject's pull request, if that is open.
    pub(super) fn open_request(&self, subject: &Subject) -> OrHalt<Option<PullRequest>> {
        match self.found.get(&subject.branch) {
            Some(Found::Unreadable(error)) => Err(error.clone().into()),
            Some(Found::Request(request)) if request.state() == PullRequestState::Open => {
                Ok(Some((**request).clone()))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn note(&mut self, subject: &Subject, found: Found) -> Result<()> {
        self.change(subject, |publication| {
            match (&found, &mut publication.request) {
                (Found::Request(request), known) => {
                    let link = PullRequestLink {
                        url: request.html_url.clone(),
                        state: request.state(),
                    };
                    *known = Some(KnownRequest {
                        number: request.number,
                        link,
                    });
                }
                (Found::Deleted, Some(known)) => known.link.state = PullRequestState::Closed,
                _ => {}
            }
        })?;
        self.found.insert(subject.branch.clone(), found);
        Ok(())
    }

    /// It is on disk when this returns, unless nothing has changed or this is a dry run.
    pub(super) fn change(
        &mut self,
        subject: &Subject,
        change: impl FnOnce(&mut Publication),
    ) -> Result<()> {
        let earlier = self.of(subject);
        let mut publication = earlier.clone();
        change(&mut publication);
        if publication != *earlier && !self.is_dry_run {
            publication.store(self.folder, &self.remote_key, subject)?;
        }
        let count = |it: &Publication| usize::from(it.state() == Some(PullRequestState::Open));
        self.open_count = self.open_count + count(&publication) - count(earlier);
        self.publications
            .insert(subject.branch.clone(), publication);
        Ok(())
    }
}
