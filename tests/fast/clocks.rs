//! That the clocks are wired to real turns. The state machine's own tests step through their rules.

use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{ErrorKind, RetryPolicy, TurnOptions};

use crate::rig::{Rig, assert_error, hanging, run_with, start, start_with, started};
use crate::support::PATIENCE;

const SHORT: Duration = Duration::from_millis(100);

#[test]
fn a_turn_that_runs_too_long_times_out() {
    let rig = Rig::new();
    let result = run_with(&rig.thread, hanging().to_prompt(), TurnOptions::new().timeout(SHORT));
    assert_error(result, ErrorKind::TimedOut, "longer than 100ms");
    rig.assert_clean();
}

#[test]
fn endless_notices_are_a_stall() {
    let rig = Rig::new();
    let notices = r#"while :; do echo '{"type":"error","message":"Reconnecting"}'; sleep 0.01; done"#;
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
    let first = start(&rig.another_thread(), &started().sleep(3 * SHORT).complete());
    let second = start_with(&rig.thread, hanging().to_prompt(), TurnOptions::new().timeout(SHORT));
    assert_eq!(assert_error(second.wait_blocking(), ErrorKind::TimedOut, "").attempts(), 1);
    assert!(!first.is_running());
}

#[test]
fn the_timeout_covers_retries_and_their_waits() {
    let rig = Rig::new();
    let failing = Script::new().fail("Connection failed").to_prompt();
    let policy = RetryPolicy::new(u32::MAX).initial_backoff(100 * PATIENCE).max_backoff(Duration::MAX);
    assert_error(
        run_with(&rig.thread, failing, TurnOptions::new().timeout(SHORT).retry(policy)),
        ErrorKind::TimedOut,
        "",
    );
}
