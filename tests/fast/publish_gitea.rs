//! `publish` on a real Gitea.

use serde_json::{Value, json};

use crate::forges::gitea::Gitea;
use crate::landing::{adding, after};
use crate::project::{AGENT, Project};
use crate::support::wait_until;
use crate::worktrees::task;

const CHECK: [&str; 2] = ["--check", "echo looked; [ ! -e broken ]"];

fn comment(gitea: &Gitea, user: &str, number: u64, text: &str) {
    gitea.call(
        user,
        &format!("POST issues/{number}/comments"),
        json!({"body": text}),
    );
}

fn files_of(gitea: &Gitea, number: u64) -> Vec<Value> {
    let files = gitea.get(&format!("pulls/{number}/files"));
    files
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["filename"].clone())
        .collect()
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn a_table_becomes_merged_pull_requests_by_way_of_a_review_a_repair_and_a_reviewers_commit() {
    let project = Project::with_tasks([]);
    project.sh("printf 'id\\na\\nb\\nc\\n' >../table.csv");
    let gitea = Gitea::start(&project);
    let mut run = project.binary(&[
        "run",
        "../table.csv",
        "--name={id}",
        "--prompt=$ echo {id} >{id}",
        "--worktree",
        "--state=state",
    ]);
    assert!(
        run.args(CHECK)
            .args(["--codex", AGENT])
            .output()
            .unwrap()
            .status
            .success()
    );
    project.inspect(&["reject", "c"]).exits(0, "");

    gitea
        .publish(&project, &["--dry-run"])
        .prints(0, "2 would be opened, 1 skipped");
    assert_eq!(project.sh("git ls-remote --heads origin | wc -l"), "1");
    gitea
        .publish(&project, &[])
        .prints(0, "c: skipped (it is rejected)");
    let pull = gitea.get("pulls/1");
    assert_eq!(
        (&pull["title"], &pull["draft"]),
        (&json!("WIP: a: $ echo a >a"), &json!(true))
    );
    assert!(
        pull["body"]
            .as_str()
            .unwrap()
            .contains("[ ! -e broken ]\nlooked"),
        "{pull}"
    );
    assert_eq!(project.said("a", "pull-request"), pull["html_url"]);

    // The reviews fill two pages.
    for number in 1..=3 {
        gitea.call(
            "reviewer",
            "POST pulls/1/reviews",
            json!({"event": "COMMENT", "body": format!("$ echo review-{number} >>heard")}),
        );
    }
    let on_line = json!({"path": "a", "new_position": 1, "body": "$ echo line >>heard"});
    gitea.call(
        "reviewer",
        "POST pulls/1/reviews",
        json!({"event": "REQUEST_CHANGES", "body": "$ cat theirs >>heard", "comments": [on_line]}),
    );
    gitea.call(
        "reviewer",
        "POST pulls/1/reviews",
        json!({"event": "PENDING", "body": "$ echo pending >>heard"}),
    );
    gitea.call(
        "reviewer",
        "POST pulls/2/reviews",
        json!({"event": "APPROVED", "body": "Fine."}),
    );
    comment(&gitea, "reviewer", 1, "$ echo comment >>heard");
    comment(&gitea, "stranger", 1, "$ echo stranger >>heard");
    let theirs = gitea.as_reviewer(
        &project,
        "codex/a",
        "echo theirs >theirs; git add .; git commit -qm mine; git push -q; git rev-parse HEAD",
    );
    for (context, state) in [
        ("flaky", "failure"),
        ("flaky", "success"),
        ("docs", "pending"),
        ("test", "failure"),
    ] {
        let status = json!({"context": context, "state": state, "description": format!("$ echo {context} >>heard")});
        gitea.call("reviewer", &format!("POST statuses/{theirs}"), status);
    }

    let taken = gitea
        .publish(&project, &["--take-feedback"])
        .prints(0, "7 remarks sent");
    assert!(
        taken.stdout.contains("stranger is not heard"),
        "{}",
        taken.stdout
    );
    assert!(
        !gitea
            .publish(&project, &["--take-feedback"])
            .stdout
            .contains("sent")
    );
    assert_eq!(project.statuses(), "a pending, b completed, c completed");
    project.inspect(&["resume"]).exits(0, "3 completed");
    assert!(
        project
            .rig
            .prompts()
            .last()
            .unwrap()
            .contains("reviewer has commented on a, line 1")
    );
    gitea
        .publish(&project, &["--take-feedback"])
        .prints(0, "1 updated, 1 unchanged, 1 skipped");
    assert_eq!(project.statuses(), "a completed, b completed, c completed");

    gitea.merge(1, "merge");
    gitea.merge(2, "squash");
    gitea
        .publish(&project, &[])
        .prints(0, "its pull request is merged");
    assert!(
        project
            .inspect(&["status"])
            .stdout
            .contains(&format!("(merged: {}/author/r/pulls/2)", gitea.root))
    );
    project.sh(&format!(
        "git pull -q --ff-only origin main; git merge-base --is-ancestor {theirs} main"
    ));
    assert_eq!(
        project.sh("cat b heard | xargs"),
        "b review-1 review-2 review-3 theirs line comment test"
    );
    assert_eq!(gitea.states(), "codex/a closed, codex/b closed");
    project.sh(&format!("! grep -r {} state", gitea.token("author")));
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn no_commit_of_somebody_else_is_overwritten_whatever_has_happened_to_either_branch() {
    let project = Project::with_tasks(adding("redone added amended taken"));
    let gitea = Gitea::start(&project);
    let commit = "echo theirs >theirs; git add .; git commit -qm theirs";
    gitea.as_reviewer(
        &project,
        "main",
        &format!("{commit}; git push -q origin HEAD:codex/taken"),
    );
    project.run(&CHECK).exits(0, "");
    gitea.publish(&project, &[]).prints(
        1,
        "taken: held back (origin/codex/taken has commits of somebody else",
    );
    assert_eq!(project.said("taken", "pull-request"), Value::Null);
    let files_on = |name: &str| {
        project.sh(&format!(
            "git fetch -q; git diff --name-only main origin/codex/{name} | xargs"
        ))
    };

    gitea.as_reviewer(&project, "codex/added", &format!("{commit}; git push -q"));
    gitea.as_reviewer(
        &project,
        "codex/amended",
        "git mv amended better; git commit -q --amend -m better; git push -qf",
    );
    // A lease that went by the remote-tracking branches would now let a push pass.
    project.sh("git fetch -q");
    project
        .inspect(&["send", "a*", "$ touch repair"])
        .exits(0, "");
    project.set_tasks([vec![task("redone", "touch anew")], adding("added amended")].concat());
    project
        .run(&[CHECK[0], CHECK[1], "--redo-changed"])
        .exits(0, "");
    gitea
        .publish(&project, &[])
        .prints(1, "1 updated, 1 skipped, 2 held back");
    assert_eq!(
        ["redone", "added", "amended"].map(files_on),
        ["anew", "added theirs", "better"]
    );
    project.run(&CHECK).exits(0, "");
    gitea
        .publish(&project, &[])
        .prints(0, "2 updated, 1 unchanged");
    assert_eq!(
        ["added", "amended"].map(files_on),
        ["added repair theirs", "better repair"]
    );

    // A new commit would make a rejection lapse.
    project.inspect(&["reject", "redone"]).exits(0, "");
    gitea.as_reviewer(&project, "codex/redone", &format!("{commit}; git push -q"));
    gitea
        .publish(&project, &["redone"])
        .prints(0, "cannot be taken in: the task is rejected");
    assert_eq!(project.said("redone", "review"), "rejected");

    // The tip is now one that we have pushed, but it leads to the reviewer's commit.
    project.inspect(&["redo", "added"]).exits(0, "");
    project.run(&CHECK).exits(0, "");
    project.sh("git switch -q codex/added; touch mine; git add mine; git commit -qm mine; git switch -q main");
    project.run(&CHECK).exits(0, "");
    gitea
        .publish(&project, &["added"])
        .prints(1, "added: held back");
    assert_eq!(
        ["added", "taken"].map(files_on),
        ["added repair theirs", "theirs"]
    );
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn a_task_waits_for_the_one_before_it_and_then_shows_only_its_own_work() {
    let child =
        |name: &str, parent: &str| after(task(name, &format!("echo more >>{parent}")), parent);
    let project = Project::with_tasks(
        [
            vec![
                child("of-squashed", "squashed"),
                child("of-merged", "merged"),
            ],
            vec![task("squashed", "echo squashed >squashed; touch unwanted")],
            adding("merged other"),
        ]
        .concat(),
    );
    let gitea = Gitea::start(&project);
    project.run(&CHECK).exits(0, "");
    let first = gitea
        .publish(&project, &["--max-open=2"])
        .prints(0, "2 opened, 3 waiting");
    assert!(
        first.stdout.contains("it comes after squashed")
            && first.stdout.contains("--max-open is 2"),
        "{}",
        first.stdout
    );
    gitea.as_reviewer(
        &project,
        "codex/squashed",
        "git rm -q unwanted; git commit -qm less; git push -q",
    );
    wait_until("Gitea has the new commit", || {
        files_of(&gitea, 1).len() == 1
    });
    gitea.merge(1, "squash");
    gitea.merge(2, "merge");

    gitea
        .publish(&project, &["--max-open=2"])
        .prints(0, "2 opened, 2 skipped, 1 waiting");
    project.run(&CHECK).exits(0, "");
    gitea
        .publish(&project, &[])
        .prints(0, "of-squashed: opened");
    assert_eq!(
        (files_of(&gitea, 3), files_of(&gitea, 5)),
        (vec![json!("merged")], vec![json!("squashed")])
    );
    assert_eq!(
        project.said("of-squashed", "files-changed"),
        json!(["squashed"])
    );
    gitea.merge(5, "rebase");
    assert_eq!(
        project.sh(
            "git fetch -q; git ls-tree origin/main unwanted; git show origin/main:squashed | xargs"
        ),
        "squashed more"
    );
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn what_people_have_closed_or_edited_stays_so_even_if_the_journal_has_lost_it() {
    let project = Project::with_tasks(adding("closed deleted edited ready"));
    let gitea = Gitea::start(&project);
    project.run(&CHECK).exits(0, "");
    project.sh("cp -r state ../unpublished");
    gitea.publish(&project, &[]).prints(0, "4 opened");
    for number in [1, 2] {
        gitea.call(
            "reviewer",
            &format!("PATCH pulls/{number}"),
            json!({"state": "closed"}),
        );
    }
    project.sh("git push -q origin :codex/deleted; rm -r state; mv ../unpublished state");
    gitea.call(
        "reviewer",
        "PATCH pulls/3",
        json!({"title": "Mine", "body": "Mine too"}),
    );
    gitea.call(
        "reviewer",
        "PATCH pulls/4",
        json!({"title": "ready: $ echo ready >ready"}),
    );

    gitea
        .publish(&project, &["--title=feat: {name}"])
        .prints(0, "1 updated, 1 unchanged, 2 skipped");
    gitea
        .publish(&project, &[])
        .prints(0, "2 unchanged, 2 skipped");
    assert_eq!(
        gitea.states(),
        "codex/closed closed, codex/deleted closed, codex/edited open, codex/ready open"
    );
    assert_eq!(
        [3, 4].map(|number| gitea.get(&format!("pulls/{number}"))["title"].clone()),
        ["Mine", "feat: ready"]
    );
    assert_eq!(project.said("deleted", "pull-request-state"), "closed");

    // A fresh start goes on with the open pull requests.
    project.set_tasks([task("ready", "touch tonight")]);
    project.run(&["--fresh"]).exits(0, "");
    gitea.publish(&project, &[]).prints(0, "ready: updated");
    assert_eq!(gitea.pulls().len(), 4);
    assert_eq!(
        project.sh(
            "git for-each-ref --format='%(objectname)' refs/codex-supervisor/pushed/origin/codex/ready"
        ),
        project.sh("git rev-parse codex/ready")
    );
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn an_agents_text_mentions_nobody_and_closes_no_issue_and_its_large_files_arrive() {
    // The fake answers with its prompt.
    let prompt =
        "Fixes #1, says @stranger\n$ echo large >a.bin\n```\n<img src=x> closes author/r#1";
    let project = Project::with_tasks([
        json!({"name": "a", "prompt": format!("Go\n{prompt}"), "commit-message": "{name}\n\n{summary}"}),
    ]);
    project.sh(
        "git lfs install --local --skip-repo; git lfs track '*.bin'; git add .; git commit -qm lfs",
    );
    let gitea = Gitea::start(&project);
    for title in ["The agent's", "The user's"] {
        gitea.call("author", "POST issues", json!({"title": title}));
    }
    project.run(&[]).exits(0, "");
    gitea
        .publish(&project, &["--body=Closes #2, for @reviewer. {summary}"])
        .prints(0, "1 opened");
    assert!(
        gitea.get("pulls/3")["body"]
            .as_str()
            .unwrap()
            .contains("<img src=x>")
    );
    gitea.merge(3, "merge");

    wait_until("the user's own words have acted", || {
        gitea.get("issues/2")["state"] == "closed"
            && gitea.get("issues?state=all&mentioned_by=reviewer") != json!([])
    });
    assert_eq!(gitea.get("issues/1")["state"], "open");
    assert_eq!(
        gitea.get("issues?state=all&mentioned_by=stranger"),
        json!([])
    );
    assert_eq!(
        gitea.as_reviewer(
            &project,
            "main",
            "git lfs install --local >/dev/null; git lfs pull; cat a.bin"
        ),
        "large"
    );
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn a_landing_has_one_pull_request_until_that_is_merged() {
    let ci = task("ci", "mkdir .gitea; touch .gitea/job.yml");
    let project = Project::for_landing([adding("a b"), vec![ci.clone()]].concat(), "true");
    let gitea = Gitea::start(&project);
    project.sh("git push -q origin main:release/1; git branch -q release/1");
    let land = || project.land(&["--onto=release/1"]).exits(0, "");
    land();
    gitea
        .publish(&project, &["--landed"])
        .prints(1, "read the diff of ci, and accept that task");
    project.inspect(&["accept", "ci"]).exits(0, "");
    gitea
        .publish(&project, &["--landed"])
        .prints(0, "all: opened");
    let pull = gitea.get("pulls/1");
    assert_eq!(
        (&pull["title"], &pull["base"]["ref"]),
        (&json!("WIP: all: the work of 3 tasks"), &json!("release/1"))
    );
    assert_eq!(project.said("b", "pull-request"), pull["html_url"]);

    gitea.publish(&project, &[]).prints(0, "3 skipped");
    project.inspect(&["reject", "b"]).exits(0, "");
    gitea
        .publish(&project, &["--landed"])
        .prints(1, "the work of b, which is rejected");
    project.land(&["--onto=release/1"]).exits(1, "");
    gitea
        .publish(&project, &["--landed"])
        .prints(0, "all: updated");
    wait_until("Gitea has the new commit", || {
        files_of(&gitea, 1).len() == 2
    });
    assert_eq!(project.said("b", "pull-request"), Value::Null);
    gitea.merge(1, "squash");

    project.set_tasks([adding("a"), vec![ci], adding("later")].concat());
    land();
    gitea
        .publish(&project, &["--landed"])
        .prints(0, "pull origin/release/1");
    project.sh("git fetch -q origin release/1:release/1");
    land();
    gitea
        .publish(&project, &["--landed"])
        .prints(0, "all: opened");
    assert_eq!(files_of(&gitea, 2), ["later"]);
    assert_eq!(
        ["a", "later"].map(|name| project.said(name, "pull-request-state")),
        ["merged", "open"]
    );
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn a_token_that_is_no_administrators_hears_only_those_who_can_write() {
    let project = Project::with_tasks(adding("a"));
    let gitea = Gitea::start(&project);
    gitea.call(
        "author",
        "PUT collaborators/stranger",
        json!({"permission": "read"}),
    );
    project.run(&[]).exits(0, "");
    gitea
        .publish_as("reviewer", &project, &[])
        .prints(0, "1 opened");
    comment(&gitea, "stranger", 1, "$ echo stranger >>heard");
    gitea.call(
        "stranger",
        "POST pulls/1/reviews",
        json!({"event": "REQUEST_CHANGES", "body": "$ echo stranger >>heard"}),
    );
    comment(&gitea, "author", 1, "$ echo author >>heard");
    gitea
        .publish_as("reviewer", &project, &["--take-feedback"])
        .prints(0, "1 remark sent");
    project.run(&[]).exits(0, "");
    assert_eq!(project.sh("git show codex/a:heard"), "author");
}

#[test]
#[ignore = "installs Gitea; CI runs it"]
fn in_an_organization_a_team_that_can_only_read_is_not_heard() {
    let project = Project::with_tasks(adding("a"));
    let gitea = Gitea::start(&project);
    wait_until("Gitea has the first push", || {
        gitea.get("/repos/author/r")["empty"] == false
    });
    gitea.call("author", "POST /orgs", json!({"username": "acme"}));
    gitea.call("author", "POST transfer", json!({"new_owner": "acme"}));
    project.sh(&format!(
        "git remote set-url origin {}/acme/r.git",
        gitea.root
    ));
    let add_team = |member: &str, permission: &str| {
        let units =
            json!({"repo.code": permission, "repo.pulls": permission, "repo.issues": permission});
        let team = json!({"name": member, "permission": permission, "units_map": units, "includes_all_repositories": true});
        let id = &gitea.call("author", "POST /orgs/acme/teams", team)["id"];
        gitea.call(
            "author",
            &format!("PUT /teams/{id}/members/{member}"),
            Value::Null,
        );
        gitea.call(
            member,
            "POST /repos/acme/r/issues/1/comments",
            json!({"body": "More."}),
        );
    };
    project.run(&[]).exits(0, "");
    gitea
        .publish_as("reviewer", &project, &[])
        .prints(0, "1 opened");
    add_team("reviewer", "write");
    gitea
        .publish_as("reviewer", &project, &["--take-feedback"])
        .prints(0, "1 remark sent");
    gitea.call(
        "author",
        "POST /repos/acme/r/issues/1/comments",
        json!({"body": "More."}),
    );
    gitea
        .publish_as("reviewer", &project, &["--take-feedback"])
        .prints(0, "1 remark sent");
    add_team("stranger", "read");
    gitea.call(
        "reviewer",
        "POST /repos/acme/r/issues/1/comments",
        json!({"body": "More."}),
    );
    gitea
        .publish_as("reviewer", &project, &["--take-feedback"])
        .prints(0, "stranger is not heard, as this token may not see the teams that can write; 1 remark sent");
    gitea
        .publish(&project, &["--take-feedback"])
        .prints(0, "stranger is not heard, as that account cannot write");
}
