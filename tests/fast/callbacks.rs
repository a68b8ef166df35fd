use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{Callbacks, ErrorKind, Event, TurnHandle, TurnOptions};
use serde_json::json;

use crate::rig::{Rig, assert_error, flood, hanging, run, start, started};
use crate::support::wait_until;

fn stream(rig: &Rig, script: Script, callbacks: Callbacks) -> TurnHandle {
    rig.thread
        .run_streamed(
            script.to_prompt(),
            TurnOptions::new().keep_items(false),
            callbacks,
        )
        .unwrap()
}

#[test]
fn events_come_in_order_and_then_exactly_one_ending() {
    let cases = [
        (
            Script::answer("ok"),
            "item-completed turn-completed complete",
        ),
        (started().fail("no"), "error turn-failed TurnFailed"),
    ];
    for (script, expected) in cases {
        let (log, logged) = mpsc::channel();
        let (on_complete, on_error) = (log.clone(), log.clone());
        let callbacks = Callbacks::new()
            .on_event(move |event| {
                log.send(json!(event)["type"].as_str().unwrap().to_owned())
                    .unwrap()
            })
            .on_complete(move |_| on_complete.send("complete".into()).unwrap())
            .on_error(move |error| on_error.send(format!("{:?}", error.kind())).unwrap());
        let _ = stream(&Rig::new(), script, callbacks).wait_blocking();
        assert_eq!(
            logged.try_iter().collect::<Vec<_>>().join(" "),
            format!("thread-started turn-started {expected}")
        );
    }
}

#[test]
fn on_complete_may_start_the_next_turn_but_not_block_on_it() {
    let rig = Rig::new();
    let (thread, (next, started_next)) = (rig.thread.clone(), mpsc::channel());
    let callbacks = Callbacks::new().on_complete(move |_| {
        let turn = start(&thread, &Script::answer("second"));
        next.send((turn.wait_blocking(), turn)).unwrap();
    });
    stream(&rig, Script::answer("first"), callbacks).detach();
    let (blocked, turn) = started_next.recv().unwrap();
    assert_error(blocked, ErrorKind::InvalidInput, "from a callback");
    assert_eq!(turn.wait_blocking().unwrap().final_response(), "second");
}

#[test]
fn a_panic_in_on_event_ends_that_turn_and_no_other() {
    let rig = Rig::new();
    let neighbour = start(
        &rig.another_thread(),
        &started().wait_for(rig.path("go")).complete(),
    );
    for script in [hanging(), started().complete()] {
        let (kind, reported) = mpsc::channel();
        let callbacks = Callbacks::new()
            .on_event(|event| {
                assert!(matches!(
                    event,
                    Event::ThreadStarted { .. } | Event::TurnStarted
                ))
            })
            .on_error(move |error| kind.send(error.kind()).unwrap());
        assert_error(
            stream(&rig, script, callbacks).wait_blocking(),
            ErrorKind::CallbackPanicked,
            "panicked",
        );
        assert_eq!(reported.recv(), Ok(ErrorKind::CallbackPanicked));
    }
    rig.open("go");
    rig.finish(&neighbour).unwrap();
}

#[test]
fn a_panic_in_on_complete_leaves_the_outcome_standing() {
    let rig = Rig::new();
    let turn = stream(
        &rig,
        Script::answer("ok"),
        Callbacks::new().on_complete(|_| panic!("in on_complete")),
    );
    assert_eq!(rig.finish(&turn).unwrap().final_response(), "ok");
}

/// A turn that prints 20 MB to a callback that blocks until the sender is dropped, and its count of
/// events.
fn stalled(rig: &Rig) -> (TurnHandle, mpsc::Sender<()>, Arc<AtomicU64>) {
    let ((release, released), (entered, has_entered)) = (mpsc::channel(), mpsc::channel());
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    let callbacks = Callbacks::new().on_event(move |_| {
        let _ = (entered.send(()), released.recv());
        counter.fetch_add(1, SeqCst);
    });
    let script = flood(started(), 20_000)
        .shell(format!("touch {}", rig.path("printed").display()))
        .complete();
    let turn = stream(rig, script, callbacks);
    has_entered.recv().unwrap();
    // Were it not held back, it would finish beside a later turn that prints twice as much.
    run(
        &rig.another_thread(),
        flood(started(), 40_000).complete().to_prompt(),
    )
    .unwrap();
    assert!(turn.is_running() && !rig.path("printed").exists());
    (turn, release, count)
}

#[test]
fn a_stalled_callback_holds_back_only_its_turn_and_loses_nothing() {
    let rig = Rig::new();
    let (turn, release, count) = stalled(&rig);
    drop(release);
    rig.finish(&turn).unwrap();
    assert_eq!(count.load(SeqCst), 20_003);
}

#[test]
fn cancel_works_while_a_callback_is_stalled() {
    let rig = Rig::new();
    let (turn, _release, _) = stalled(&rig);
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
}

#[test]
fn a_timeout_ends_a_turn_whose_callback_is_stalled() {
    let rig = Rig::new();
    let (_release, released) = mpsc::channel::<()>();
    let callbacks = Callbacks::new().on_event(move |_| released.recv().unwrap_or_default());
    let options = TurnOptions::new().timeout(Duration::from_millis(200));
    let turn = rig
        .thread
        .run_streamed(hanging().to_prompt(), options, callbacks)
        .unwrap();
    assert_error(rig.finish(&turn), ErrorKind::TimedOut, "200ms");
}

#[test]
fn callbacks_that_block_starve_no_other_turns() {
    let rig = Rig::new();
    let (gate, entered) = (Arc::new(RwLock::new(())), Arc::new(AtomicU64::new(0)));
    let closed = gate.write().unwrap();
    let blocked: Vec<_> = (0..50)
        .map(|_| {
            let (gate, entered) = (gate.clone(), entered.clone());
            let callbacks = Callbacks::new().on_event(move |_| {
                entered.fetch_add(1, SeqCst);
                drop(gate.read());
            });
            rig.another_thread()
                .run_streamed("go", TurnOptions::new(), callbacks)
                .unwrap()
        })
        .collect();
    wait_until("all of them block", || entered.load(SeqCst) == 50);
    stream(
        &rig,
        Script::answer("ok"),
        Callbacks::new().on_event(|_| {}),
    )
    .wait_blocking()
    .unwrap();
    drop(closed);
    blocked
        .iter()
        .for_each(|turn| drop(turn.wait_blocking().unwrap()));
}

#[test]
fn a_slow_callback_gets_each_event_of_a_batch_once_and_may_spawn_a_task() {
    let (record, recorded) = mpsc::channel();
    let callbacks = Callbacks::new().on_event(move |event| {
        std::thread::sleep(Duration::from_millis(4));
        tokio::spawn(async {});
        record
            .send(event.item().map(|item| item.id().to_owned()))
            .unwrap();
    });
    let line =
        |id| format!(r#"{{"type":"item.completed","item":{{"id":"{id}","type":"novel"}}}}"#) + "\n";
    let script = started()
        .stdout((0..20).map(line).collect::<String>(), 1)
        .complete();
    stream(&Rig::new(), script, callbacks)
        .wait_blocking()
        .unwrap();
    assert!(
        recorded
            .try_iter()
            .flatten()
            .eq((0..20).map(|id| id.to_string()))
    );
}
