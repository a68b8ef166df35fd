//! A journal's threads while they run, its deliveries, and pruning.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::Duration;

use codex_supervisor::journal::{Deliveries, Journal, Source};
use codex_supervisor::message::Run;
use codex_supervisor::testing::Script;
use codex_supervisor::{
    Callbacks, Delivery, ErrorKind, GroupOptions, ThreadOptions, Transport, TurnOptions, WhenSlow,
};
use serde_json::json;

use crate::rig::{Rig, assert_error, flood, hanging, started};

fn open(rig: &Rig) -> Journal {
    open_on(rig, Transport::Exec)
}

fn open_on(rig: &Rig, transport: Transport) -> Journal {
    Journal::open(
        rig.path("state"),
        rig.fake.codex_options().transport(transport),
    )
    .unwrap()
}

async fn ask(journal: &Journal, name: &str, key: &str, prompt: &str) -> Source {
    let thread = journal.thread(name, ThreadOptions::new());
    thread.run(key, prompt, TurnOptions::new()).await.unwrap().1
}

/// Reads up to the next outcome.
async fn next_turn(stream: &mut Deliveries) -> Vec<Delivery> {
    let mut deliveries: Vec<Delivery> = Vec::new();
    while deliveries
        .last()
        .is_none_or(|last| last.outcome().is_none())
    {
        deliveries.push(stream.recv().await.unwrap().unwrap());
    }
    deliveries
}

