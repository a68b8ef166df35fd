//! All that we ask of a forge, and the only place where GitHub and Gitea are asked in different ways. It blocks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use ureq::http::{Method, StatusCode};

use super::description::Description;
use super::http::{CallError, CallResult, Http, OF_SERVER};
use super::options::Forge;
use super::replies::{
    CheckRun, CheckRuns, Comment, Permission, PullRequest, PullReview, Status, Team, User,
};
use crate::tasks::git::ObjectId;

/// Gitea has no other way to mark a draft than this start of a title.
const DRAFT_MARK: &str = "WIP: ";
const PAUSES_FOR_A_PUSH_MS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];

pub(super) struct Api {
    http: Http,
    forge: Forge,
    /// What [`can_write`](Self::can_write) has found, by login.
    writers: BTreeMap<String, Option<bool>>,
}

impl Api {
    pub(super) fn new(forge: Forge, http: Http) -> Self {
        Self {
            http,
            forge,
            writers: BTreeMap::new(),
        }
    }

    /// The open pull requests from these branches.
    pub(super) fn open_pulls(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> CallResult<Vec<PullRequest>> {
        let mut pulls =
            self.with_patience(|api| api.pulls("/pulls?state=open", Timestamp::MIN, &is_wanted));
        if let Err(error) = &mut pulls
            && error.status == Some(StatusCode::NOT_FOUND)
        {
            error.message +=
                "; the token may not see that repository, or it has pull requests turned off";
        }
        pulls
    }

    /// The closed and merged pull requests from these branches. It may leave out those last changed before that time.
    pub(super) fn closed_pulls(
        &mut self,
        since: Timestamp,
        is_wanted: impl Fn(&str) -> bool,
    ) -> CallResult<Vec<PullRequest>> {
        let path = match self.forge {
            Forge::GitHub => "/pulls?state=closed&sort=updated&direction=desc",
            Forge::Gitea => "/pulls?state=closed&sort=recentupdate",
        };
        self.pulls(path, since, is_wanted)
    }

    fn pulls(
        &mut self,
        path: &str,
        since: Timestamp,
        is_wanted: impl Fn(&str) -> bool,
    ) -> CallResult<Vec<PullRequest>> {
        let (mut wanted, mut seen) = (Vec::new(), 0);
        let is_too_old = |pull: &PullRequest| {
            pull.updated_at
                .parse()
                .is_ok_and(|time: Timestamp| time < since)
        };
        // Gitea lists a request that it cannot load as null.
        self.http
            .visit_pages(path, |page: Vec<Option<PullRequest>>| {
                seen += page.len();
                let is_last = page.iter().flatten().any(is_too_old);
                wanted.extend(
                    page.into_iter()
                        .flatten()
                        .filter(|it| !it.is_from_fork() && is_wanted(it.head.branch())),
                );
                if is_last {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(seen)
                }
            })?;
        Ok(wanted)
    }

    pub(super) fn pull(&mut self, number: u64) -> CallResult<PullRequest> {
        self.http.get(&format!("/pulls/{number}"))
    }

    /// If the branch has got a pull request in the meantime, it returns that one.
    pub(super) fn open_draft(
        &mut self,
        branch: &str,
        target: &str,
        description: &Description,
    ) -> CallResult<PullRequest> {
        let mut draft = json!({"head": branch, "base": target, "title": description.title, "body": description.body});
        match self.forge {
            Forge::GitHub => draft["draft"] = true.into(),
            Forge::Gitea => draft["title"] = format!("{DRAFT_MARK}{}", description.title).into(),
        }
        let mut outcome = self.with_patience(|api| api.http.write(Method::POST, "/pulls", &draft));
        if outcome.as_ref().is_err_and(|error| {
            error
                .message
                .contains("Draft pull requests are not supported")
        }) {
            tracing::warn!(
                "the repository has no drafts, so the pull request of {branch} is ready for review"
            );
            draft["draft"] = false.into();
            outcome = self.http.write(Method::POST, "/pulls", &draft);
        }
        match outcome {
            Err(error) if error.status.is_some() && error.message.contains("already exists") => {
                self.open_pulls(|head| head == branch)?.pop().ok_or(error)
            }
            outcome => outcome,
        }
    }

    /// Gitea learns of a push a moment after Git has ended. Until then it finds no such branch, and after a
    /// repository's first push no list of pull requests.
    fn with_patience<T>(&mut self, call: impl Fn(&mut Self) -> CallResult<T>) -> CallResult<T> {
        let mut pauses = PAUSES_FOR_A_PUSH_MS.into_iter().map(Duration::from_millis);
        loop {
            match call(self) {
                Err(error)
                    if self.forge == Forge::Gitea
                        && error.status == Some(StatusCode::NOT_FOUND) =>
                {
                    thread::sleep(pauses.next().ok_or(error)?);
                }
                outcome => return outcome,
            }
        }
    }

    /// Its title and body, whether it is a draft or not.
    pub(super) fn description_of(&self, pull: &PullRequest) -> Description {
        Description {
            title: pull.title[self.draft_mark_of(pull).len()..].to_owned(),
            body: pull.body.clone().unwrap_or_default(),
        }
    }

    /// A draft stays one, and so does a request that is ready for review.
    pub(super) fn describe(
        &mut self,
        pull: &PullRequest,
        description: &Description,
    ) -> CallResult<PullRequest> {
        let title = format!("{}{}", self.draft_mark_of(pull), description.title);
        let edit = json!({"title": title, "body": description.body});
        self.http
            .write(Method::PATCH, &format!("/pulls/{}", pull.number), &edit)
    }

    fn draft_mark_of(&self, pull: &PullRequest) -> &'static str {
        let is_marked = self.forge == Forge::Gitea && pull.title.starts_with(DRAFT_MARK);
        if is_marked { DRAFT_MARK } else { "" }
    }

