//! What a run refuses at once, and what a worker refuses.

use serde_json::json;

use crate::rig::{FULL_ACCESS, Rig, task, with};

#[test]
fn what_cannot_work_across_machines_is_refused_before_anything_is_sent() {
    let rig = Rig::new([]);
    rig.sh("git init -q ../other; git -C ../other commit -q --allow-empty -m first");
    let table: [(_, &[&str], _); 14] = [
        (
            json!({}),
            &["--codex=codex"],
            "--codex is each worker's own",
        ),
        (
            json!({}),
            &["--base-url=http://localhost"],
            "--base-url is each worker's own",
        ),
        (
            json!({}),
            &["--check-jobs=1"],
            "--check-jobs is each worker's own",
        ),
        (
            json!({}),
            &["--add-dir=."],
            "--add-dir belongs to this machine",
        ),
        (json!({}), &["--lease=1s"], "the lease must be from 2s"),
        (
            json!({}),
            &["--sandbox=workspace-write"],
            "the edits would stay on a worker",
        ),
        (
            json!({"env": {"NPM_TOKEN": "hunter22"}}),
            &[],
            r#""NPM_TOKEN" looks like a secret"#,
        ),
        (
            json!({"env": {"DB": "postgres://me:hunter22@db"}}),
            &[],
            r#""DB" looks like a secret"#,
        ),
        (
            json!({}),
            &["-c", r#"mcp_servers.a={env={API_KEY="hunter22"}}"#],
            r#"env.API_KEY" looks like a secret"#,
        ),
        (
            json!({}),
            &["--", "-c", "a.password=hunter22"],
            "looks like a secret",
        ),
        (
            json!({"working-directory": "../other"}),
            &[],
            "all in one repository",
        ),
        (
            json!({"working-directory": "../user"}),
            &[],
            "workers get their files by Git",
        ),
        (
            json!({}),
            &["--", "--db", "postgres://me:hunter22@db/x?ssl=on"],
            "looks like a secret",
        ),
        (
            json!({}),
            &["--", "--db", "https://me:hunter22@db/?token=x"],
            "looks like a secret",
        ),
    ];
    for (keys, flags, reason) in table {
        rig.set_tasks([task("a", &["true"]), with(task("b", &["true"]), keys)]);
        let run = rig.spawn(&mut rig.plain_run(flags)).exits(2).says(reason);
        assert!(!run.stderr().contains("hunter22"));
        assert!(!rig.path("state").exists());
    }
    rig.assert_nothing_is_left([]);
}

#[test]
fn a_worker_refuses_what_could_widen_its_sandbox_unless_its_flags_allow_it() {
    let asking = |name: &str, keys| with(json!({"name": name, "prompt": "say done"}), keys);
    let rig = Rig::new([
        asking(
            "config",
            json!({"config": {"sandbox_workspace_write": {"network_access": true}}}),
        ),
        asking("env", json!({"env": {"LD_PRELOAD": ""}})),
        asking(
            "harmless",
            json!({"config": {"model_reasoning_effort": "low"}}),
        ),
        asking("sandbox", json!({"sandbox": "danger-full-access"})),
        asking("setup", json!({"setup": "touch $OUTSIDE/set-up"})),
    ]);
    let run = |flags: &[&str], code| {
        rig.spawn(rig.plain_run(&["--worktree"]).args(flags))
            .exits(code)
    };
    let strict = rig.start_worker(&mut rig.worker_command("strict"));
    let errors = run(&[], 1).column("error");
    let reasons = [
        "--allow-config",
        "--allow-env",
        "",
        "--sandbox is workspace-write",
        "--allow-setup",
    ];
    assert_eq!(errors.as_array().unwrap().len(), reasons.len());
    for (error, reason) in errors.as_array().unwrap().iter().zip(reasons) {
        assert_eq!(error.is_null(), reason.is_empty());
        assert!(
            error.as_str().unwrap_or_default().contains(reason),
            "{error}"
        );
    }
    assert_eq!(rig.model.requests().len(), 1);
    assert!(!rig.path("set-up").exists());
    rig.assert_nothing_is_left([strict]);

    let lenient = rig.worker(
        "lenient",
        &["--allow-config", "--allow-env", "--allow-setup"],
    );
    run(&["--", "--color=never"], 1).says("the worker has no --allow-extra-args");
    run(&[], 0);
    assert!(rig.path("set-up").exists());
    rig.assert_nothing_is_left([lenient]);
}

#[test]
fn a_worker_with_another_remote_refuses_and_the_run_halts() {
    let rig = Rig::new(["a", "b", "c", "d", "e"].map(|name| task(name, &["true"])));
    rig.sh("git init -q --bare ../other.git");
    let mut command = rig.on_machine("one", crate::rig::BINARY);
    command.args([
        "worker",
        "--queue=queue",
        "--remote=../other.git",
        FULL_ACCESS,
    ]);
    command
        .args(["--temporal", &rig.servers.address()])
        .args(rig.cli_flags());
    let worker = rig.start_worker(&mut command);
    rig.run(&["-j1"], 4)
        .says("they are not the same repository");
    rig.assert_nothing_is_left([worker]);
}

#[test]
fn a_worker_refuses_a_task_from_a_newer_run() {
    let rig = Rig::new([]);
    let _worker = rig.worker("one", &[]);
    // A run's own workflow would pass on only what this version knows, so the test is the newer run.
    let activity =
        crate::newer_run::ask(&rig.servers.address(), json!({"version": 99, "new": true}));
    let reason = activity["Failed"].as_str().unwrap();
    assert!(
        reason.contains("speaks version 99") && reason.contains("the same release"),
        "{reason}"
    );
}

#[test]
fn a_task_whose_last_heartbeat_cannot_be_read_is_not_begun_anew_unnoticed() {
    let rig = Rig::new([task("a", &["touch a"])]);
    let run = rig.start(&[]);
    crate::stray_worker::leave_heartbeat(&rig.servers.address(), json!({"saved": "elsewhere"}));
    let worker = rig.worker("one", &[]);
    run.exits(1).says("cannot read the task's last heartbeat");
    assert_eq!(rig.model.requests().len(), 0);

    rig.run(&[], 0);
    rig.assert_nothing_is_left([worker]);
}