fn file_size(rig: &Rig) -> u64 {
    let files = fs::read_dir(rig.path("state")).unwrap();
    files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

#[tokio::test]
async fn a_journalled_turn_has_a_handle_and_callbacks_from_the_moment_that_it_is_asked_for() {
    let rig = Rig::new();
    let journal = open_on(&rig, Transport::AppServer);
    let thread = journal.thread("t", ThreadOptions::new());
    let mut deliveries = journal
        .thread("t", ThreadOptions::new())
        .events(WhenSlow::Skip);
    let (sender, heard) = mpsc::channel();
    let start = |key, prompt: &str| {
        let (on_success, on_failure) = (sender.clone(), sender.clone());
        let callbacks = Callbacks::new()
            .on_complete(move |turn| on_success.send(turn.final_response().to_owned()).unwrap())
            .on_error(move |error| on_failure.send(format!("{:?}", error.kind())).unwrap());
        thread
            .run_streamed(key, prompt, TurnOptions::new(), callbacks)
            .unwrap()
    };
    let prompt = started()
        .wait_for_correction()
        .say("steered")
        .complete()
        .to_prompt();
    let (first, second, third) = (start("a", &prompt), start("b", "never"), start("c", "last"));
    assert_eq!(thread.current_turn().unwrap().id(), first.id());
    assert!(journal.codex().cancel(second.id()));
    assert_error(second.await, ErrorKind::Cancelled, "by the caller");
    journal
        .codex()
        .turn(first.id())
        .unwrap()
        .steer("Left.")
        .await
        .unwrap();
    first.await.unwrap();
    third.await.unwrap();

    start("a", &prompt).await.unwrap();
    assert_error(
        start("a", "other").await,
        ErrorKind::JournalConflict,
        "another prompt",
    );
    let mut heard = Vec::from_iter(heard.try_iter());
    heard.sort();
    assert_eq!(
        heard,
        ["Cancelled", "JournalConflict", "last", "steered", "steered"]
    );
    assert_eq!(rig.calls().len(), 2);
    let delivery = deliveries.recv().await.unwrap();
    assert_eq!((delivery.label(), delivery.key()), (Some("t"), Some("a")));
    assert!(thread.current_turn().is_none() && journal.codex().snapshot().waiting.is_empty());
}

#[tokio::test]
async fn typed_answers_and_messages_go_through_the_journal_too() {
    let rig = Rig::new();
    let journal = open(&rig);
    let thread = journal.thread("t", ThreadOptions::new());
    for expected in [Source::Ran, Source::Stored] {
        let asked = thread.run_typed::<u8>("a", r#"{"value": 7}"#, TurnOptions::new());
        let (value, _, source) = asked.await.unwrap();
        assert_eq!((value, source), (7, expected));
    }
    let address = thread.address();
    assert_error(
        address.send(Run::new("go")).await.unwrap(),
        ErrorKind::InvalidInput,
        "key",
    );
    address
        .send(Run::new("go").key("b"))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(ask(&journal, "t", "b", "go").await, Source::Stored);
}

#[tokio::test]
async fn deliveries_go_on_after_a_restart_and_after_their_thread_is_deleted() {
    let rig = Rig::new();
    let journal = open(&rig);
    let mut stream = journal.deliveries(0);
    let group = journal.codex().group("acme", GroupOptions::new());
    let thread = journal.thread("t", ThreadOptions::new().group(&group));
    rig.push([hanging()]);
    let turn = thread
        .run_streamed("k", "go", TurnOptions::new(), Callbacks::new())
        .unwrap();
    let first = stream.recv().await.unwrap().unwrap();
    assert_eq!((first.sequence(), first.turn_id()), (Some(1), turn.id()));
    journal.close().await;
    while stream.recv().await.unwrap().is_some() {}

    let journal = open(&rig);
    ask(&journal, "t", "k", "go").await;
    ask(&journal, "t", "k", "go").await;
    assert!(
        journal
            .thread("t", ThreadOptions::new())
            .delete()
            .await
            .unwrap()
            .is_some()
    );
    let mut stream = journal.deliveries(1);
    let (cancelled, completed) = (next_turn(&mut stream).await, next_turn(&mut stream).await);
    let all = [&cancelled[..], &completed].concat();
    assert!(
        all.iter()
            .map(|it| it.sequence().unwrap())
            .eq(2..all.len() as u64 + 2)
    );
    let ending = json!(cancelled.last().unwrap());
    assert_eq!(ending["outcome"]["failed"]["cancelled-by"], "shutdown");
    assert_eq!(
        [&ending["label"], &ending["group"], &ending["key"]],
        ["t", "acme", "k"]
    );
    assert!(completed.last().unwrap().outcome().unwrap().is_ok());
    for delivery in &all {
        let read: Delivery = serde_json::from_value(json!(delivery)).unwrap();
        assert_eq!(json!(read), json!(delivery));
    }

    let error = journal
        .deliveries(all.len() as u64 + 2)
        .recv()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("another journal"), "{error}");
}

#[tokio::test]
async fn start_over_and_delete_free_every_key_and_keep_what_was_spent() {
    let rig = Rig::new();
    let journal = open(&rig);
    let thread = journal.thread("t", ThreadOptions::new());
    thread.set_note(json!("kept")).await.unwrap();
    for _ in 0..2 {
        for key in ["a", "a@1", "1"] {
            assert_eq!(ask(&journal, "t", key, "go").await, Source::Ran);
        }
        thread.start_over().await.unwrap();
    }
    assert_eq!(
        rig.calls()
            .iter()
            .filter(|call| call.resumed().is_none())
            .count(),
        2
    );
    let record = thread.record().await.unwrap().unwrap();
    assert_eq!(
        (record.note, record.turns.len(), record.usage.total_tokens()),
        (json!("kept"), 0, 660)
    );

    ask(&journal, "other", "a", "go").await;
    let error = thread.fork("new", ThreadOptions::new()).await.unwrap_err();
    assert!(error.to_string().contains("no turn yet"), "{error}");
    let error = thread
        .fork("other", ThreadOptions::new())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("another thread's"), "{error}");

    thread.delete().await.unwrap();
    assert_eq!(journal.names().await.unwrap(), ["other"]);
    journal.close().await;
    assert_eq!(open(&rig).codex().spend().usage.total_tokens(), 770);
}

