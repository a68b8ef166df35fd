//! Ids, one turn at a time, and the runtimes that a host may have.

use std::sync::{Arc, Mutex};

use codex_supervisor::testing::Script;
use codex_supervisor::{
    Callbacks, Codex, Delivery, Error, ErrorKind, Event, Events, Thread, ThreadOptions, Turn,
};
use codex_supervisor::{Subscription, TurnHandle, TurnOptions};

use crate::rig::{Rig, assert_error, hanging, run, start, start_with, started};
use crate::support::wait_until;

#[test]
fn handles_and_futures_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send + Sync>() {}
    let _ = [
        shared::<Codex>,
        shared::<Thread>,
        shared::<TurnHandle>,
        shared::<Turn>,
        shared::<Error>,
        shared::<Delivery>,
    ];
    let _ = [sent::<Events>, sent::<Subscription>];

    let Rig {
        codex,
        thread,
        fake: _fake,
        ..
    } = Rig::new();
    let task = async move { (thread.run("sent").await, codex.shutdown().await).0 };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_eq!(
        runtime
            .block_on(runtime.spawn(task))
            .unwrap()
            .unwrap()
            .final_response(),
        "sent"
    );
}

#[tokio::test]
async fn it_runs_under_tokio() {
    assert_eq!(
        Rig::new()
            .thread
            .run("tokio")
            .await
            .unwrap()
            .final_response(),
        "tokio"
    );
}

#[actix::test]
async fn it_runs_under_actix() {
    assert_eq!(
        Rig::new()
            .thread
            .run("actix")
            .await
            .unwrap()
            .final_response(),
        "actix"
    );
}

#[test]
fn the_id_is_set_before_thread_started_is_delivered_and_later_turns_resume_it() {
    let rig = Rig::new();
    assert_eq!(rig.thread.id(), None);
    let ids = Arc::new(Mutex::new(None));
    let (thread, seen) = (rig.thread.clone(), ids.clone());
    let callbacks = Callbacks::new().on_event(move |event| {
        if let Event::ThreadStarted { thread_id } = event {
            *seen.lock().unwrap() = Some((thread_id.clone(), thread.id()));
        }
    });
    let first = rig
        .thread
        .run_streamed("one", TurnOptions::new(), callbacks)
        .unwrap()
        .wait_blocking()
        .unwrap();
    let (announced, known) = ids.lock().unwrap().take().unwrap();
    assert_eq!([known.as_ref(), first.thread_id()], [Some(&announced); 2]);
    run(&rig.thread, "two").unwrap();
    assert_eq!(
        rig.calls()
            .iter()
            .map(|call| call.resumed())
            .collect::<Vec<_>>(),
        [None, Some(announced.as_str())]
    );
}

#[test]
fn a_second_turn_is_busy_on_every_handle_of_the_id() {
    let rig = Rig::new();
    let turn = rig.start(hanging());
    rig.hear(&turn);
    let twin = rig
        .codex
        .resume_thread(rig.thread.id().unwrap(), ThreadOptions::new());
    for thread in [&rig.thread, &rig.thread.clone(), &twin] {
        assert_error(run(thread, "second"), ErrorKind::Busy, "queue_turns");
    }
    assert!(turn.is_running() && turn.process_id() == Some(rig.calls()[0].process_id));
    turn.cancel();
    rig.finish(&turn).unwrap_err();
    assert!(!turn.is_running() && turn.process_id().is_none());
}

#[test]
fn queued_turns_run_in_order_and_can_be_cancelled() {
    let rig = Rig::new().on_thread(|codex| codex.start_thread(ThreadOptions::new().queue_turns(3)));
    let first = rig.start(started().wait_for(rig.path("go")).complete());
    let [a, b, c] =
        ["a", "b", "c"].map(|prompt| start_with(&rig.thread, prompt, TurnOptions::new()));
    assert_error(run(&rig.thread, "one too many"), ErrorKind::Busy, "");
    b.cancel();
    assert_eq!(
        assert_error(b.wait_blocking(), ErrorKind::Cancelled, "").attempts(),
        0
    );
    let d = start_with(&rig.thread, "d", TurnOptions::new());
    rig.open("go");
    [first, a, c, d]
        .iter()
        .for_each(|turn| drop(turn.wait_blocking().unwrap()));
    assert_eq!(rig.prompts(), ["go", "a", "c", "d"]);
    rig.assert_clean();
}

#[test]
fn a_thread_that_the_cli_never_saved_starts_afresh() {
    let rig = Rig::new();
    let turn = start(&rig.thread, &Script::new().announce().hang());
    wait_until("the thread has an id", || rig.thread.id().is_some());
    turn.cancel();
    turn.wait_blocking().unwrap_err();
    let unsaved = rig.thread.id();

    rig.push([Script::new().stderr("Error: no rollout found\n", 1).exit(1)]);
    let turn = run(&rig.thread, "afresh").unwrap();
    assert_eq!(
        (
            turn.final_response(),
            turn.attempts(),
            turn.usage().unwrap().input_tokens
        ),
        ("afresh", 1, 100)
    );
    assert!(rig.thread.id().is_some() && rig.thread.id() != unsaved);
}

#[test]
fn a_thread_with_history_never_starts_afresh() {
    let rig = Rig::new();
    run(&rig.thread, "remember this").unwrap();
    let script = Script::new().stderr("Error: no rollout found\n", 1).exit(1);
    assert_error(rig.play(script), ErrorKind::ThreadNotFound, "");
}

#[test]
fn a_detached_turn_outlives_every_handle() {
    let rig = Rig::new();
    let script = started().wait_for(rig.path("go")).say("alone").complete();
    let (answer, answered) = std::sync::mpsc::channel();
    let callbacks = Callbacks::new()
        .on_complete(move |turn| answer.send(turn.final_response().to_owned()).unwrap());
    let thread = Codex::new(rig.fake.codex_options())
        .unwrap()
        .start_thread(ThreadOptions::new());
    thread
        .run_streamed(script.to_prompt(), TurnOptions::new(), callbacks)
        .unwrap()
        .detach();
    drop(thread);
    rig.open("go");
    assert_eq!(answered.recv().unwrap(), "alone");
}
