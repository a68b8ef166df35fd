//! What enters a commit: limits, filters, submodules and included files.

use crate::cli::Ran;
use crate::project::Project;
use crate::worktrees::task;

const ALL_OBJECTS: &str = "git cat-file --batch-all-objects --batch";

#[test]
fn a_secret_a_large_file_and_too_many_files_never_enter_the_repository() {
    let project = Project::with_tasks([
        task("large", "yes payload | head -c 1048577 >large; echo >small"),
        task(
            "many",
            "mkdir many; for name in 1 2 3 4; do echo payload >many/$name; done",
        ),
        task("secret", "cat $OUTSIDE/token >>a.txt"),
    ]);
    project.sh("echo payload-0123456789abcdef >../token");
    let run = |flags: &[&str]| {
        let mut command = project.command(&[flags, &["--check-rounds=1"]].concat());
        Ran::from(
            command
                .env("DEPLOY_TOKEN", "payload-0123456789abcdef")
                .output()
                .unwrap(),
        )
    };

    let errors = run(&["--max-file-mib=1", "--max-new-files=3"])
        .exits(1, "3 failed")
        .column("error");
    for (error, cause) in errors.iter().zip([
        "--max-file-mib allows: large",
        "4 new files",
        "a secret has been added to: a.txt",
    ]) {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(
        project.sh(&format!("{ALL_OBJECTS} | grep -ac ^payload || true")),
        "0"
    );

    run(&["--retry-failed"]).exits(1, "2 completed, 1 failed");
    assert_eq!(project.changes_on("codex/large"), "A large, A small");
    assert_eq!(project.changes_on("codex/secret"), "");
}

#[test]
#[ignore = "needs Git LFS"]
fn files_of_git_lfs_are_whole_in_a_worktree_and_pointers_on_the_branch() {
    let project = Project::with_tasks([task("t", "grep -q content old.bin; echo more >new.bin")]);
    project.sh("git lfs install --local; git lfs track '*.bin'; echo content >old.bin; git add .; git commit -qm lfs");
    project
        .run(&["--check", "grep -q content old.bin && grep -q more new.bin"])
        .exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A new.bin");
    assert!(
        project
            .sh("git show codex/t:new.bin")
            .starts_with("version ")
    );
    assert_eq!(project.sh("git checkout -q codex/t; cat new.bin"), "more");
}

#[test]
#[ignore = "needs git-crypt"]
fn what_git_crypt_hides_is_in_no_object_and_no_message() {
    let project = Project::with_tasks([task(
        "t",
        "grep -q old-words old.secret; echo new-words >new.secret",
    )]);
    project.sh("git-crypt init; echo '*.secret filter=git-crypt' >.gitattributes; echo old-words >old.secret; git add .; git commit -qm crypt");
    project
        .run(&["--check", "grep -q new-words new.secret"])
        .exits(0, "");
    assert_eq!(
        project.sh(&format!("{ALL_OBJECTS} | grep -ac -- -words || true")),
        "0"
    );
    assert_eq!(
        project.sh("git checkout -q codex/t; cat new.secret"),
        "new-words"
    );
}

#[test]
fn a_file_is_never_committed_without_its_filter() {
    let project = Project::with_tasks([
        task("dropped", "echo >.gitattributes; echo >x.key"),
        task("failing", "echo >x.bad"),
        task("missing", "echo >x.lost"),
    ]);
    project.sh("printf '*.key filter=key\\n*.bad filter=bad\\n*.lost filter=lost\\n' >.gitattributes; git add .; git commit -qm filters");
    project.sh("git config filter.key.clean cat; git config filter.bad.clean false");
    let ran = project.run(&[]).exits(1, "3 failed");
    for (error, name) in ran
        .column("error")
        .iter()
        .zip(["dropped", "failing", "missing"])
    {
        assert!(error.to_string().contains("is kept in"), "{error}");
        assert_eq!(project.changes_on(&format!("codex/{name}")), "");
    }
}

#[test]
fn submodules_come_from_the_checkout_and_an_edit_in_one_fails_the_task() {
    let project = Project::with_tasks([task("a", "echo more >>lib/code"), task("b", "echo >new")]);
    project.sh("git init -q ../lib; (cd ../lib; echo code >code; git add .; git commit -qm code)
        git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; rm -rf ../lib");
    let ran = project
        .run(&["--jobs=1", "--check", "[ $(cat lib/code) = code ]"])
        .exits(1, "");
    assert_eq!(ran.column("status"), ["failed", "completed"]);
    assert!(ran.column("error")[0].to_string().contains("lib/code"));
    assert_eq!(project.sh("cat lib/code"), "code");
}

#[test]
fn included_files_are_copied_in_and_never_committed() {
    let project = Project::with_tasks([task(
        "t",
        "grep -q mine .env; [ ! -e other ]; echo edited >.env; echo >new",
    )]);
    project.sh("echo .env >.worktreeinclude; git add .; git commit -qm include; echo mine >.env; echo >other");
    project
        .run(&[
            "--setup",
            "grep -q mine .env",
            "--check",
            "grep -q mine .env",
        ])
        .exits(0, "");
    assert_eq!(project.changes_on("codex/t"), "A new");
    assert_eq!(project.sh("cat .env"), "mine");
}

#[test]
#[ignore = "needs git-crypt"]
fn an_encrypted_file_keeps_its_filter_through_a_move_or_a_change_of_attributes() {
    let project = Project::with_tasks([
        task("moved", "mv old.secret plain"),
        task("bared", ": >.gitattributes"),
    ]);
    project.sh("git-crypt init; echo '*.secret filter=git-crypt' >.gitattributes; echo old-words >old.secret; git add .; git commit -qm crypt");
    project.run(&[]).exits(1, "2 failed");
    assert_eq!(
        project.sh(&format!("{ALL_OBJECTS} | grep -ac -- -words || true")),
        "0"
    );
}

#[test]
fn a_link_to_the_worktrees_own_place_fails_the_round() {
    let project = Project::with_tasks([task("t", "ln -s $(pwd -P)/a.txt link")]);
    project
        .run(&["--check-rounds=1"])
        .exits(1, "have to be relative: link");
    assert_eq!(project.changes_on("codex/t"), "");
}
