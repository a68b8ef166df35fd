use std::time::Duration;

use super::*;
use crate::error::CancelledBy;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::item::CommandExecution;
use crate::protocol::{Item, Usage};
use crate::transport::Notice;
use crate::turn::decide_outcome;

const SECOND: Duration = Duration::from_secs(1);

fn state(timeout: Option<u32>, stall: Option<u32>, start: Instant) -> AttemptState {
    let limits = Limits {
        timeout: timeout.map(|seconds| Timeout::new(start, seconds * SECOND)),
        stall_timeout: stall.map(|seconds| seconds * SECOND),
        exit_grace: 10 * SECOND,
        cancel_grace: 5 * SECOND,
    };
    AttemptState::new(limits, true, start)
}

fn observe(state: &mut AttemptState, event: Event, now: Instant) -> Action {
    let batch = Batch {
        events: vec![event],
        ..Batch::default()
    };
    state.observe(&batch, now)
}

/// The end of an attempt whose CLI exited with that code.
fn exit(code: i32) -> AttemptEnd {
    let unclean_exit = (code != 0).then(|| Error::new(ErrorKind::Exit, ""));
    AttemptEnd {
        unclean_exit,
        ..AttemptEnd::default()
    }
}

fn completed_then_exit(code: i32) -> AttemptEnd {
    AttemptEnd {
        completed: Some(Usage::new(1, 1)),
        ..exit(code)
    }
}

fn outcome(state: &mut AttemptState, end: AttemptEnd) -> Result<Usage> {
    decide_outcome(&state.finish(end))
}

fn completed() -> Event {
    Event::TurnCompleted {
        usage: Usage::new(1, 1),
    }
}

#[test]
fn notices_are_not_progress_and_the_last_is_reported() {
    let start = Instant::now();
    let mut state = state(None, Some(3), start);
    assert_eq!(
        observe(&mut state, Event::TurnStarted, start + SECOND),
        Action::Nothing
    );
    let _ = observe(
        &mut state,
        Event::Error {
            message: "Reconnecting".into(),
        },
        start + 3 * SECOND,
    );
    assert_eq!(state.deadline(), Some(start + 4 * SECOND));
    assert_eq!(
        state.tick(start + 4 * SECOND),
        Action::Interrupt {
            kill_at: Some(start + 9 * SECOND)
        }
    );
    let last_notice = Some(Notice {
        message: "Reconnecting".into(),
        reason: None,
    });
    let error = outcome(
        &mut state,
        AttemptEnd {
            last_notice,
            ..exit(1)
        },
    )
    .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the turn made no progress for 3s; the last notice was: Reconnecting"
    );
}

#[test]
fn an_open_command_stops_the_stall_clock_but_not_the_timeout() {
    let start = Instant::now();
    let mut state = state(Some(100), Some(3), start);
    let item = Item::CommandExecution(Default::default());
    let _ = observe(&mut state, Event::ItemStarted { item: item.clone() }, start);
    assert_eq!(state.deadline(), Some(start + 100 * SECOND));
    let _ = observe(
        &mut state,
        Event::ItemCompleted { item },
        start + 50 * SECOND,
    );
    assert_eq!(state.deadline(), Some(start + 53 * SECOND));
}

#[test]
fn the_stall_clock_runs_once_the_agent_has_moved_on_from_an_open_command() {
    let command = |id: &str| {
        Item::CommandExecution(CommandExecution {
            id: id.into(),
            ..Default::default()
        })
    };
    let tool_call = Item::McpToolCall(Box::default());
    let message = Item::AgentMessage(Default::default());
    // The columns are: what is left open, what follows and after how many seconds, and whether the
    // clock then runs.
    let table = [
        (command("open"), message.clone(), 0, true),
        (command("open"), command("later"), 1, true),
        (command("open"), command("parallel"), 0, false),
        (tool_call, message, 1, false),
    ];
    for (open, next, seconds, runs) in table {
        let start = Instant::now();
        let later = start + seconds * SECOND;
        let mut state = state(None, Some(3), start);
        let _ = observe(&mut state, Event::ItemStarted { item: open }, start);
        let _ = observe(&mut state, Event::ItemStarted { item: next.clone() }, later);
        let _ = observe(
            &mut state,
            Event::ItemCompleted { item: next.clone() },
            later,
        );
        assert_eq!(state.deadline().is_some(), runs, "{next:?}");
    }
}

#[test]
fn time_held_back_counts_neither_as_silence_nor_as_lingering() {
    let start = Instant::now();
    let mut state = state(None, Some(3), start);
    state.pause_clocks(start + SECOND);
    assert_eq!(state.tick(start + 60 * SECOND), Action::Nothing);
    state.resume_clocks(start + 61 * SECOND);
    assert_eq!(state.deadline(), Some(start + 63 * SECOND));

    let _ = observe(&mut state, completed(), start + 62 * SECOND);
    state.pause_clocks(start + 62 * SECOND);
    assert_eq!(state.tick(start + 200 * SECOND), Action::Nothing);
    assert_eq!(
        outcome(&mut state, completed_then_exit(1))
            .unwrap_err()
            .kind(),
        ErrorKind::Exit
    );
}

