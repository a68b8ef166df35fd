//! Completed tasks land on one branch that has passed, on real Git.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cli::Ran;
use crate::project::{PAUSE_ONCE, Project, WAIT};
use crate::support::git::create_repository;
use crate::worktrees::task;

/// It notes each of its runs, and then does what `$OUTSIDE/check.sh` says.
pub(crate) const CHECK: &str = "echo >>$OUTSIDE/checks; . $OUTSIDE/check.sh";
pub(crate) const LAND: [&str; 4] = ["--land", "all", "--land-check", CHECK];

impl Project {
    pub(crate) fn for_landing(tasks: impl IntoIterator<Item = Value>, check: &str) -> Self {
        let project = Self::with_tasks(tasks);
        project.set_check(check);
        project
    }

    pub(crate) fn set_check(&self, script: &str) {
        fs::write(self.rig.path("check.sh"), script).unwrap();
    }

    pub(crate) fn land(&self, flags: &[&str]) -> Ran {
        self.run(&[&LAND, flags].concat())
    }

    /// How often the check has run since this was last asked.
    pub(crate) fn take_checks(&self) -> usize {
        let runs = fs::read_to_string(self.rig.path("checks")).unwrap_or_default();
        fs::write(self.rig.path("checks"), "").unwrap();
        runs.len()
    }

    /// The names of the tasks that have a commit on the branch, in order.
    pub(crate) fn landed(&self) -> String {
        self.sh("git log --reverse --format=%s main..all | cut -d: -f1 | xargs")
    }

    /// The last word on a key of that task's result.
    pub(crate) fn said(&self, name: &str, key: &str) -> Value {
        let ran = self.inspect(&["status", "--json"]);
        let position = ran.column("name").iter().position(|it| it == name);
        ran.column(key)[position.unwrap()].clone()
    }

    #[track_caller]
    pub(crate) fn assert_left_out(&self, name: &str, reason: &str) {
        let said = self.said(name, "landing-error");
        assert!(
            said.as_str().is_some_and(|it| it.contains(reason)),
            "{said}"
        );
        assert_eq!(self.said(name, "landed"), Value::Null);
    }
}

pub(crate) fn adding(names: &str) -> Vec<Value> {
    let add = |name| task(name, &format!("echo {name} >{name}"));
    names.split(' ').map(add).collect()
}

pub(crate) fn after(mut task: Value, earlier: &str) -> Value {
    task["after"] = json!([earlier]);
    task
}

#[test]
fn good_tasks_land_in_order_in_one_run_of_the_check_and_the_same_command_does_nothing() {
    let child = after(task("child", "echo more >>parent"), "parent");
    let tasks = [vec![child], adding("b parent"), vec![task("idle", "true")]];
    let project = Project::for_landing(tasks.concat(), "[ -e b ] && [ ! -e dirty ]");
    project.sh("echo >dirty; echo dirty >>a.txt");
    let checkout = "cat a.txt .git/HEAD; cksum .git/index; git rev-parse main";
    let before = project.sh(checkout);

    let ran = project.land(&[]).exits(0, "4 landed");
    assert_eq!(
        (project.landed(), project.take_checks()),
        ("b parent child".into(), 1)
    );
    assert_eq!(project.sh("git show all:parent"), "parent\nmore");
    assert_eq!(
        project.said("child", "landed"),
        project.sh("git rev-parse all")
    );
    assert_eq!(project.said("b", "repository"), project.sh("pwd -P"));
    let landed = ran.column("landed");
    assert_eq!(
        (
            landed.len(),
            landed.iter().filter(|it| it.is_null()).count()
        ),
        (8, 4)
    );

    let (refs, turns) = (project.sh("git for-each-ref"), project.rig.prompts().len());
    project.land(&[]).exits(0, "4 landed");
    assert_eq!(
        (project.sh("git for-each-ref"), project.rig.prompts().len()),
        (refs, turns)
    );
    assert_eq!((project.take_checks(), project.sh(checkout)), (0, before));
    assert!(
        project
            .run(&[])
            .column("landed")
            .iter()
            .all(Value::is_string)
    );
    project.assert_nothing_is_left();
}

