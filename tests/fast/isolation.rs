//! Nothing of a task reaches the user's checkout or a neighbour, and a worktree lacks none of the rules.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use crate::cli::Ran;
use crate::project::{AGENT, Project};
use crate::support::git::sh;
use crate::worktrees::task;

fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn no_child_inherits_the_variables_that_lead_git_to_the_checkout() {
    let stage = "echo >file; git add file";
    let project = Project::with_tasks([task("t", stage)]);
    let checkout = "cksum .git/index; git rev-parse main; ls -A | grep -v state";
    let before = project.sh(checkout);

    let mut command = project.command(&["--setup", "touch made; git add made", "--check", stage]);
    command.env("GIT_DIR", project.root.join(".git"));
    command.env("GIT_WORK_TREE", &project.root);
    command.env("GIT_INDEX_FILE", project.root.join(".git/index"));
    run(&mut command).exits(0, "1 completed");

    assert_eq!(project.sh(checkout), before);
    assert_eq!(project.changes_on("codex/t"), "A file");
}

#[test]
#[ignore = "needs conda, for a new Git; CI runs it"]
fn hooks_in_gits_config_do_not_run() {
    let new_git = sh(Path::new(env!("CARGO_MANIFEST_DIR")), "scripts/install-git");
    let later = json!({"name": "later", "prompt": "$ echo >later", "after": ["t"]});
    let project = Project::with_tasks([task("t", "echo >>a.txt"), later]);
    let ran = project.rig.path("ran");
    project.sh(&format!(
        "git config hook.a.b.command 'touch {ran:?} #'
        for event in pre-commit post-commit post-checkout post-index-change reference-transaction
        do git config --add hook.a.b.event $event; done"
    ));

    let mut command = project.command(&["--check", "true"]);
    command.env("PATH", format!("{new_git}:{}", env::var("PATH").unwrap()));
    run(&mut command).exits(0, "2 completed");
    assert!(!ran.exists());

    project.sh(&format!("{new_git}/git branch by-the-user"));
    assert!(ran.exists());
}

