//! Finds the pull request that each branch has, also one that a killed call has opened and never stored. It blocks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use ureq::http::StatusCode;

use super::api::Api;
use super::description::is_marked_by;
use super::head::Head;
use super::http::{CallError, CallResult};
use super::records::Publication;
use super::replies::PullRequest;
use crate::tasks::git::NamedRemote;
use crate::tasks::store::PullRequestState;

/// The forge's clock may be behind ours.
const CLOCK_MARGIN: Duration = Duration::from_secs(24 * 3600);

/// What the forge says of one branch.
pub(super) enum Found {
    Pull(Box<PullRequest>),
    /// Its pull request has been deleted, which counts as closing it.
    Deleted,
    Unreadable(CallError),
}

/// By branch. A branch is left out if it has no pull request, or one that is known to be merged.
pub(super) fn find_pulls(
    api: &mut Api,
    remote: &NamedRemote,
    heads: &[Head],
    publications: &BTreeMap<String, Publication>,
    run_id: &str,
    began_at_ms: u64,
) -> CallResult<BTreeMap<String, Found>> {
    let branches: HashSet<_> = heads.iter().map(|head| head.branch.as_str()).collect();
    let mut open = by_branch(api.open_pulls(|branch| branches.contains(branch))?);
    let (mut found, mut unknown) = (BTreeMap::new(), HashMap::new());
    for head in heads {
        let known = publications
            .get(&head.branch)
            .and_then(|it| it.pull.as_ref());
        let is_ours = |pull: &PullRequest| {
            known.is_some_and(|it| it.number == pull.number) || is_of(head, pull, run_id)
                // An earlier state folder has opened it, and this one has started afresh.
                || remote.tip_of(&head.branch).is_some_and(|tip| remote.is_wholly_ours(&head.branch, tip))
        };
        let listed = open
            .remove(&head.branch)
            .unwrap_or_default()
            .into_iter()
            .find(is_ours);
        let answer = match (listed, known) {
            (Some(pull), _) => Found::Pull(pull.into()),
            (None, Some(known)) if known.link.state == PullRequestState::Merged => continue,
            (None, Some(known)) => read_pull(api, known.number, head),
            (None, None) => {
                // No branch gets a pull request before it is pushed.
                if remote.may_have_had(&head.branch)
                    || publications
                        .get(&head.branch)
                        .is_some_and(|it| it.commit.is_some())
                {
                    unknown.insert(head.branch.as_str(), head);
                }
                continue;
            }
        };
        found.insert(head.branch.clone(), answer);
    }
    if unknown.is_empty() {
        return Ok(found);
    }

    let began_at = i64::try_from(began_at_ms)
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    let since = began_at
        .and_then(|time| time.checked_sub(CLOCK_MARGIN).ok())
        .unwrap_or(Timestamp::MIN);
    for pull in api.closed_pulls(since, |branch| unknown.contains_key(branch))? {
        if let Some(head) = unknown
            .get(pull.head.branch())
            .filter(|head| is_of(head, &pull, run_id))
        {
            found
                .entry(head.branch.clone())
                .or_insert(Found::Pull(pull.into()));
        }
    }
    Ok(found)
}

/// Another state folder, or a person, may have had a branch of the same name.
fn is_of(head: &Head, pull: &PullRequest, run_id: &str) -> bool {
    // A landing gets a new pull request after each merge.
    let may_be_earlier = head.is_landing && pull.state() == PullRequestState::Merged;
    let is_marked = pull
        .body
        .as_deref()
        .is_some_and(|body| is_marked_by(body, run_id));
    pull.head.sha == head.commit.as_str() || (is_marked && !may_be_earlier)
}

fn read_pull(api: &mut Api, number: u64, head: &Head) -> Found {
    match api.pull(number) {
        Ok(pull) if pull.state() != PullRequestState::Open || pull.head.branch() == head.branch => {
            Found::Pull(pull.into())
        }
        // The repository has been made anew, and the number is now another's.
        Ok(_) => Found::Deleted,
        Err(error) if error.status == Some(StatusCode::NOT_FOUND) => Found::Deleted,
        Err(error) => Found::Unreadable(error),
    }
}

fn by_branch(pulls: Vec<PullRequest>) -> HashMap<String, Vec<PullRequest>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for pull in pulls {
        all.entry(pull.head.branch().to_owned())
            .or_default()
            .push(pull);
    }
    all
}