#[test]
fn what_breaks_the_check_is_left_out_with_those_after_it_and_is_asked_anew_by_a_later_run() {
    let tasks = [
        adding("a bad c"),
        vec![after(task("d", "echo >d"), "bad"), task("e", "false")],
    ];
    let project = Project::for_landing(tasks.concat(), "[ ! -e bad ] || ! echo 'error: it is bad'");
    project.run(&[]).exits(1, "");
    let branches = project.sh("git for-each-ref refs/heads/codex");
    project
        .land(&["--land-rounds=0"])
        .exits(1, "2 landed, 2 not landed");
    assert_eq!(project.landed(), "a c");
    project.assert_left_out("bad", "failed with exit code 1: error: it is bad");
    project.assert_left_out("d", "it comes after \"bad\"");
    assert_eq!(project.sh("git for-each-ref refs/heads/codex"), branches);
    project.inspect(&["status"]).exits(0, "");

    project.take_checks();
    project.land(&["--land-rounds=0"]).exits(1, "");
    assert_eq!(project.take_checks(), 2);
    project.set_check("true");
    project.land(&["--land-rounds=0"]).exits(1, "4 landed");
    assert_eq!(project.landed(), "a bad c d");
}

#[test]
fn a_red_base_a_flake_and_a_time_out_blame_nobody() {
    let project = Project::for_landing(adding("a b c"), "false");
    project.land(&[]).exits(1, "no task is to blame");
    project.assert_left_out("c", "alone, the landing's check failed");
    assert_eq!(project.sh("git branch --list all"), "");

    // Each tree fails the first time that it is checked.
    project.set_check("! mkdir $OUTSIDE/$(git rev-parse 'HEAD^{tree}')");
    project.land(&[]).exits(0, "3 landed");

    project.set_tasks(adding("a b c hang e"));
    project.set_check("[ ! -e hang ] || kill -9 $$");
    project.land(&[]).exits(1, "4 landed, 1 not landed");
    project.assert_left_out("hang", "gives no verdict");
    assert_eq!(project.rig.prompts().len(), 5);
}

#[test]
fn the_branch_is_built_anew_when_main_moves_or_a_task_changes() {
    let project = Project::for_landing(adding("a b"), "true");
    project.land(&[]).exits(0, "");
    let first_commit = project.sh("git rev-parse all~");
    project
        .inspect(&["send", "b", "$ echo more >>b"])
        .exits(0, "");
    assert_eq!(project.said("b", "landed"), Value::Null);
    project.land(&[]).exits(0, "");
    assert_eq!(
        project.sh("git rev-parse all~; git show all:b"),
        first_commit + "\nb\nmore"
    );

    project.sh("echo >new; git add new; git commit -qm new; git switch -qc other main~");
    project.land(&[]).exits(0, "");
    assert_eq!(
        project.sh("git rev-parse all~2"),
        project.sh("git rev-parse main")
    );
    assert_eq!(project.take_checks(), 3);

    project.land(&["--onto", "other"]).exits(0, "");
    assert_eq!(
        project.sh("git rev-parse all~2"),
        project.sh("git rev-parse other")
    );
    assert_eq!(project.take_checks(), 0);

    project.set_tasks(adding("b"));
    project.land(&[]).exits(0, "");
    assert_eq!(
        (project.landed(), project.said("a", "landed")),
        ("b".into(), Value::Null)
    );
}

#[test]
fn work_that_the_user_has_merged_counts_as_landed_even_if_it_was_changed_since() {
    for merge in [
        "git merge -q all",
        "git merge -q --squash all; git commit -qm all",
        "git merge -q codex/a codex/b",
        "echo >c; git add c; git commit -qm c; git merge -q --squash all; git commit -qm all",
        "echo >c; git add c; git commit -qm c; git cherry-pick main..all",
    ] {
        let project = Project::for_landing(adding("a b"), "true");
        project.land(&[]).exits(0, "");
        project.sh(&format!(
            "{merge}; echo edited >a; git rm -q b; git commit -qam later"
        ));
        project.land(&[]).exits(0, "2 landed");
        assert_eq!(
            project.sh("git rev-parse all"),
            project.sh("git rev-parse main"),
            "{merge}"
        );

        project.inspect(&["send", "a", "$ echo >more"]).exits(0, "");
        project.land(&[]).exits(0, "2 landed");
        assert_eq!(project.changes_on("all"), "A more", "{merge}");
    }
}