#[test]
fn a_timeout_after_the_turns_end_stops_the_cli_and_the_result_stands() {
    let start = Instant::now();
    let mut state = state(Some(2), None, start);
    let _ = observe(&mut state, completed(), start + 60 * SECOND);
    assert_eq!(
        state.tick(start + 61 * SECOND),
        Action::InterruptLingering {
            kill_at: Some(start + 66 * SECOND)
        }
    );
    assert!(outcome(&mut state, completed_then_exit(1)).is_ok());
}

#[test]
fn a_cli_that_has_exited_by_itself_is_judged_by_its_exit_though_the_timeout_runs_out() {
    let start = Instant::now();
    let mut state = state(Some(2), None, start);
    let _ = observe(&mut state, completed(), start);
    state.observe_exit();
    assert_eq!(state.tick(start + 3 * SECOND), Action::Nothing);
    let error = outcome(&mut state, completed_then_exit(1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exit);
}

#[test]
fn endless_limits_never_run_out() {
    let start = Instant::now();
    let limits = Limits {
        timeout: Some(Timeout::new(start, Duration::MAX)),
        stall_timeout: Some(Duration::MAX),
        exit_grace: Duration::MAX,
        cancel_grace: Duration::MAX,
    };
    let mut state = AttemptState::new(limits, true, start);
    assert_eq!(state.deadline(), None);
    assert_eq!(
        state.stop(StopReason::Cancelled(CancelledBy::Caller), start),
        Action::Interrupt { kill_at: None }
    );
    assert_eq!(state.deadline(), None);
}

#[test]
fn any_order_of_inputs_gives_the_first_matching_outcome_and_each_signal_at_most_once() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let mut now = Instant::now();
        let mut state = state(None, None, now);
        let (mut cancelled, mut garbled, mut failed, mut done) = (false, false, false, false);
        let mut actions = Vec::new();
        for _ in 0..rng.u8(..7) {
            now += rng.u32(..8) * SECOND;
            let input = rng.u8(..8);
            actions.push(match input {
                0 => state.stop(StopReason::Cancelled(CancelledBy::Caller), now),
                1 => {
                    let batch = Batch {
                        fault: Some(Error::new(ErrorKind::Protocol, "")),
                        ..Batch::default()
                    };
                    state.observe(&batch, now)
                }
                2 => observe(
                    &mut state,
                    Event::TurnFailed {
                        message: "no".into(),
                    },
                    now,
                ),
                3 | 4 => observe(&mut state, completed(), now),
                5 => observe(
                    &mut state,
                    Event::Error {
                        message: "notice".into(),
                    },
                    now,
                ),
                _ => state.tick(now),
            });
            cancelled |= input == 0;
            garbled |= input == 1;
            failed |= input == 2;
            done |= matches!(input, 3 | 4);
        }
        actions.retain(|action| *action != Action::Nothing);
        let lingered = matches!(actions.first(), Some(Action::InterruptLingering { .. }));
        assert!(
            matches!(
                actions[..],
                [] | [
                    Action::Interrupt { .. } | Action::InterruptLingering { .. },
                    ..
                ]
            ),
            "{actions:?}"
        );
        assert!(
            matches!(actions[..], [] | [_] | [_, Action::Kill]),
            "{actions:?}"
        );

        let code = rng.i32(0..2);
        let mut end = if done {
            completed_then_exit(code)
        } else {
            exit(code)
        };
        end.failure = failed.then(|| Error::new(ErrorKind::TurnFailed, ""));
        let rules = [
            (cancelled, ErrorKind::Cancelled),
            (garbled, ErrorKind::Protocol),
            (failed, ErrorKind::TurnFailed),
            (code != 0 && !lingered, ErrorKind::Exit),
            (!done, ErrorKind::Incomplete),
        ];
        let expected = rules
            .into_iter()
            .find_map(|(applies, kind)| applies.then_some(kind));
        assert_eq!(
            outcome(&mut state, end).err().map(|error| error.kind()),
            expected
        );
        assert_eq!(
            [
                state.stop(StopReason::Cancelled(CancelledBy::Caller), now),
                state.tick(now + 99 * SECOND)
            ],
            [Action::Nothing; 2]
        );
    }
}

#[test]
fn twenty_minutes_of_nothing_but_reconnecting_fail_the_turn_as_unavailable() {
    let start = Instant::now();
    let minute = |number: u32| start + 60 * number * SECOND;
    let reconnecting = || Event::Error {
        message: "Reconnecting... waiting for network".to_owned(),
    };
    let mut state = state(None, None, start);
    for (number, event) in [
        (0, reconnecting()),
        (19, reconnecting()),
        (30, Event::TurnStarted),
        (31, reconnecting()),
        (50, reconnecting()),
    ] {
        assert_eq!(observe(&mut state, event, minute(number)), Action::Nothing);
    }
    let action = observe(&mut state, reconnecting(), minute(51));
    assert!(matches!(action, Action::Interrupt { .. }));

    let error = outcome(&mut state, exit(1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TurnFailed);
    assert_eq!(error.reason(), Some(crate::FailureReason::Unavailable));
}
