//! Turns what people and the CI have said of a pull request into a prompt. It blocks.

use std::collections::BTreeSet;

use ureq::http::StatusCode;

use super::api::Api;
use super::http::CallResult;
use super::records::FeedbackId;
use super::replies::{Comment, PullReview, ReviewState, User};
use crate::secrets::{Secrets, shorten};
use crate::tasks::git::ObjectId;
use crate::tasks::work::without_controls;

const INTRODUCTION: &str = "Address the feedback on your pull request.\n\nChange the files where that is called for, and say \
                            what you have changed. Say why, if you leave something as it is.";
const REMARK_CHARS: usize = 8000;
/// What goes beyond this waits for the next call.
const PROMPT_CHARS: usize = 200_000;
const HUNK_LINES: usize = 4;

/// One review, comment or failure.
struct Remark {
    id: FeedbackId,
    /// A failure has none, as only those who can write may report one.
    author: Option<String>,
    /// Such as "ann has commented".
    heading: String,
    text: String,
}

#[derive(Default)]
pub(super) struct Feedback {
    pub(super) ids: Vec<FeedbackId>,
    pub(super) prompt: String,
    /// Clauses on whose remarks are left out.
    pub(super) notes: BTreeSet<String>,
}

/// `commit` is the tip that the task and the pull request both have, if they have the same.
pub(super) fn gather(
    api: &mut Api,
    number: u64,
    commit: Option<&ObjectId>,
    taken: &BTreeSet<FeedbackId>,
    secrets: &Secrets,
) -> CallResult<Feedback> {
    let mut reviews = api.reviews(number)?;
    reviews.retain(|review| review.state != ReviewState::NotInForce && !review.dismissed);
    let mut remarks: Vec<_> = reviews.iter().filter_map(of_review).collect();
    remarks.extend(
        api.line_comments(number, &reviews)?
            .iter()
            .filter_map(of_comment),
    );
    remarks.extend(api.comments(number)?.iter().filter_map(of_comment));
    let mut feedback = Feedback {
        prompt: INTRODUCTION.to_owned(),
        ..Feedback::default()
    };
    if let Some(commit) = commit {
        remarks.extend(failures(api, commit, &mut feedback.notes)?);
    }

    for remark in remarks {
        if taken.contains(&remark.id)
            || feedback.ids.contains(&remark.id)
            || feedback.prompt.len() > PROMPT_CHARS
        {
            continue;
        }
        let refusal = match &remark.author {
            Some(login) => match api.can_write(login)? {
                Some(true) => None,
                None => Some(format!(
                    "{login} is not heard, as this token may not see the teams that can write"
                )),
                Some(false) => Some(format!(
                    "{login} is not heard, as that account cannot write to the repository"
                )),
            },
            None => None,
        };
        if let Some(note) = refusal {
            feedback.notes.insert(note);
            continue;
        }
        let text = format!(
            "{}:\n{}",
            remark.heading,
            remark.text.trim().replace("\r\n", "\n")
        );
        feedback.prompt += &format!(
            "\n\n## {}",
            shorten(&without_controls(&secrets.redacted(&text)), REMARK_CHARS)
        );
        feedback.ids.push(remark.id);
    }
    Ok(feedback)
}

/// The words of an approval ask for nothing.
fn of_review(review: &PullReview) -> Option<Remark> {
    let verb = match review.state {
        ReviewState::ChangesRequested => "asks for changes",
        ReviewState::Commented => "has reviewed",
        ReviewState::Approved | ReviewState::NotInForce => return None,
    };
    let login = login_of(&review.user)?;
    Some(Remark {
        id: FeedbackId::Review(review.id),
        heading: format!("{login} {verb}"),
        author: Some(login),
        text: review.body.clone().filter(|body| !body.trim().is_empty())?,
    })
}

fn of_comment(comment: &Comment) -> Option<Remark> {
    let login = login_of(&comment.user).filter(|_| comment.resolver.is_none())?;
    let mut remark = Remark {
        id: FeedbackId::Comment(comment.id),
        heading: format!("{login} has commented"),
        author: Some(login),
        text: comment
            .body
            .clone()
            .filter(|body| !body.trim().is_empty())?,
    };
    if let Some(path) = &comment.path {
        let lines: Vec<_> = comment
            .diff_hunk
            .iter()
            .flat_map(|hunk| hunk.lines())
            .collect();
        let hunk = lines[lines.len().saturating_sub(HUNK_LINES)..]
            .iter()
            .map(|line| format!("> {line}\n"));
        remark.id = FeedbackId::LineComment(comment.id);
        remark.heading += &format!(" on {path}");
        remark
            .heading
            .extend(comment.line.map(|line| format!(", line {line}")));
        remark.text = format!("{}\n{}", String::from_iter(hunk), remark.text);
    }
    Some(remark)
}

fn failures(
    api: &mut Api,
    commit: &ObjectId,
    notes: &mut BTreeSet<String>,
) -> CallResult<Vec<Remark>> {
    let failure = |job: String, suite: Option<u64>, details: Vec<Option<String>>| Remark {
        heading: format!("The CI job {job} has failed"),
        id: FeedbackId::Failure {
            commit: commit.to_string(),
            job,
            suite,
        },
        author: None,
        text: Vec::from_iter(details.into_iter().flatten()).join("\n"),
    };
    let mut remarks = Vec::new();
    for status in api.statuses(commit)? {
        if matches!(status.state.as_str(), "failure" | "error") {
            remarks.push(failure(
                status.context,
                None,
                vec![status.description, status.target_url],
            ));
        }
    }
    let runs = match api.check_runs(commit) {
        // A fine-grained token has no way to get that permission for a private repository.
        Err(error) if error.status == Some(StatusCode::FORBIDDEN) => {
            notes.insert("the token may not read its check runs".to_owned());
            Vec::new()
        }
        runs => runs?,
    };
    for run in runs {
        if matches!(run.conclusion.as_deref(), Some("failure" | "timed_out")) {
            remarks.push(failure(
                run.name,
                run.check_suite.map(|suite| suite.id),
                vec![
                    run.html_url,
                    run.output.title,
                    run.output.summary,
                    run.output.text,
                ],
            ));
        }
    }
    Ok(remarks)
}

fn login_of(user: &Option<User>) -> Option<String> {
    user.as_ref().map(|user| user.login.clone())
}