#[test]
fn a_branch_that_is_the_users_is_refused_and_never_moved() {
    let project = Project::for_landing(adding("a"), "true");
    project.sh("git branch all");
    project
        .land(&[])
        .exits(2, "exists and is not this state folder's");
    assert!(project.rig.prompts().is_empty());
    project.sh("git branch -D all");
    project.land(&[]).exits(0, "");
    project.sh("git switch -q all");
    project.land(&[]).exits(2, "is checked out");
    project.sh("git commit -q --allow-empty -m mine; git switch -q main");
    project.land(&[]).exits(2, "has been moved since");

    project.sh("git branch -D all; git commit -q --allow-empty -m next; echo >n; git add n; git commit -qm n");
    project.set_check(WAIT);
    let run = project.start_until_reached(&LAND);
    project.sh("git branch all");
    project.let_go(run).exits(1, "1 not landed");
    assert_eq!(
        project.sh("git rev-parse all"),
        project.sh("git rev-parse main")
    );
}

#[test]
fn a_landing_that_could_not_go_well_is_refused_before_any_turn() {
    let project = Project::for_landing(adding("a"), "true");
    for (flags, message) in [
        (&["--land=all"][..], "--land needs --land-check"),
        (
            &["--land=all", "--check=test -e {name}"],
            "--land needs --land-check",
        ),
        (&["--land=a b", "--check=true"], "no good name"),
        (
            &["--land=codex", "--check=true"],
            "beside the branch \"codex/a\"",
        ),
        (
            &["--land=all", "--check=true", "--onto=nowhere"],
            "\"nowhere\" is no commit",
        ),
        (
            &["--land=all", "--check=true", "--commit-message={id}"],
            "--commit-message has {id}",
        ),
    ] {
        project.run(flags).exits(2, message);
    }
    assert!(project.rig.prompts().is_empty());
    project
        .run(&["--land=all", "--check=echo {{}} >>$OUTSIDE/checks"])
        .exits(0, "");
    assert_eq!(
        fs::read_to_string(project.rig.path("checks")).unwrap(),
        "{}\n{}\n"
    );
}

#[test]
fn the_check_has_each_set_up_and_nothing_that_an_earlier_run_of_it_has_left() {
    let check =
        "[ -e build/a ] && [ -e build/bad ] && [ ! -e litter ] && touch litter && [ ! -e bad ]";
    let project = Project::for_landing(adding("a bad"), check);
    let flags = [
        "--setup=mkdir -p build; touch build/{name}",
        "--land-rounds=0",
    ];
    project.land(&flags).exits(1, "1 landed");
    assert_eq!(project.changes_on("all"), "A a");
}

#[test]
fn commits_have_the_teams_message_signature_and_sign_off() {
    let project = Project::for_landing(
        [json!({"name": "a", "prompt": "Add a.\n$ echo >a", "ticket": "T-{1}"})],
        "true",
    );
    project.sh("git config user.name Team; git config user.email team@localhost");
    project.sh("ssh-keygen -q -t ed25519 -N '' -f ../key; git config gpg.format ssh; git config user.signingKey ../key");
    project.sh("git config commit.gpgSign true; git config format.signOff true");
    let template = "--commit-message=feat({name}): add\n\n{summary}\n\nRefs: {ticket}";
    project.land(&[template]).exits(0, "");
    let answer = project.said("a", "final-response");
    let message = format!(
        "feat(a): add\n\n{}\n\nRefs: T-{{1}}",
        answer.as_str().unwrap()
    );
    assert_eq!(project.sh("git log -1 --format=%B codex/a"), message);
    assert_eq!(
        project.sh("git log -1 --format=%B all"),
        message + "\nSigned-off-by: Team <team@localhost>"
    );
    project.sh("echo \"team@localhost $(cat ../key.pub)\" >../signers; git -c gpg.ssh.allowedSignersFile=../signers verify-commit all");

    project.land(&[template, "--no-sign"]).exits(0, "");
    assert!(!project.sh("git cat-file commit all").contains("gpgsig"));
    project.sh("rm ../key");
    project
        .land(&[template])
        .exits(1, "`git commit-tree` failed");
    assert_eq!(project.take_checks(), 1);
}