#[tokio::test]
async fn pruning_gives_the_space_back_and_keeps_conversations_budgets_and_running_turns() {
    let rig = Rig::new();
    let journal = open(&rig);
    let group = journal.codex().group("acme", GroupOptions::new());
    let thread = journal.thread("t", ThreadOptions::new().group(&group));
    let large = flood(started(), 3000).complete().to_prompt();
    let (old, _) = thread.run("old", large, TurnOptions::new()).await.unwrap();
    let waiting = Script::new()
        .wait_for(rig.path("go"))
        .start()
        .say("late")
        .complete();
    let other = journal.thread("other", ThreadOptions::new());
    let running = other.run_streamed(
        "k",
        waiting.to_prompt(),
        TurnOptions::new(),
        Callbacks::new(),
    );
    assert!(file_size(&rig) > 3_000_000);

    assert_eq!(journal.prune(Duration::from_secs(3600)).await.unwrap(), 0);
    assert_eq!(journal.prune(Duration::ZERO).await.unwrap(), 1);
    assert!(file_size(&rig) < 500_000, "{}", file_size(&rig));
    rig.open("go");
    running.unwrap().await.unwrap();
    let first = journal.deliveries(0).recv().await.unwrap().unwrap();
    assert_eq!((first.missed(), first.sequence()), (3004, Some(3005)));
    journal.close().await;

    let journal = open(&rig);
    let group = journal.codex().group("acme", GroupOptions::new());
    assert_eq!(group.spend().usage.total_tokens(), 110);
    assert_eq!(ask(&journal, "t", "old", "again").await, Source::Ran);
    assert_eq!(
        rig.calls().last().unwrap().resumed(),
        old.thread_id().map(|id| id.as_str())
    );
}

#[tokio::test]
async fn opening_a_large_journal_reads_none_of_its_events() {
    let rig = Rig::new();
    let journal = open(&rig);
    ask(
        &journal,
        "t",
        "k",
        &flood(started(), 3000).complete().to_prompt(),
    )
    .await;
    journal.close().await;
    let file = fs::File::options()
        .write(true)
        .open(rig.path("state/journal.sqlite"))
        .unwrap();
    file.write_all_at(&[0xa5; 1 << 18], 1 << 20).unwrap();

    let journal = open(&rig);
    let mut stream = journal.deliveries(0);
    let error = loop {
        if let Err(error) = stream.recv().await {
            break error;
        }
    };
    assert_eq!(error.kind(), ErrorKind::JournalStorage);
}

#[tokio::test]
async fn a_fork_of_a_conversation_that_has_been_left_is_not_taken_for_one_of_the_new() {
    let rig = Rig::new();
    let journal = open(&rig);
    let thread = journal.thread("t", ThreadOptions::new());
    ask(&journal, "t", "plan", "one").await;
    let review = thread.fork("review", ThreadOptions::new()).await.unwrap();
    thread.start_over().await.unwrap();
    ask(&journal, "t", "plan", "two").await;
    let error = thread
        .fork("review", ThreadOptions::new())
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("earlier conversation"),
        "{error}"
    );
    review.delete().await.unwrap();
    thread.fork("review", ThreadOptions::new()).await.unwrap();
}

#[tokio::test]
async fn a_thread_is_not_deleted_from_under_a_fork_that_has_yet_to_run() {
    let rig = Rig::new();
    let journal = open(&rig);
    let thread = journal.thread("t", ThreadOptions::new());
    ask(&journal, "t", "plan", "one").await;
    let review = thread.fork("review", ThreadOptions::new()).await.unwrap();
    let error = thread.delete().await.unwrap_err();
    assert!(error.to_string().contains("its fork \"review\""), "{error}");
    assert_eq!(ask(&journal, "t", "plan", "one").await, Source::Stored);
    review.delete().await.unwrap();
    assert!(thread.delete().await.unwrap().is_some());
}

#[tokio::test]
async fn a_groups_spend_outlasts_its_handles_until_it_is_forgotten() {
    let rig = Rig::new();
    let journal = open(&rig);
    let group = |journal: &Journal| journal.codex().group("acme", GroupOptions::new());
    let thread = journal.thread("t", ThreadOptions::new().group(&group(&journal)));
    thread.run("k", "go", TurnOptions::new()).await.unwrap();
    drop(thread);
    assert_eq!(group(&journal).spend().usage.total_tokens(), 110);
    journal.forget_group("acme").await.unwrap();
    journal.close().await;
    assert_eq!(group(&open(&rig)).spend().usage.total_tokens(), 0);
}
