//! Workers on bad machines, tasks that are bad for workers, and remotes that refuse.

use std::fs;

use codex_supervisor::testing::Reply;
use serde_json::json;

use crate::rig::{BINARY, FULL_ACCESS, Rig, SHORT_LEASE, WAIT, task, with};

#[test]
fn a_worker_whose_disk_is_full_hands_its_task_back_and_leaves() {
    let fill = "[ $WORKER = roomy ] || { echo $WORKER >$OUTSIDE/reached; head -c 60M /dev/zero >big; }; touch done";
    let rig = Rig::new(["a", "b", "c"].map(|name| task(name, &[fill])));
    let with_disk_of = |size: &str| {
        let mut command = rig.on_machine("small", "unshare");
        let script = format!(
            r#"mkdir -p .local; mount -t tmpfs -o size={size} none .local; exec "$0" "$@""#
        );
        command.args(["--map-root-user", "--mount", "sh", "-ec", &script, BINARY]);
        command.args(
            rig.worker_command("small")
                .arg(FULL_ACCESS)
                .arg("-j1")
                .get_args(),
        );
        command
    };
    rig.spawn(&mut with_disk_of("3m")).exits(2).says("MiB free");

    let small = rig.start_worker(&mut with_disk_of("50m"));
    let run = rig.start(&[]);
    small.exits(2).says("takes no more tasks");
    let roomy = rig.worker("roomy", &[]);
    assert_eq!(
        run.exits(0).column("files-changed"),
        json!([["done"], ["done"], ["done"]])
    );
    rig.assert_nothing_is_left([roomy]);
}

#[test]
fn a_task_that_one_worker_refuses_or_cannot_start_waits_for_a_busy_one_that_can() {
    let rig = Rig::new([
        with(task("first", &[WAIT]), json!({"priority": 1})),
        task("second", &["true"]),
    ]);
    let able = rig.worker("able", &["-j1"]);
    let run = rig.start(&["-j2"]);
    rig.wait_until_reached();
    fs::copy("/bin/false", rig.path("codex")).unwrap();
    let mut command = rig.on_machine("broken", BINARY);
    command
        .args(["worker", "--name=broken", FULL_ACCESS])
        .args(rig.servers.flags())
        .arg("--codex=../codex");
    let broken = rig.start_worker(&mut command);
    let strict = rig.start_worker(&mut rig.worker_command("strict"));
    rig.set_tasks([task("third", &["true"])]);
    rig.ask(&["jobs", "3"]);
    rig.ask(&["add", "../tasks.jsonl"]);
    broken.wait_until_it_says("refuses the task");
    strict.wait_until_it_says("refuses the task");
    rig.go();
    assert_eq!(
        run.exits(0).column("worker"),
        json!(["able", "able", "able"])
    );
    rig.assert_nothing_is_left([able, broken, strict]);
}

#[test]
fn a_task_that_kills_three_workers_fails_and_the_fourth_lives_on() {
    let names = ["one", "two", "three", "four"];
    let rig = Rig::new([
        task(
            "killer",
            &["kill -9 $(cat $OUTSIDE/$WORKER.pid); sleep 300"],
        ),
        task("other", &["true"]),
    ]);
    let mut workers = Vec::from(names.map(|name| rig.worker(name, &["-j1"])));
    for (name, worker) in names.iter().zip(&workers) {
        fs::write(rig.path(&format!("{name}.pid")), worker.id().to_string()).unwrap();
    }
    let run = rig.run(&[SHORT_LEASE], 1).says("3 workers were lost");
    assert_eq!(
        (run.column("status"), run.column("has-unknown-cost")),
        (json!(["failed", "completed"]), json!([true, null]))
    );
    assert_eq!(run.column("error-kind"), json!(["workers-lost", null]));
    workers.retain_mut(|worker| !worker.has_exited());
    assert_eq!(workers.len(), 1);

    let again = rig.run(&[SHORT_LEASE], 1).says("failed in an earlier run");
    assert_eq!(again.column("error"), run.column("error"));
    assert!(!workers[0].has_exited());
}

