//! The user's attributes in the host's merges, and the user's identity in its commits.

use serde_json::json;

use crate::cli::Ran;
use crate::project::Project;
use crate::worktrees::task;

/// Two tasks edit `sub/list`, which has that attribute, and a third comes after both.
fn merging(attribute: &str, first: &str, second: &str) -> Project {
    let project = Project::with_tasks([
        task("a", &format!("echo {first} | tr , '\\n' >sub/list")),
        task("b", &format!("echo {second} | tr , '\\n' >sub/list")),
        json!({"name": "c", "prompt": "p", "after": ["a", "b"]}),
    ]);
    project.sh(&format!("seq 5 >sub/list; echo 'list {attribute}' >sub/.gitattributes; git add .; git commit -qm list"));
    project
}

fn merged_list(project: &Project) -> String {
    project.run(&[]).exits(0, "3 completed");
    assert_eq!(project.sh("find .git -name 'codex-supervisor-merge-*'"), "");
    project.sh("git show codex/c:sub/list").replace('\n', ",")
}

#[test]
fn a_union_merge_keeps_the_lines_of_both_whatever_the_checkout_has_now() {
    let project = merging("merge=union", "1,2,3,4,5,a", "1,2,3,4,5,b");
    project.sh("rm sub/.gitattributes");
    assert_eq!(merged_list(&project), "1,2,3,4,5,a,b");
}

#[test]
fn a_file_that_is_not_to_be_merged_conflicts() {
    assert_eq!(
        merged_list(&merging("text", "a,2,3,4,5", "1,2,3,4,b")),
        "a,2,3,4,b"
    );
    for attribute in ["-merge", "binary"] {
        let project = merging(attribute, "a,2,3,4,5", "1,2,3,4,b");
        project.run(&[]).exits(1, "in: sub/list");
    }
}

#[test]
fn only_a_driver_that_does_nothing_is_on() {
    let project = merging("merge=ours", "a", "b");
    project.sh("git config merge.ours.driver true");
    assert_eq!(merged_list(&project), "a");

    let project = merging("merge=ours", "a", "b");
    project.sh("git config merge.ours.driver true; git config --add merge.ours.driver 'true; touch $OUTSIDE/ran'");
    project.run(&[]).exits(1, "in: sub/list");
    assert!(!project.rig.path("ran").exists());
}

#[test]
fn commits_have_the_identity_that_a_condition_gives_the_checkout() {
    for (condition, folder, flags) in [
        ("gitdir:**/link/", "link", &[][..]),
        ("gitdir:**/link/", "repository", &["--cd", "../link/sub"]),
        ("onbranch:main", "repository", &[]),
    ] {
        let project = Project::with_tasks([task("t", "echo >new")]);
        project.sh(&format!(
            "ln -s repository ../link; git config -f ../config 'includeIf.{condition}.path' work
            git config -f ../work user.name Work; git config -f ../work user.email work@example.com"
        ));
        let mut command = project.command(flags);
        command.env("GIT_CONFIG_GLOBAL", project.rig.path("config"));
        command.env("PWD", project.rig.path(folder));
        Ran::from(command.output().unwrap()).exits(0, "");
        let identity = project.sh("git log -1 --format='%an %ae %ce' codex/t");
        assert_eq!(
            identity, "Work work@example.com work@example.com",
            "{condition} {flags:?}"
        );
    }
}
