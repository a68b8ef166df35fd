use codex_supervisor::{CancelledBy, ErrorKind, Snapshot, Stage, ThreadOptions, TurnOptions};
use serde_json::json;

use crate::rig::{Rig, assert_error, hanging, run, start, start_with, started};

#[test]
fn turns_are_admitted_first_come_first_served() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let prompts: Vec<_> = (0..30).map(|index| index.to_string()).collect();
    let turns: Vec<_> = prompts
        .iter()
        .map(|prompt| start_with(&rig.another_thread(), prompt, TurnOptions::new()))
        .collect();
    turns
        .iter()
        .for_each(|turn| drop(turn.wait_blocking().unwrap()));
    assert_eq!(rig.prompts(), prompts);
}

#[test]
fn a_full_waiting_room_is_overloaded_and_a_waiting_turn_can_be_cancelled() {
    let rig = Rig::with(|options| options.max_running_turns(2).max_waiting_turns(1));
    let running = [0, 1].map(|_| {
        start(
            &rig.another_thread(),
            &started().say("ready").wait_for(rig.path("go")).complete(),
        )
    });
    let waiting = start(&rig.another_thread(), &hanging());
    assert_error(
        run(&rig.thread, "refused"),
        ErrorKind::Overloaded,
        "max_waiting_turns",
    );

    running.iter().for_each(|turn| rig.hear(turn));
    assert!(waiting.is_running() && waiting.process_id().is_none());
    waiting.cancel();
    assert_error(waiting.wait_blocking(), ErrorKind::Cancelled, "");
    let next = start_with(&rig.thread, "next", TurnOptions::new());
    assert_eq!(rig.calls().len(), 2);
    rig.open("go");
    running
        .iter()
        .for_each(|turn| drop(turn.wait_blocking().unwrap()));
    rig.finish(&next).unwrap();
}

#[test]
fn a_snapshot_shows_open_turns_and_counts_ended_ones() {
    let rig = Rig::with(|options| options.max_running_turns(1))
        .on_thread(|codex| codex.start_thread(ThreadOptions::new().label("first")));
    run(&rig.thread, "ok").unwrap();
    run(&rig.another_thread(), started().fail("no").to_prompt()).unwrap_err();
    let turns = [
        start(&rig.thread, &hanging()),
        start(&rig.another_thread(), &hanging()),
    ];
    rig.hear(&turns[0]);

    let snapshot = rig.codex.snapshot();
    let ([running], [waiting]) = (&snapshot.running[..], &snapshot.waiting[..]) else {
        panic!("{snapshot:?}")
    };
    assert_eq!(
        (running.turn_id, &running.thread_id),
        (turns[0].id(), &rig.thread.id())
    );
    assert_eq!(
        (running.process_id, running.label.as_deref()),
        (turns[0].process_id(), Some("first"))
    );
    assert!(running.since_last_event.unwrap() <= running.age);
    assert_eq!(
        (waiting.stage, waiting.process_id, waiting.since_last_event),
        (Stage::Waiting, None, None)
    );

    let json = json!(snapshot);
    assert_eq!(
        (&json["completed"], &json["failed"]),
        (&json!(1), &json!({"turn-failed": 1}))
    );
    assert_eq!(
        (
            &json["spend"]["usage"]["input-tokens"],
            &json["spend"]["unmetered"]
        ),
        (&json!(100), &json!(1))
    );
    assert_eq!(serde_json::from_value::<Snapshot>(json).unwrap(), snapshot);

    turns.iter().for_each(|turn| turn.cancel());
    turns
        .iter()
        .for_each(|turn| drop(turn.wait_blocking().unwrap_err()));
    let snapshot = rig.codex.snapshot();
    assert_eq!(
        (
            snapshot.running.len(),
            snapshot.waiting.len(),
            snapshot.failed[&ErrorKind::Cancelled]
        ),
        (0, 0, 2)
    );
}

#[test]
fn a_higher_priority_goes_first_once_the_limit_lets_turns_run() {
    let rig = Rig::new();
    rig.codex.set_max_running_turns(0);
    let turns = [("c", 0), ("e", -1), ("a", 2), ("d", 0), ("b", 2)].map(|(prompt, priority)| {
        start_with(
            &rig.another_thread(),
            prompt,
            TurnOptions::new().priority(priority),
        )
    });
    rig.codex.set_max_running_turns(1);
    for turn in turns {
        turn.wait_blocking().unwrap();
    }
    assert_eq!(rig.prompts(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn the_limit_can_be_raised_and_lowered_while_turns_run() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let turns = [0, 1, 2].map(|_| start(&rig.another_thread(), &hanging()));
    rig.codex.set_max_running_turns(2);
    rig.hear(&turns[0]);
    rig.hear(&turns[1]);
    rig.codex.set_max_running_turns(1);
    turns[0].cancel();
    turns[0].wait_blocking().unwrap_err();
    turns[2].cancel();
    assert_eq!(turns[2].wait_blocking().unwrap_err().attempts(), 0);
    assert!(turns[1].is_running());
}

#[tokio::test]
async fn a_drain_lets_running_turns_finish_and_starts_no_more() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let running = start(
        &rig.thread,
        &started().say("ready").wait_for(rig.path("go")).complete(),
    );
    let waiting = start(&rig.another_thread(), &hanging());
    rig.hear(&running);

    let drained = rig.codex.drain();
    assert_error(run(&rig.another_thread(), "no"), ErrorKind::Shutdown, "");
    assert_eq!(
        waiting.await.unwrap_err().cancelled_by(),
        Some(CancelledBy::Shutdown)
    );
    rig.open("go");
    drained.await;
    assert!(!running.is_running());
    running.await.unwrap();
    assert_eq!(rig.calls().len(), 1);
}

#[tokio::test]
async fn an_error_says_who_cancelled() {
    let rig = Rig::new();
    let [by_handle, by_id, dropped, last] =
        [0; 4].map(|_| start(&rig.another_thread(), &hanging()));
    let ids = [by_handle.id(), by_id.id(), dropped.id(), last.id()];
    by_handle.cancel();
    assert!(rig.codex.cancel(by_id.id()));
    drop(dropped);
    rig.codex.shutdown().await;
    assert!(!rig.codex.cancel(by_id.id()));

    let canceller_of = |id| {
        let mut deliveries = rig
            .deliveries()
            .into_iter()
            .filter(|delivery| delivery.turn_id() == id);
        deliveries.find_map(|delivery| delivery.outcome()?.err()?.cancelled_by())
    };
    use CancelledBy::{Caller, Drop, Shutdown};
    assert_eq!(
        ids.map(canceller_of),
        [Caller, Caller, Drop, Shutdown].map(Some)
    );
}
