//! Finds the pull request that each branch has, also one that a killed call has opened and never stored. It blocks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use ureq::http::StatusCode;

use super::api::Api;
use super::description::is_marked_by;
use super::http::{CallError, CallResult};
use super::records::Publication;
use super::replies::PullRequest;
use super::subject::Subject;
use crate::tasks::git::NamedRemote;
use crate::tasks::store::PullRequestState;

/// The forge's clock may be behind ours.
const CLOCK_MARGIN: Duration = Duration::from_secs(24 * 3600);

/// What the forge says of one branch.
pub(super) enum Found {
    Request(Box<PullRequest>),
    /// Its pull request has been deleted, which counts as closing it.
    Deleted,
    Unreadable(CallError),
}

/// By branch. A branch is left out if it has no pull request, or one that is known to be merged.
pub(super) fn find_requests(
    api: &mut Api,
    remote: &NamedRemote,
    subjects: &[Subject],
    publications: &BTreeMap<String, Publication>,
    (run_id, began_at_ms): (&str, u64),
) -> CallResult<BTreeMap<String, Found>> {
    let branches: HashSet<_> = subjects
        .iter()
        .map(|subject| subject.branch.as_str())
        .collect();
    let mut open = by_branch(api.open_requests(|branch| branches.contains(branch))?);
    let (mut found, mut unknown) = (BTreeMap::new(), HashMap::new());
    for subject in subjects {
        let known = publications
            .get(&subject.branch)
            .and_then(|it| it.request.as_ref());
        let is_ours = |request: &PullRequest| {
            known.is_some_and(|it| it.number == request.number) || is_of(subject, request, run_id)
                // An earlier state folder has opened it, and this one has started afresh.
                || remote.tip_of(&subject.branch).is_some_and(|tip| remote.is_wholly_ours(&subject.branch, tip))
        };
        let listed = open
            .remove(&subject.branch)
            .unwrap_or_default()
            .into_iter()
            .find(is_ours);
        let answer = match (listed, known) {
            (Some(request), _) => Found::Request(request.into()),
            (None, Some(known)) if known.link.state == PullRequestState::Merged => continue,
            (None, Some(known)) => read_request(api, known.number, subject),
            (None, None) => {
                unknown.extend(
                    subject
                        .has_work
                        .then_some((subject.branch.as_str(), subject)),
                );
                continue;
            }
        };
        found.insert(subject.branch.clone(), answer);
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
    for request in api.closed_requests(since, |branch| unknown.contains_key(branch))? {
        if let Some(subject) = unknown
            .get(request.head.branch())
            .filter(|subject| is_of(subject, &request, run_id))
        {
            found
                .entry(subject.branch.clone())
                .or_insert(Found::Request(request.into()));
        }
    }
    Ok(found)
}

/// Another state folder, or a person, may have had a branch of the same name.
fn is_of(subject: &Subject, request: &PullRequest, run_id: &str) -> bool {
    // A landing gets a new pull request after each merge.
    let may_be_earlier = subject.is_landing && request.state() == PullRequestState::Merged;
    let is_marked = request
        .body
        .as_deref()
        .is_some_and(|body| is_marked_by(body, run_id));
    request.head.sha == subject.commit.as_str() || (is_marked && !may_be_earlier)
}

fn read_request(api: &mut Api, number: u64, subject: &Subject) -> Found {
    match api.request(number) {
        Ok(request)
            if request.state() != PullRequestState::Open
                || request.head.branch() == subject.branch =>
        {
            Found::Request(request.into())
        }
        // The repository has been made anew, and the number is now another's.
        Ok(_) => Found::Deleted,
        Err(error) if error.status == Some(StatusCode::NOT_FOUND) => Found::Deleted,
        Err(error) => Found::Unreadable(error),
    }
}

fn by_branch(requests: Vec<PullRequest>) -> HashMap<String, Vec<PullRequest>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for request in requests {
        all.entry(request.head.branch().to_owned())
            .or_default()
            .push(request);
    }
    all
}