#[test]
fn worktrees_are_never_where_a_sandbox_may_write() {
    let lasting = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let state = format!("--state={}/state", lasting.path().display());
    let added = format!("--add-dir={}", lasting.path().display());
    let root = format!(
        "-csandbox_workspace_write.writable_roots=[{:?}]",
        lasting.path()
    );
    for (flags, is_users_state_writable, expected) in [
        (&[][..], false, "users-state"),
        (&["--state=../state"], false, "users-state"),
        (&[&state], false, "state"),
        (&[&state, &added], false, "users-state"),
        (&[&state, &root], false, "users-state"),
        (&["--state=../state"], true, "/var/tmp"),
    ] {
        let project = Project::with_tasks([task("t", r#"pwd >"$OUTSIDE/place""#)]);
        let mut command = project.binary(&["run", "../tasks.jsonl", "--worktree"]);
        command.args(["--codex", AGENT, "--sandbox=workspace-write"]);
        if is_users_state_writable {
            command.env("TMPDIR", project.users_state.path());
        }
        run(command.args(flags)).exits(0, "1 completed");

        let expected = match expected {
            "users-state" => project.users_state.path(),
            "state" => lasting.path(),
            path => Path::new(path),
        };
        let place = fs::read_to_string(project.rig.path("place")).unwrap();
        let place = Path::new(place.trim());
        assert!(place.starts_with(expected), "{flags:?}: {place:?}");
        assert!(!place.parent().unwrap().exists(), "{place:?}");
        let _ = fs::remove_dir_all(lasting.path().join("state"));
    }
}

#[test]
fn a_worktree_has_the_checkouts_project_files_and_only_an_agents_edits_of_them_are_committed() {
    let show = r#"cat AGENTS.md sub/AGENTS.override.md $(find .codex -type f | sort) >"$OUTSIDE/"#;
    let later = json!({"name": "later", "prompt": format!("$ {show}later\""), "after": ["t"]});
    let rewrite_rule = "echo loose >.codex/rules/kept.rules";
    let first = task("t", &format!("{show}first\"; {rewrite_rule}"));
    let project = Project::with_tasks([first, later]);
    project.sh(
        "mkdir -p .codex/rules; cd .codex/rules; echo kept >kept.rules; echo gone >gone.rules
        cd ../..; echo committed >AGENTS.md; echo '*.override.md' >>.gitignore
        git add .; git commit -qm rules
        echo edited >AGENTS.md; echo ignored >sub/AGENTS.override.md
        rm .codex/rules/gone.rules; echo linked >../rule; ln -s ../../../rule .codex/rules/new.rules",
    );

    project.run(&["--check=true"]).exits(0, "2 completed");

    for seen in ["first", "later"] {
        let seen = fs::read_to_string(project.rig.path(seen)).unwrap();
        assert_eq!(seen, "edited\nignored\nkept\nlinked\n");
    }
    for branch in ["codex/t", "codex/later"] {
        assert_eq!(project.changes_on(branch), "M .codex/rules/kept.rules");
    }
    let rule = project.sh("git show codex/later:.codex/rules/kept.rules");
    assert_eq!(rule, "loose");
}

/// Runs four tasks, of which two differ in their folder or mode, on a CLI whose sandbox does that first.
fn run_with_sandbox(first: &str) -> (Project, Ran) {
    let own = |name, key: &str, value| json!({"name": name, "prompt": "go", key: value});
    let project = Project::with_tasks([
        task("a", "true"),
        task("b", "true"),
        own("c", "working-directory", "sub"),
        own("d", "sandbox", "read-only"),
    ]);
    project.sh(&format!(
        r#"echo '#!/bin/sh
        if [ "$1" = sandbox ]; then {first}; fi; exec "{AGENT}" "$@"' >../codex; chmod +x ../codex"#
    ));
    let mut command = project.binary(&["run", "../tasks.jsonl", "--worktree", "-j1"]);
    let ran = run(command.args(["--codex=../codex", "--sandbox=workspace-write"]));
    (project, ran)
}

#[test]
fn a_sandbox_for_writing_is_probed_once_for_each_folder() {
    let (project, ran) = run_with_sandbox(r#"echo probe >>"$OUTSIDE/probes""#);
    ran.exits(0, "4 completed");
    assert_eq!(project.sh("cat ../probes"), "probe\nprobe");
}

#[test]
fn no_turn_begins_in_a_sandbox_that_cannot_start() {
    let (project, ran) = run_with_sandbox("echo bwrap: No permissions >&2; exit 1");
    let ran = ran.exits(4, "bwrap: No permissions");
    assert_eq!(ran.column("error-reason")[..3], ["sandbox-unavailable"; 3]);
    assert!(project.rig.prompts().is_empty());
}

#[test]
fn neither_an_agents_edit_nor_a_check_meets_the_users_uncommitted_instructions() {
    let edit =
        "for file in AGENTS.md sub/AGENTS.md; do grep -q private $file; echo new >>$file; done";
    let project = Project::with_tasks([task("edits", edit), task("reads", "echo >>a.txt")]);
    project.sh(
        "echo old >CLAUDE.md; ln -s CLAUDE.md AGENTS.md; git add .; git commit -qm old
        git branch old; echo newer >CLAUDE.md; git commit -qam newer
        echo private | tee -a CLAUDE.md >sub/AGENTS.md",
    );

    // The first round fails, and has the agent make sure that its instructions are back.
    let check = r#"[ -z "$(git status --porcelain)" ] || exit; [ {name} = edits ] || [ -e again ] ||
        ! echo '$ grep -q private AGENTS.md; grep -q private sub/AGENTS.md; touch again'"#;
    project
        .run(&["--base=old", "--check", check])
        .exits(0, "2 completed");

    let changes = |branch| project.sh(&format!("git diff -U0 old {branch} | grep '^[-+][a-z]'"));
    assert_eq!(changes("codex/edits"), "+new\n+new");
    let files = project.sh("git diff --name-only old codex/reads");
    assert_eq!(files, "a.txt\nagain");
}
