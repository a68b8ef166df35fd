//! That the clocks are wired to real turns. The state machine's own tests step through their rules.

use std::time::{Duration, Instant};

use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, RetryPolicy, TurnOptions};
use rustix::process::Signal;
use serde_json::json;

use crate::cli::{Ran, command, with_tasks};
use crate::rig::{Rig, assert_error, flood, hanging, run_with, start, start_with, started};
use crate::support::{PATIENCE, processes, wait_until};

const SHORT: Duration = Duration::from_millis(100);

#[test]
fn a_turn_that_runs_too_long_times_out() {
    let rig = Rig::new();
    let result = run_with(
        &rig.thread,
        hanging().to_prompt(),
        TurnOptions::new().timeout(SHORT),
    );
    assert_error(result, ErrorKind::TimedOut, "longer than 100ms");
    rig.assert_clean();
}

#[test]
fn endless_notices_are_a_stall() {
    let rig = Rig::new();
    let notices =
        r#"while :; do echo '{"type":"error","message":"Reconnecting"}'; sleep 0.01; done"#;
    let options = TurnOptions::new().stall_timeout(SHORT);
    assert_error(
        run_with(&rig.thread, started().shell(notices).to_prompt(), options),
        ErrorKind::Stalled,
        "no progress",
    );
    rig.assert_clean();
}

#[test]
fn the_timeout_starts_with_the_first_slot() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let first = start(
        &rig.another_thread(),
        &started().sleep(3 * SHORT).complete(),
    );
    let second = start_with(
        &rig.thread,
        hanging().to_prompt(),
        TurnOptions::new().timeout(SHORT),
    );
    assert_eq!(
        assert_error(second.wait_blocking(), ErrorKind::TimedOut, "").attempts(),
        1
    );
    assert!(!first.is_running());
}

#[test]
fn the_timeout_covers_retries_and_their_waits() {
    let rig = Rig::new();
    let failing = Script::new().fail("Connection failed").to_prompt();
    let policy = RetryPolicy::new(u32::MAX)
        .initial_backoff(100 * PATIENCE)
        .max_backoff(Duration::MAX);
    assert_error(
        run_with(
            &rig.thread,
            failing,
            TurnOptions::new().timeout(SHORT).retry(policy),
        ),
        ErrorKind::TimedOut,
        "",
    );
}

/// The host stays stopped until its clocks have run out, which is the one thing here that takes
/// time.
#[test]
fn a_turn_that_completes_while_its_host_is_suspended_succeeds() {
    const LIMIT: Duration = Duration::from_secs(2);
    for flags in ["", " --state state"] {
        // The first has exited when the host wakes. The second lingers, and the third is held up by
        // a full pipe.
        let scripts = [
            started().wait_for("go").shell("touch a").complete(),
            started().wait_for("go").shell("touch b").complete().hang(),
            flood(started().wait_for("go").shell("touch c"), 100).complete(),
        ];
        let task = |(name, script): (usize, &Script)| json!({"name": name.to_string(), "prompt": script.to_prompt()});
        let rig = with_tasks(scripts.iter().enumerate().map(task));
        let args = format!(
            "run tasks.jsonl --timeout {LIMIT:?} --stall-timeout {LIMIT:?} --retries 0{flags}"
        );
        let host = command(&rig, &args).spawn().unwrap();
        wait_until("the turns run", || rig.prompts().len() == 3);
        processes::signal(host.id(), Signal::STOP);
        let stopped = Instant::now();
        rig.open("go");
        wait_until("they go on", || {
            ["a", "b", "c"].iter().all(|name| rig.path(name).exists())
        });
        wait_until("the clocks have run out", || {
            stopped.elapsed() > LIMIT + Duration::from_secs(1)
        });
        processes::signal(host.id(), Signal::CONT);
        Ran::from(host.wait_with_output().unwrap()).exits(0, "3 completed");
    }
}
