//! `publish` on a stand-in that holds each call and each reply against GitHub's description of its API.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cli::Ran;
use crate::forges::github::{GitHub, Mishap, PAGE_SIZE, TOKEN};
use crate::landing::adding;
use crate::project::{Project, WAIT};
use crate::support::wait_until;
use crate::worktrees::task;

fn finished(names: &str) -> (Project, GitHub) {
    let project = Project::with_tasks(adding(names));
    project.run(&[]).exits(0, "");
    let github = GitHub::start(&project);
    (project, github)
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn two_hundred_tasks_take_one_write_each_and_none_the_second_time() {
    let (project, github) =
        finished(&Vec::from_iter((0..200).map(|number| format!("t{number}"))).join(" "));
    github
        .publish(&project, &["--max-open=20"])
        .prints(0, "20 opened, 180 waiting");
    assert_eq!(github.take_counts(), (1, 20));
    github
        .publish(&project, &[])
        .prints(0, "180 opened, 20 unchanged");
    assert_eq!(github.take_counts(), (1, 180));
    assert!(
        github
            .state()
            .pulls
            .iter()
            .all(|pull| pull["draft"] == true && pull["base"]["ref"] == "main")
    );

    let stored = || project.sh("cksum state/journal.sqlite* .git/refs/remotes/origin/codex/*");
    let before = stored();
    github.publish(&project, &[]).prints(0, "200 unchanged");
    assert_eq!(
        (github.take_counts(), stored()),
        ((200 / PAGE_SIZE, 0), before)
    );
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn a_call_that_is_killed_or_refused_stops_no_other_and_opens_nothing_twice() {
    let (project, github) = finished("a b c d e");
    github.state().mishaps = vec![("codex/b", Mishap::Silence)];
    let killed = github.command(&project, &[]).spawn().unwrap();
    wait_until("the second is open", || github.state().pulls.len() == 2);
    github
        .publish(&project, &[])
        .exits(2, "is being published already");
    project.kill(killed);

    github.state().pulls[1]["state"] = json!("closed");
    github.state().mishaps = vec![
        ("GET /pulls", Mishap::Refusal(502, &[])),
        ("codex/c", Mishap::Refusal(500, &[])),
        ("codex/d", Mishap::Refusal(403, &[("retry-after", "1")])),
        (
            "codex/e",
            Mishap::Refusal(307, &[("location", "/elsewhere")]),
        ),
    ];
    github.take_counts();
    let ran = github
        .publish(&project, &[])
        .prints(1, "1 opened, 1 unchanged, 1 skipped, 2 failed");
    assert!(ran.stdout.contains(
        "c: failed (GitHub has answered POST /pulls with 500 Internal Server Error: Not now)"
    ));
    let writes: Vec<_> = github
        .state()
        .calls
        .iter()
        .filter(|(call, _)| call == "POST /pulls")
        .map(|(_, time)| *time)
        .collect();
    assert!(writes.len() == 4 && writes[2] - writes[1] >= Duration::from_secs(1));

    github.state().mishaps = vec![("codex/c", Mishap::Refusal(429, &[("retry-after", "86400")]))];
    github.take_counts();
    github
        .publish(&project, &[])
        .prints(1, "publish again in 1day");
    assert_eq!(github.take_counts().1, 1);
    github.publish(&project, &[]).prints(0, "2 opened");
    let heads = Vec::from_iter(
        github
            .state()
            .pulls
            .iter()
            .map(|pull| pull["head"]["ref"].clone()),
    );
    assert_eq!(
        heads,
        ["codex/a", "codex/b", "codex/d", "codex/c", "codex/e"]
    );
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn feedback_reaches_a_live_run_once_and_only_from_those_who_can_write() {
    let project = Project::with_tasks([task("a", "echo a >a"), task("slow", WAIT)]);
    let github = GitHub::start(&project);
    let run = project.start_until_reached(&[]);
    wait_until("a has completed", || {
        project.statuses().starts_with("a completed")
    });
    // A stranger has a fork with a branch of the same name and the same commit.
    let commit = project.sh("git rev-parse codex/a");
    let side =
        |repository: u64| json!({"ref": "codex/a", "sha": commit, "repo": {"id": repository}});
    github
        .state()
        .pulls
        .push(json!({"number": 1, "state": "open", "head": side(2), "base": side(1)}));
    github
        .publish(&project, &[])
        .prints(0, "a: opened https://github.invalid/o/r/pull/2");

    let said = |id: usize, login: &str, word: &str| json!({"id": id, "user": {"login": login}, "body": format!("$ echo {word} >>heard\r\n")});
    let with = |mut item: Value, more: Value| {
        item.as_object_mut()
            .unwrap()
            .extend(more.as_object().cloned().unwrap());
        item
    };
    let review = |id, state: &str| with(said(id, "reviewer", state), json!({"state": state}));
    let on_line = |id, review: u64| {
        with(
            said(id, "reviewer", "line"),
            json!({"pull_request_review_id": review, "path": "a", "line": 1, "diff_hunk": "+a"}),
        )
    };
    let mut comments = Vec::from_iter(
        (0..PAGE_SIZE).map(|id| said(id, ["stranger", "app[bot]"][id % 2], "stranger")),
    );
    comments.push(said(99, "reviewer", &format!("comment '{TOKEN}'")));
    let run_of = |name: &str, conclusion: &str| json!({"name": name, "conclusion": conclusion, "output": {"summary": format!("$ echo {name} >>heard")}});
    github.state().lists.extend([
        ("/pulls/2/reviews".into(), vec![review(1, "CHANGES_REQUESTED"), review(2, "PENDING"), review(3, "DISMISSED"), review(4, "APPROVED")]),
        ("/pulls/2/comments".into(), vec![on_line(1, 1), on_line(2, 2)]),
        ("/issues/2/comments".into(), comments),
        (format!("/commits/{commit}/statuses"), vec![json!({"id": 1, "context": "ci", "state": "error", "description": "$ echo status >>heard"})]),
        (format!("/commits/{commit}/check-runs"), vec![run_of("lint", "success"), run_of("test", "failure")]),
    ]);
    github
        .publish(&project, &["--take-feedback", "--dry-run"])
        .prints(0, "5 remarks would be sent");
    github
        .publish(&project, &["--take-feedback"])
        .prints(0, "5 remarks sent");
    github.publish(&project, &["--take-feedback"]).exits(0, "");
    project.let_go(run).exits(0, "");
    github
        .publish(&project, &["--take-feedback"])
        .prints(0, "slow: skipped (it has changed nothing)");
    assert_eq!(project.statuses(), "a completed, slow completed");
    assert_eq!(
        project.sh("git show origin/codex/a:heard | xargs"),
        "CHANGES_REQUESTED line comment [redacted] status test"
    );
    assert!(
        github.state().pulls[1]["body"]
            .as_str()
            .unwrap()
            .contains("$ echo a >a\n\nAfter feedback:")
    );
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn a_token_goes_only_to_its_own_forge_and_into_no_message() {
    let (project, github) = finished("a");
    project.sh(
        r#"mkdir ../bin; echo '#!/bin/sh
        [ "$1 $2 $3 ${4%:*}" = "auth token --hostname 127.0.0.1" ] && cat "$OUTSIDE/token"' >../bin/gh; chmod +x ../bin/gh"#);
    let publish = |flags: &[&str], enterprise_token: &str| -> Ran {
        let mut command = project.binary(&["publish", "--state=state"]);
        command.args(flags).envs(
            ["GH_TOKEN", "GITHUB_TOKEN", "GITEA_TOKEN"]
                .map(|name| (name, "the-token-of-another-host")),
        );
        command
            .env("GH_ENTERPRISE_TOKEN", enterprise_token)
            .env_remove("GITHUB_ENTERPRISE_TOKEN");
        command.env(
            "PATH",
            format!(
                "{}:{}",
                project.rig.path("bin").display(),
                std::env::var("PATH").unwrap()
            ),
        );
        command.output().unwrap().into()
    };
    publish(&[], TOKEN)
        .exits(0, "seems to be neither GitHub nor Gitea")
        .prints(0, "a: pushed");
    publish(&["--forge=github"], "").exits(2, "set GH_ENTERPRISE_TOKEN, or run `gh auth login");
    assert_eq!(github.take_counts(), (0, 0));
    publish(&["--forge=github"], "ghp_wr0ng")
        .exits(2, r#"401 Unauthorized: Bad credentials Some("[redacted]")"#);

    project.sh(&format!("echo {TOKEN} >../token"));
    publish(&["--forge=github"], "").prints(0, "a: opened");
    publish(&[], "").prints(0, "a: unchanged https://");
    project.sh(&format!("! grep -r {TOKEN} ."));
    github.assert_all_was_valid();
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn a_pull_request_goes_into_the_tasks_own_base_and_publishes_no_commit_of_the_users() {
    let mut backport = task("backport", "touch backport");
    backport["base"] = json!("release");
    let project = Project::with_tasks([vec![backport], adding("a merged")].concat());
    let github = GitHub::start(&project);
    project.sh("git branch release; git push -q origin release; touch private; git add private; git commit -qm private");
    project.run(&[]).exits(0, "");
    github.publish(&project, &[]).prints(
        1,
        "a: held back (it stands on commits that origin/main lacks",
    );
    assert_eq!(
        project.sh("git ls-remote --heads origin 'codex/*' | cut -f2"),
        "refs/heads/codex/backport"
    );

    project
        .sh("git merge -q --squash codex/merged; git commit -qm merged; git push -q origin main");
    github
        .publish(&project, &[])
        .prints(0, "merged: skipped (origin/main has its work already)");
    assert_eq!(
        Vec::from_iter(
            github
                .state()
                .pulls
                .iter()
                .map(|pull| pull["base"]["ref"].clone())
        ),
        ["release", "main"]
    );
}

#[test]
#[ignore = "installs GitHub's description of its API; CI runs it"]
fn feedback_that_a_killed_call_has_stored_is_sent_once_whether_or_not_it_had_gone_out() {
    let (project, github) = finished("a");
    github.publish(&project, &[]).prints(0, "1 opened");
    let unsent = json!({"id": 7, "count": 1, "prompt": "$ echo once >>heard"});
    for _ in 0..2 {
        let journal =
            rusqlite::Connection::open(project.root.join("state/journal.sqlite")).unwrap();
        let store = "UPDATE landing SET value = json_set(value, '$.unsent', json(?)) WHERE name LIKE 'codex/a %'";
        assert_eq!(journal.execute(store, [unsent.to_string()]).unwrap(), 1);
        drop(journal);
        github
            .publish(&project, &["--take-feedback"])
            .prints(0, "1 remark sent");
        project.run(&[]).exits(0, "");
        assert_eq!(project.sh("git show codex/a:heard"), "once");
    }
}
