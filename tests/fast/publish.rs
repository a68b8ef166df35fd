//! `publish` to a remote that is no forge, and what it refuses.

use crate::cli::Ran;
use crate::landing::{adding, after};
use crate::project::Project;
use crate::worktrees::task;

const CHECK: [&str; 2] = ["--check", "[ ! -e broken ]"];

fn with_remote(project: Project) -> Project {
    project.sh("git init -q --bare -b main ../remote.git; git remote add origin ../remote.git; git push -q origin main");
    project
}

fn publish(project: &Project, flags: &[&str]) -> Ran {
    project.inspect(&[&["publish"], flags].concat())
}

fn pushed(project: &Project) -> String {
    project
        .sh("git -C ../remote.git branch --list 'codex/*' --format='%(refname:lstrip=3)' | xargs")
}

#[test]
fn only_checked_commits_are_pushed_and_no_hook_runs_for_them() {
    let others = vec![
        task("failed", "touch broken"),
        task("idle", "true"),
        after(task("child", "touch child"), "rejected"),
    ];
    let project = with_remote(Project::with_tasks(
        [adding("good moved rejected"), others].concat(),
    ));
    project
        .run(&[CHECK[0], CHECK[1], "--check-rounds=1"])
        .exits(1, "");
    project.inspect(&["reject", "rejected"]).exits(0, "");
    project.sh(
        "git switch -q codex/moved; touch broken; git add broken; git commit -qm unchecked; git switch -q main
        printf '#!/bin/sh\\nexit 1' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push
        git tag -am tag tag codex/good; git config push.followTags true",
    );
    publish(&project, &[])
        .exits(0, "no pull request is opened")
        .prints(0, "1 pushed, 3 skipped, 2 waiting");
    assert_eq!(
        (pushed(&project), project.sh("git -C ../remote.git tag")),
        ("good".into(), String::new())
    );
    publish(&project, &["g*"]).prints(0, "good: unchanged\n1 unchanged");
}

#[test]
fn a_change_to_the_ci_is_held_back_until_that_very_change_is_accepted() {
    let ci = task(
        "ci",
        "mkdir -p .github/workflows; echo one >.github/workflows/test.yml",
    );
    let project = with_remote(Project::with_tasks([
        ci,
        after(task("child", "touch child"), "ci"),
        task("a", "touch a"),
    ]));
    project.run(&[]).exits(0, "");
    publish(&project, &[]).prints(1, "ci: held back (it changes files of the CI, which a push would run (.github/workflows/test.yml)");
    project.inspect(&["accept", "child"]).exits(0, "");
    publish(&project, &[]).prints(
        1,
        "child: waiting (it comes after ci, which is not pushed yet)",
    );
    assert_eq!(pushed(&project), "a");

    project.inspect(&["accept", "ci"]).exits(0, "");
    for (edit, code, outcome) in [
        ("true", 0, "ci: pushed"),
        ("touch other", 0, "ci: pushed"),
        ("echo two >.github/workflows/test.yml", 1, "ci: held back"),
    ] {
        project
            .inspect(&["send", "ci", &format!("$ {edit}")])
            .exits(0, "");
        project.run(&[]).exits(0, "");
        publish(&project, &["ci"]).prints(code, outcome);
    }
    assert_eq!(
        project.sh("git show origin/codex/ci:.github/workflows/test.yml"),
        "one"
    );
}

#[test]
fn a_push_that_is_refused_or_overtaken_fails_alone_and_overwrites_nothing() {
    let project = with_remote(Project::with_tasks(adding("a refused overtaken z")));
    project.run(&[]).exits(0, "");
    // As `a` arrives, somebody else makes the branch of a later task.
    project.sh(
        r#"cd ../remote.git; echo '#!/bin/sh
        [ $1 != refs/heads/codex/refused ] || { echo "not this one"; exit 1; }' >hooks/update; chmod +x hooks/update
        echo '#!/bin/sh
        [ $1 != refs/heads/codex/a ] || git branch codex/overtaken codex/a' >hooks/post-update; chmod +x hooks/post-update"#,
    );
    publish(&project, &[])
        .prints(1, "not this one")
        .prints(1, "2 pushed, 2 failed");
    publish(&project, &["overtaken"]).prints(1, "has commits of somebody else");
    assert_eq!(
        project.sh("git -C ../remote.git rev-parse codex/overtaken"),
        project.sh("git rev-parse codex/a")
    );
}

#[test]
fn bad_input_is_refused_with_its_cause_before_anything_is_pushed() {
    let project = with_remote(Project::with_tasks(adding("a")));
    publish(&project, &[]).exits(2, "there is none");
    project.run(&[]).exits(0, "");
    project.sh("git remote add plain http://forge.invalid/o/r.git");
    for (flags, cause) in [
        (&["b"][..], r#"there is no task "b""#),
        (
            &["--remote=other"],
            r#"has no remote "other": name one with --remote"#,
        ),
        (
            &["--title={id}"],
            "the title has {id}, but knows only {name}, {subject}",
        ),
        (&["--body-file=absent"], r#"cannot read "absent""#),
        (
            &["--target=absent"],
            r#"has no branch "absent" for --target"#,
        ),
        (&["--forge=gitea"], "the remote cannot be on Gitea"),
        (
            &["--forge=gitea", "--remote=plain"],
            "a token goes only over HTTPS",
        ),
        (&["--landed"], "run with --land first"),
        (&["--landed", "a"], "takes no names"),
        (
            &["--landed", "--take-feedback"],
            "--take-feedback cannot go with --landed",
        ),
    ] {
        publish(&project, flags).exits(2, cause);
    }
    assert_eq!(pushed(&project), "");
}

#[test]
fn the_users_own_commits_are_pushed_only_to_a_remote_that_is_new() {
    let project = with_remote(Project::with_tasks([
        after(task("child", "touch child"), "a"),
        task("a", "touch a"),
    ]));
    project.sh("touch private; git add .; git commit -qm private; git init -q --bare ../new.git; git remote add new ../new.git");
    project.run(&[]).exits(0, "");
    publish(&project, &[]).prints(
        1,
        "a: held back (it stands on commits that origin/main lacks",
    );
    project.sh("git push -q origin main");
    publish(&project, &[]).prints(0, "2 pushed");
    publish(&project, &["--remote=new", "a"]).prints(0, "1 pushed");

    // One remote does not make us forget what we have pushed to another.
    project.set_tasks([
        after(task("child", "touch anew"), "a"),
        task("a", "touch a"),
    ]);
    project.run(&["--redo-changed"]).exits(0, "");
    publish(&project, &[]).prints(0, "child: pushed");
    project.sh("git push -q origin :codex/child");
    publish(&project, &[]).prints(
        0,
        "child: skipped (its branch has been deleted on the remote)",
    );
}