    pub(super) fn comments(&mut self, number: u64) -> CallResult<Vec<Comment>> {
        self.http.list(&format!("/issues/{number}/comments"))
    }

    pub(super) fn reviews(&mut self, number: u64) -> CallResult<Vec<PullReview>> {
        self.http.list(&format!("/pulls/{number}/reviews"))
    }

    /// The comments that these reviews have on lines, each with its [`line`](Comment::line) if that is known.
    pub(super) fn line_comments(
        &mut self,
        number: u64,
        reviews: &[PullReview],
    ) -> CallResult<Vec<Comment>> {
        let mut comments: Vec<Comment> = Vec::new();
        match self.forge {
            Forge::GitHub => {
                comments = self.http.list(&format!("/pulls/{number}/comments"))?;
                let is_given = |id| reviews.iter().any(|review| review.id == id);
                comments.retain(|comment| comment.pull_request_review_id.is_none_or(is_given));
            }
            Forge::Gitea => {
                for review in reviews.iter().filter(|review| review.comments_count > 0) {
                    comments.extend(
                        self.http
                            .list(&format!("/pulls/{number}/reviews/{}/comments", review.id))?,
                    );
                }
                for comment in &mut comments {
                    comment.line = comment.position.filter(|line| *line > 0);
                }
            }
        }
        Ok(comments)
    }

    /// The latest status of each context.
    pub(super) fn statuses(&mut self, commit: &ObjectId) -> CallResult<Vec<Status>> {
        let mut all: Vec<Status> = self.http.list(&format!("/commits/{commit}/statuses"))?;
        all.sort_by_key(|status| status.id);
        let latest: BTreeMap<_, _> = all
            .into_iter()
            .map(|status| (status.context.clone(), status))
            .collect();
        Ok(latest.into_values().collect())
    }

    /// GitHub Actions reports in this way, and not by statuses.
    pub(super) fn check_runs(&mut self, commit: &ObjectId) -> CallResult<Vec<CheckRun>> {
        let mut all = Vec::new();
        if self.forge == Forge::GitHub {
            self.http.visit_pages(
                &format!("/commits/{commit}/check-runs"),
                |page: CheckRuns| {
                    all.extend(page.check_runs);
                    ControlFlow::Continue(all.len())
                },
            )?;
        }
        Ok(all)
    }

    /// Whether that account can write to the repository. It is `None` if the token may not know.
    pub(super) fn can_write(&mut self, login: &str) -> CallResult<Option<bool>> {
        if let Some(answer) = self.writers.get(login) {
            return Ok(*answer);
        }
        let answer = self.ask_can_write(login)?;
        self.writers.insert(login.to_owned(), answer);
        Ok(answer)
    }

    fn ask_can_write(&mut self, login: &str) -> CallResult<Option<bool>> {
        // Any other name is an app's, such as `dependabot[bot]`.
        if !login
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        {
            return Ok(Some(false));
        }
        let answer = self.http.get(&format!("/collaborators/{login}/permission"));
        match answer.map(|it: Permission| allows_writes(&it.permission)) {
            Ok(true) => Ok(Some(true)),
            // Gitea leaves out what a team grants, and tells only a repository's administrators at all.
            Ok(false)
            | Err(CallError {
                status: Some(StatusCode::FORBIDDEN),
                ..
            }) if self.forge == Forge::Gitea => self.can_write_by_assignees(login),
            Ok(false)
            | Err(CallError {
                status: Some(StatusCode::NOT_FOUND),
                ..
            }) => Ok(Some(false)),
            Err(error) => Err(error),
        }
    }

    /// Gitea tells anybody who can be assigned: those who can write, and the members of teams that can only read.
    fn can_write_by_assignees(&mut self, login: &str) -> CallResult<Option<bool>> {
        let assignees: Vec<User> = self.http.get("/assignees")?;
        if !assignees.iter().any(|user| user.login == login) {
            return Ok(Some(false));
        }
        match self.http.get::<Vec<Team>>("/teams") {
            Ok(teams) if teams.iter().all(team_can_write) => Ok(Some(true)),
            Ok(teams) => self.is_in_any(teams.iter().filter(|team| team_can_write(team)), login),
            // A repository that is a person's has no teams.
            Err(error) if error.status == Some(StatusCode::METHOD_NOT_ALLOWED) => Ok(Some(true)),
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Only an organization's owners and a team's own members may know who is in it.
    fn is_in_any<'a>(
        &mut self,
        teams: impl Iterator<Item = &'a Team>,
        login: &str,
    ) -> CallResult<Option<bool>> {
        let mut answer = Some(false);
        for team in teams {
            match self
                .http
                .get::<User>(&format!("{OF_SERVER}/teams/{}/members/{login}", team.id))
            {
                Ok(_) => return Ok(Some(true)),
                Err(error) if error.status == Some(StatusCode::NOT_FOUND) => {}
                Err(error) if error.status == Some(StatusCode::FORBIDDEN) => answer = None,
                Err(error) => return Err(error),
            }
        }
        Ok(answer)
    }
}

fn team_can_write(team: &Team) -> bool {
    let of_code = team
        .units_map
        .as_ref()
        .and_then(|units| units.get("repo.code"));
    allows_writes(of_code.unwrap_or(&team.permission))
}

fn allows_writes(permission: &str) -> bool {
    matches!(permission, "write" | "admin" | "owner")
}
