//! The publications of one remote, as the journal and the forge have them. It blocks.

use std::collections::BTreeMap;
use std::path::Path;

use super::head::Head;
use super::outcome::OrHalt;
use super::pulls::Found;
use super::records::{KnownPull, Publication};
use super::replies::PullRequest;
use crate::tasks::error::Result;
use crate::tasks::store::{PullRequestLink, PullRequestState, StateReader};

pub(super) struct Ledger<'a> {
    folder: &'a Path,
    remote_key: String,
    is_dry_run: bool,
    /// Both maps are by branch. Each head has a publication, if only an empty one.
    pub(super) publications: BTreeMap<String, Publication>,
    found: BTreeMap<String, Found>,
    /// How many of the pull requests are open, or would be after a dry run.
    pub(super) open_count: usize,
}

impl<'a> Ledger<'a> {
    pub(super) fn read(
        folder: &'a Path,
        remote_key: &str,
        heads: &[Head],
        is_dry_run: bool,
    ) -> Result<Self> {
        let state = StateReader::open(folder)?;
        let mut publications = BTreeMap::new();
        for head in heads {
            publications.insert(
                head.branch.clone(),
                Publication::read(&state, remote_key, &head.branch)?,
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

    pub(super) fn of(&self, head: &Head) -> &Publication {
        &self.publications[&head.branch]
    }

    /// The forge's word on the head's pull request, if that is open.
    pub(super) fn open_pull(&self, head: &Head) -> OrHalt<Option<PullRequest>> {
        match self.found.get(&head.branch) {
            Some(Found::Unreadable(error)) => Err(error.clone().into()),
            Some(Found::Pull(pull)) if pull.state() == PullRequestState::Open => {
                Ok(Some((**pull).clone()))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn note(&mut self, head: &Head, found: Found) -> Result<()> {
        self.change(head, |publication| match (&found, &mut publication.pull) {
            (Found::Pull(pull), known) => {
                let link = PullRequestLink {
                    url: pull.html_url.clone(),
                    state: pull.state(),
                };
                *known = Some(KnownPull {
                    number: pull.number,
                    link,
                });
            }
            (Found::Deleted, Some(known)) => known.link.state = PullRequestState::Closed,
            _ => {}
        })?;
        self.found.insert(head.branch.clone(), found);
        Ok(())
    }

    /// It is on disk when this returns, unless nothing has changed or this is a dry run.
    pub(super) fn change(
        &mut self,
        head: &Head,
        change: impl FnOnce(&mut Publication),
    ) -> Result<()> {
        let earlier = self.of(head);
        let mut publication = earlier.clone();
        change(&mut publication);
        if publication != *earlier && !self.is_dry_run {
            publication.store(self.folder, &self.remote_key, head)?;
        }
        let count = |it: &Publication| usize::from(it.state() == Some(PullRequestState::Open));
        self.open_count = self.open_count + count(&publication) - count(earlier);
        self.publications.insert(head.branch.clone(), publication);
        Ok(())
    }
}