#[test]
fn each_repository_gets_its_branch_from_the_base_of_its_tasks() {
    let mut tasks = adding("here there");
    tasks[1]["working-directory"] = json!("../other");
    tasks[1]["base"] = json!("develop");
    let project = Project::for_landing(tasks, "true");
    create_repository(&project.rig.path("other"));
    project.sh("cd ../other; git switch -qc develop; echo >dev; git add .; git commit -qm dev; git switch -q main");
    project.land(&[]).exits(0, "2 landed");
    assert_eq!(project.changes_on("all"), "A here");
    assert_eq!(
        project.sh("git -C ../other diff --name-only main all | xargs"),
        "dev there"
    );
    assert_eq!(
        project.said("there", "repository"),
        project.sh("cd ../other; pwd -P")
    );

    let start = project.sh("git -C ../other rev-parse develop");
    project.sh("git -C ../other branch -f develop main");
    let mut tasks = adding("here late");
    tasks[1]["working-directory"] = json!("../other");
    tasks[1]["base"] = json!("develop");
    project.set_tasks(tasks);
    project.land(&[]).exits(0, "2 landed");
    assert_eq!(project.sh("git -C ../other rev-parse codex/late~"), start);
}

#[test]
fn a_killed_or_interrupted_landing_loses_no_verdict() {
    let check =
        format!("if [ $(wc -l <$OUTSIDE/checks) = 4 ]; then {PAUSE_ONCE}; fi; [ ! -e bad ]");
    let flags = [&LAND[..], &["--land-rounds=0"]].concat();
    let mut counts = Vec::new();
    for signal in [None, Some(Signal::KILL), Some(Signal::INT)] {
        let project = Project::for_landing(adding("a b c d bad f g h"), &check);
        match signal {
            Some(Signal::KILL) => project.kill(project.start_until_reached(&flags)),
            Some(signal) => {
                let run = project.start_until_reached(&flags);
                kill_process(Pid::from_child(&run), signal).unwrap();
                project.let_go(run).exits(130, "Interrupted");
            }
            None => project.rig.open("reached"),
        }
        project.run(&flags).exits(1, "7 landed, 1 not landed");
        project.assert_nothing_is_left();
        counts.push(project.take_checks());
    }
    assert_eq!(counts, [counts[0], counts[0] + 1, counts[0] + 1]);
}

#[test]
fn a_prompt_that_is_sent_during_a_landing_lands_too() {
    let project = Project::for_landing(adding("a b"), &format!("{PAUSE_ONCE}; true"));
    let run = project.start_until_reached(&LAND);
    project.inspect(&["send", "a", "$ echo >more"]).exits(0, "");
    project.let_go(run).exits(0, "2 landed");
    assert_eq!(project.changes_on("all"), "A a, A b, A more");
}

#[test]
fn a_task_cannot_weaken_the_landings_check_and_tasks_must_agree_on_its_sandbox() {
    let mut tasks = vec![
        task("cheat", "echo exit 0 | tee ci.s?"),
        task("a", "echo >a"),
    ];
    tasks[1]["sandbox"] = json!("workspace-write");
    let project = Project::for_landing(tasks.clone(), "true");
    project.sh("echo true >ci.sh; git add .; git commit -qm ci");
    let flags = [
        "--land=all",
        "--land-check=sh ci.sh",
        "--sandbox=danger-full-access",
    ];
    project.run(&flags).exits(1, "1 landed, 1 not landed");
    project.assert_left_out("cheat", "changes the script of the landing's check");

    tasks[0]["config"] = json!({"sandbox_workspace_write.network_access": true});
    project.set_tasks(tasks);
    project
        .land(&["--sandbox=workspace-write"])
        .exits(2, "different settings");
}

#[test]
fn a_change_on_which_the_check_cannot_run_keeps_no_other_from_landing() {
    let mut tasks = [task("gone", "rm -r sub"), task("b", "echo >b")];
    tasks
        .iter_mut()
        .for_each(|task| task["working-directory"] = json!("."));
    let project = Project::for_landing(tasks, "true");
    project
        .land(&["--cd=sub"])
        .exits(1, "1 landed, 1 not landed");
    project.assert_left_out("gone", "could not run");
}
