//! What a task asks of Git and of the remote.

use std::fs;

use codex_supervisor::testing::Reply;

use crate::rig::{FULL_ACCESS, Rig, task};

#[test]
fn a_task_of_one_turn_starts_git_at_most_30_times() {
    let rig = Rig::new(["a", "b", "c", "d"].map(|name| task(name, &["echo x >new"])));
    // The CLI starts Git too, but without this variable.
    let path = rig
        .path_with_git_wrapper(r#"[ -z "$CODEX_SUPERVISOR_FALSE" ] || echo "$*" >>$OUTSIDE/calls"#);

    let _worker = rig.start_worker(
        rig.worker_command("one")
            .arg(FULL_ACCESS)
            .env("PATH", &path),
    );
    // With this lease, the turn ends long before its log is due.
    let mut run = rig.plain_run(&[
        "--worktree",
        FULL_ACCESS,
        "--check=true",
        "--jobs=1",
        "--lease=1h",
    ]);
    rig.spawn(run.env("PATH", &path)).exits(0);

    let calls = fs::read_to_string(rig.path("calls")).unwrap();
    let calls: Vec<_> = calls.lines().collect();
    let sends_a_task = |call: &&str| call.ends_with("/input") && !call.contains(" fetch ");
    let counts: Vec<_> = calls
        .split(sends_a_task)
        .map(|calls| calls.len() + 1)
        .collect();
    // The first task also makes the clone and the worktree, and the last one ends the run.
    let [_start, _first, second, third, _last] = counts[..] else {
        panic!("{calls:#?}");
    };
    assert!(second <= 30 && third <= 30, "{counts:?}: {calls:#?}");
}

#[test]
fn each_event_of_a_running_turn_is_sent_once() {
    let rig = Rig::with_model([task("a", &["go"])], |request| {
        match request.tool_outputs().len() {
            3 => Reply::say("done"),
            step => Reply::shell(&format!(
                "until [ -e $OUTSIDE/step-{step} ]; do sleep 0.02; done"
            )),
        }
    });
    let _worker = rig.worker("one", &[]);
    let run = rig.start(&["--lease=12s"]);
    for step in 0..3 {
        let mark = format!("step-{step}");
        rig.wait_until_log_shows("a", &mark);
        fs::write(rig.path(&mark), "").unwrap();
    }
    run.exits(0);

    let objects =
        rig.sh("git -C ../remote.git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'");
    assert_eq!(objects.matches("item-started").count(), 3);
    assert_eq!(
        rig.ask(&["log", "a", "--json"])
            .matches("item-started")
            .count(),
        3
    );
}
