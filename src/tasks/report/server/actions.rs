//! What a user can ask for on the page. It blocks.

use std::collections::BTreeMap;
use std::num::NonZero;

use serde::Deserialize;

use crate::tasks::control::{Controller, Effect};
use crate::tasks::error::{Error, Result};
use crate::tasks::store::Review;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum Action {
    Review {
        /// With none, the review is taken back.
        review: Option<Review>,
        /// The commit that the page has shown of each task, by its name.
        commits: BTreeMap<String, String>,
    },
    Send {
        name: String,
        prompt: String,
    },
    Cancel {
        name: String,
    },
    Redo {
        names: Vec<String>,
    },
    Jobs {
        jobs: NonZero<usize>,
    },
}

impl Action {
    pub(super) fn task_names(&self) -> Vec<String> {
        match self {
            Self::Review { commits, .. } => commits.keys().cloned().collect(),
            Self::Send { name, .. } | Self::Cancel { name } => vec![name.clone()],
            Self::Redo { names } => names.clone(),
            Self::Jobs { .. } => Vec::new(),
        }
    }

    pub(super) fn perform(&self, controller: &Controller) -> Result<Effect> {
        match self {
            Self::Review { review, commits } => {
                let seen = commits
                    .iter()
                    .map(|(name, commit)| (name.as_str(), Some(commit.as_str())));
                controller.set_reviews(*review, &seen.collect())
            }
            Self::Send { name, prompt } => controller.send(name, prompt),
            Self::Cancel { name } => controller.cancel(name),
            Self::Redo { names } => redo_each(names, controller),
            Self::Jobs { jobs } => controller.set_jobs(*jobs),
        }
    }
}

/// A task that refuses keeps no other from its redo.
fn redo_each(names: &[String], controller: &Controller) -> Result<Effect> {
    let (effects, refusals): (Vec<_>, Vec<_>) = names
        .iter()
        .map(|name| controller.redo(name))
        .partition(Result::is_ok);
    match (refusals.into_iter().find_map(Result::err), effects.len()) {
        (Some(refusal), 0) => Err(refusal),
        (Some(refusal), done) => Err(Error::Refused(format!(
            "only {done} of {} are redone: {refusal}",
            names.len()
        ))),
        (None, _) => Ok(effects
            .into_iter()
            .flatten()
            .last()
            .unwrap_or(Effect::Applied)),
    }
}