#[test]
fn a_push_that_can_never_pass_fails_its_task_keeps_the_work_and_frees_the_slot() {
    let rig = Rig::new([
        with(
            task("big", &["head -c 2M /dev/urandom >big"]),
            json!({"priority": 1}),
        ),
        task("small", &["touch small"]),
    ]);
    rig.sh("git -C ../remote.git config receive.maxInputSize 1m");
    let worker = rig.worker("one", &["-j1"]);
    let run = rig.run(&[], 1);
    let run = run.says("clone-sha1.git\", because the remote refuses");
    assert_eq!(run.column("status"), json!(["failed", "completed"]));
    assert_eq!(run.column("error-kind"), json!(["git", null]));
    let kept = "cd ../one/.local/state/*/*/clone-*; git cat-file -s $(git for-each-ref --format='%(refname):big' refs/kept)";
    assert_eq!(rig.sh(kept), (2 << 20).to_string());

    // The same holds for what the run has to push.
    rig.sh("git switch -q codex/small; head -c 2M /dev/urandom >mine; git add .; git commit -qm mine; git switch -q main");
    rig.set_tasks([task("small", &["touch small", "touch more"])]);
    rig.run(&[], 1).says("the remote refuses");
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_task_whose_log_is_too_large_claims_no_kept_work_and_goes_on_once_it_is_redone() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = Some(String::from_iter(
        (0..400_000).map(|_| random.alphanumeric()),
    ));
    let rig = Rig::with_model([task("a", &["true"])], move |_| {
        Reply::say(noise.take().unwrap_or("done".to_owned()))
    });
    rig.sh("git -C ../remote.git config receive.maxInputSize 100k");
    let worker = rig.worker("one", &[]);
    rig.run(&[], 1).says("cannot deliver the task");
    let kept = "cd ../one/.local/state/*/*/clone-*; git for-each-ref refs/kept";
    assert_eq!(rig.sh(kept), "");

    rig.ask(&["redo", "a"]);
    rig.run(&[], 0);
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn work_that_neither_the_remote_nor_the_clone_takes_stays_in_its_folder_and_both_causes_are_told() {
    // No ref can be made below one that exists.
    let block_the_clone =
        "git --git-dir $(echo $OUTSIDE/one/.local/state/*/*/clone-*) update-ref refs/kept base";
    let command = format!("{block_the_clone}; head -c 2M /dev/urandom >big");
    let rig = Rig::new([task("a", &[&command])]);
    rig.sh("git -C ../remote.git config receive.maxInputSize 1m");
    let _worker = rig.worker("one", &[]);
    let error = rig.run(&[], 1).column("error")[0].to_string();
    for part in ["has the edits", "'refs/kept' exists", "the remote refuses"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(error.matches("`git push` failed").count(), 2, "{error}");
    let size =
        "cd ../one/.local/state/*/*/worker-tasks/*/repository.git; git cat-file -s codex/a:big";
    assert_eq!(rig.sh(size), (2 << 20).to_string());
}

#[test]
fn a_task_that_fails_with_a_turn_undelivered_is_stored_as_failed_until_it_goes_on() {
    let rig = Rig::new([task(
        "a",
        &[&format!("{WAIT}; head -c 2M /dev/urandom >big")],
    )]);
    rig.sh("git -C ../remote.git config receive.maxInputSize 1m");
    let _worker = rig.worker("one", &[]);
    let run = rig.start(&["--lease=12s"]);
    rig.wait_until_log_shows("a", "turn 1");
    rig.go();
    let run = run.exits(1);
    assert_eq!(
        (rig.status("status"), rig.status("worker")),
        (json!(["failed"]), json!(["one"]))
    );
    assert_eq!(rig.status("error"), run.column("error"));

    rig.sh("git -C ../remote.git config --unset receive.maxInputSize");
    let requests = rig.model.requests().len();
    rig.run(&[], 1).says("failed in an earlier run");
    assert_eq!(rig.model.requests().len(), requests);
    rig.run(&["--retry-failed"], 0);
    assert_eq!(rig.status("status"), json!(["completed"]));
}

#[test]
fn a_remote_that_refuses_any_of_what_will_be_asked_of_it_is_found_at_the_start() {
    let rig = Rig::new([task("a", &["true"])]);
    let hook = |refuses: &str| {
        format!(
            "printf '#!/bin/sh\\n! grep -q \"{refuses}\"' >hooks/pre-receive; chmod +x hooks/pre-receive"
        )
    };
    for setting in [
        "git config receive.advertiseAtomic false".to_owned(),
        hook("refs/codex"),
        hook(" 00000000"),
        "git config uploadpack.hideRefs refs".to_owned(),
    ] {
        rig.sh(&format!(
            "cd ..; rm -r remote.git; git init -q --bare remote.git; cd remote.git; {setting}"
        ));
        rig.run(&[], 2).says("cannot push to the remote");
        rig.spawn(&mut rig.worker_command("one"))
            .exits(2)
            .says("cannot push to the remote");
    }
}

#[test]
fn a_check_has_the_tags_and_what_it_would_lack_is_refused_before_any_turn() {
    let rig = Rig::new([task("a", &["touch a"])]);
    rig.sh("git tag -am First v1; echo '*.bin filter=lfs' >.gitattributes; echo large >a.bin; git lfs install --local --skip-repo; git add .; git commit -qm lfs; git tag light");
    let check = "--check=git describe | grep ^v1-2- && git describe --tags | grep ^light-1-";
    rig.run(&[check], 2)
        .says(r#"the Git filter "lfs" makes of "a.bin""#);

    let run = |code| {
        let mut command = rig.plain_run(&["--worktree", FULL_ACCESS, check]);
        let trust = format!(
            "projects.{:?}.trust_level = 'trusted'",
            rig.path("repository")
        );
        fs::write(rig.path("user/.codex/config.toml"), trust).unwrap();
        rig.spawn(command.env("GIT_LFS_SKIP_SMUDGE", "1"))
            .exits(code)
    };
    rig.sh("mkdir -p .codex/rules; touch .codex/rules/default.rules");
    run(2).says("would lack the rules");
    assert_eq!(rig.model.requests().len(), 0);

    rig.sh("rm -r .codex; git init -q ../other; git config submodule.other.url ../other");
    run(2).says("the submodules");
    rig.sh("git config --remove-section submodule.other");
    let _worker = rig.worker("one", &[]);
    assert_eq!(run(0).column("check")[0]["rounds"], 1);
}
