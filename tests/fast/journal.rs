use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use codex_supervisor::journal::{
    Difference, Error, Journal, NamedThread, Reader, Result, Source, TurnState,
};
use codex_supervisor::testing::Script;
use codex_supervisor::{
    CodexOptions, ErrorKind, Event, Input, RetryPolicy, ThreadOptions, Turn, TurnOptions, Usage,
};
use futures_util::FutureExt;
use serde_json::json;

use crate::rig::{Rig, hanging, started};
use crate::support::{PNG, wait_until};

fn state(rig: &Rig) -> PathBuf {
    rig.path("state")
}

fn open_with(rig: &Rig, options: CodexOptions) -> (Journal, NamedThread) {
    let journal = Journal::open(state(rig), options).unwrap();
    (journal.clone(), journal.thread("t", ThreadOptions::new()))
}

fn open(rig: &Rig) -> (Journal, NamedThread) {
    open_with(rig, rig.fake.codex_options())
}

/// Asks for one turn from a journal that is opened for just that.
async fn ask(rig: &Rig, key: &str, prompt: &str) -> Result<(Turn, Source)> {
    let (journal, thread) = open(rig);
    let outcome = thread.run(key, prompt, TurnOptions::new()).await;
    journal.close().await;
    outcome
}

/// Plays a script as the turn `k`, and closes the journal once that many events are stored.
async fn interrupt(rig: &Rig, script: Script, events: usize) {
    rig.push([script]);
    let ((journal, thread), reader) = (open(rig), Reader::open(state(rig)).unwrap());
    let turn = tokio::spawn(async move { thread.run("k", "task", TurnOptions::new()).await });
    wait_until("the events are stored", || {
        reader.events("t", "k").count() == events
    });
    let last_state = || {
        let record = reader.thread("t").unwrap().unwrap();
        record.turns.last().unwrap().state
    };
    assert_eq!(last_state(), TurnState::Running);
    journal.close().await;
    assert!(
        matches!(turn.await.unwrap(), Err(Error::Codex(error)) if error.kind() == ErrorKind::Cancelled)
    );
    assert_eq!(last_state(), TurnState::Interrupted);
}

#[tokio::test]
async fn a_finished_turn_is_returned_from_disk_and_the_next_resumes_its_thread() {
    let rig = Rig::new();
    let (first, source) = ask(&rig, "a", "one'); DROP TABLE turns; --\0")
        .await
        .unwrap();
    assert_eq!(source, Source::Ran);
    assert_eq!(
        ask(&rig, "a", first.final_response()).await.unwrap(),
        (first.clone(), Source::Stored)
    );
    assert_eq!(rig.calls().len(), 1);

    let (second, _) = ask(&rig, "b", "two").await.unwrap();
    assert_eq!(
        (second.thread_id(), second.usage()),
        (first.thread_id(), Some(Usage::new(100, 10)))
    );
    let reader = Reader::open(state(&rig)).unwrap();
    let events: Vec<_> = reader.events("t", "b").map(Result::unwrap).collect();
    assert!(matches!(
        events[..],
        [
            Event::ThreadStarted { .. },
            _,
            _,
            Event::TurnCompleted { .. }
        ]
    ));
    assert_eq!(
        (reader.turn("t", "b").unwrap(), reader.has_writer()),
        (Some(second), false)
    );
}

#[tokio::test]
async fn long_numbers_and_the_deepest_nesting_come_back_as_they_were() {
    let rig = Rig::new();
    let (number, deep) = (2.1111111111111111e65, "[".repeat(125) + &"]".repeat(125));
    let item = format!(r#"{{"id":"1","type":"novel","number":{number},"deep":{deep}}}"#);
    let prompt = started()
        .line(format!(r#"{{"type":"item.completed","item":{item}}}"#))
        .complete()
        .to_prompt();
    let (ran, _) = ask(&rig, "k", &prompt).await.unwrap();
    assert_eq!(json!(ran.items())[0]["raw"]["number"], number);
    assert_eq!(
        ask(&rig, "k", &prompt).await.unwrap(),
        (ran, Source::Stored)
    );
    assert_eq!(
        Reader::open(state(&rig))
            .unwrap()
            .events("t", "k")
            .map(Result::unwrap)
            .count(),
        4
    );
}

#[tokio::test]
async fn a_result_is_on_disk_before_the_caller_sees_it() {
    let rig = Rig::new();
    let ((_journal, thread), reader) = (open(&rig), Reader::open(state(&rig)).unwrap());
    for key in (0..20).map(|key| key.to_string()) {
        let (turn, _) = thread.run(&key, "go", TurnOptions::new()).await.unwrap();
        assert_eq!(reader.turn("t", &key).unwrap(), Some(turn));
    }
}

#[tokio::test]
async fn the_same_key_with_another_question_is_a_conflict() {
    let rig = Rig::new();
    let (_journal, thread) = open(&rig);
    let image = |name, bytes: &[u8]| {
        fs::write(rig.path(name), bytes)
            .map(|()| rig.path(name))
            .unwrap()
    };
    let input = |text: &str, image| Input::from(text).local_image(image);
    let schema = |schema| TurnOptions::new().output_schema(schema);
    thread
        .run("k", input("p", image("a.png", PNG)), schema(json!({})))
        .await
        .unwrap();

    let moved = thread
        .run("k", input("p", image("b.png", PNG)), schema(json!({})))
        .await;
    assert_eq!(moved.unwrap().1, Source::Stored);
    let changes = [
        (
            input("q", rig.path("b.png")),
            schema(json!({})),
            Difference::Prompt,
        ),
        (
            input("p", image("a.png", &[PNG, b"edited"].concat())),
            schema(json!({})),
            Difference::Images,
        ),
        (
            input("p", rig.path("b.png")),
            TurnOptions::new(),
            Difference::Schema,
        ),
    ];
    for (input, options, expected) in changes {
        assert!(
            matches!(thread.run("k", input, options).await, Err(Error::Conflict { changed, .. }) if changed == expected)
        );
    }
    assert_eq!(rig.calls().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_turn_continues_its_thread_and_is_marked() {
    let rig = Rig::new();
    interrupt(&rig, hanging(), 3).await;
    let (turn, source) = ask(&rig, "k", "task").await.unwrap();
    assert_eq!(
        (turn.final_response(), source),
        (RetryPolicy::DEFAULT_CONTINUATION_PROMPT, Source::Continued)
    );
    let record = Reader::open(state(&rig))
        .unwrap()
        .thread("t")
        .unwrap()
        .unwrap();
    assert_eq!(
        rig.calls()[1].resumed(),
        Some(record.thread_id.unwrap().as_str())
    );
    assert_eq!(
        (record.turns[0].continued, record.turns[0].attempts),
        (true, 2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_the_cli_never_saved_is_asked_afresh() {
    for (script, events) in [(Script::new().announce(), 1), (started(), 2)] {
        let rig = Rig::new();
        interrupt(&rig, script.hang(), events).await;
        rig.push([Script::new().stderr("Error: no rollout found\n", 1).exit(1)]);
        assert_eq!(
            ask(&rig, "k", "task").await.unwrap().0.final_response(),
            "task"
        );
        assert_eq!(
            rig.calls()
                .iter()
                .map(|call| call.resumed().is_some())
                .collect::<Vec<_>>(),
            [false, true, false]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_was_interrupted_while_the_cli_was_exiting_keeps_its_answer() {
    let rig = Rig::new();
    interrupt(
        &rig,
        started().say("first").say("the answer").complete().hang(),
        5,
    )
    .await;
    let (turn, source) = ask(&rig, "k", "task").await.unwrap();
    assert_eq!(
        (turn.final_response(), turn.items().len(), source),
        ("the answer", 2, Source::Stored)
    );
    assert_eq!(
        (turn.usage(), turn.thread_usage(), rig.calls().len()),
        (None, Usage::new(100, 10), 1)
    );
    assert_eq!(
        Reader::open(state(&rig)).unwrap().turn("t", "k").unwrap(),
        Some(turn)
    );
}

#[tokio::test]
async fn a_turn_is_asked_in_full_again_once_another_has_come_after_it() {
    let rig = Rig::new();
    rig.push([started().fail("no")]);
    ask(&rig, "a", "first").await.unwrap_err();
    ask(&rig, "b", "second").await.unwrap();
    assert_eq!(
        ask(&rig, "a", "first").await.unwrap().0.final_response(),
        "first"
    );
}

#[tokio::test]
async fn a_prompt_that_only_a_killed_attempt_had_is_sent_again() {
    let rig = Rig::new();
    // If the machine is so slow that an attempt stalls before it has played its script, the next
    // plays it.
    rig.push([
        Script::new().ignore_signals().start().hang(),
        Script::new().exit(1),
    ]);
    let (_journal, thread) = open_with(&rig, rig.fake.codex_options().cancel_grace(Duration::ZERO));
    let retry = RetryPolicy::new(u32::MAX).initial_backoff(Duration::ZERO);
    let options = TurnOptions::new()
        .stall_timeout(Duration::from_millis(300))
        .retry(retry);
    let _ = thread.run("k", "task", options).await;
    assert_eq!(
        thread
            .run("k", "task", TurnOptions::new())
            .await
            .unwrap()
            .0
            .final_response(),
        "task"
    );
}

#[tokio::test]
async fn calls_on_one_name_take_turns_and_a_dropped_one_is_not_left_running() {
    let rig = Rig::new();
    let (_journal, thread) = open(&rig);
    let run = |key| thread.run(key, key, TurnOptions::new());
    let (first, second, again) = tokio::join!(biased; run("a"), run("b"), run("a"));
    assert_eq!(
        [first, second, again].map(|turn| turn.unwrap().1),
        [Source::Ran, Source::Ran, Source::Stored]
    );
    assert_eq!(rig.prompts(), ["a", "b"]);

    assert!(run("dropped").now_or_never().is_none());
    run("c").await.unwrap();
    assert!(
        thread
            .record()
            .await
            .unwrap()
            .unwrap()
            .turns
            .iter()
            .all(|turn| turn.state != TurnState::Running)
    );
}

#[tokio::test]
async fn a_failure_stands_until_the_turn_is_really_tried_again() {
    let rig = Rig::new();
    ask(&rig, "a", &started().fail("no").to_prompt())
        .await
        .unwrap_err();
    let (_journal, thread) = open_with(&rig, rig.fake.codex_options().token_budget(0));
    let before = thread.record().await.unwrap().unwrap();
    thread
        .run("a", started().fail("no").to_prompt(), TurnOptions::new())
        .await
        .unwrap_err();
    assert_eq!(
        (
            before.turns[0].state,
            thread.record().await.unwrap().unwrap()
        ),
        (TurnState::Failed, before)
    );
}

#[tokio::test]
async fn a_failure_is_recorded_and_its_tokens_are_not_the_next_turns() {
    let rig = Rig::new();
    ask(&rig, "a", &started().fail("no").to_prompt())
        .await
        .unwrap_err();
    assert_eq!(ask(&rig, "b", "next").await.unwrap().0.usage(), None);
    assert_eq!(
        ask(&rig, "c", "last").await.unwrap().0.usage(),
        Some(Usage::new(100, 10))
    );
    let failure = Reader::open(state(&rig))
        .unwrap()
        .thread("t")
        .unwrap()
        .unwrap()
        .turns
        .remove(0)
        .failure
        .unwrap();
    assert_eq!(
        (failure.kind, failure.message.as_str()),
        (ErrorKind::TurnFailed, "no")
    );
}

#[tokio::test]
async fn the_budget_survives_a_restart_and_a_refused_turn_leaves_no_trace() {
    let rig = Rig::new();
    ask(&rig, "a", "one")
        .await
        .and(ask(&rig, "b", "two").await)
        .unwrap();
    let (journal, thread) = open_with(&rig, rig.fake.codex_options().token_budget(220));
    assert_eq!(journal.codex().spend().usage, Usage::new(200, 20));
    assert_eq!(
        thread.run("b", "two", TurnOptions::new()).await.unwrap().1,
        Source::Stored
    );
    let refused = thread.run("c", "three", TurnOptions::new()).await;
    assert!(
        matches!(refused, Err(Error::Codex(error)) if error.kind() == ErrorKind::BudgetExceeded)
    );
    assert_eq!(thread.record().await.unwrap().unwrap().turns.len(), 2);
}

#[tokio::test]
async fn a_second_writer_is_refused_until_the_first_is_gone() {
    let rig = Rig::new();
    let first = open(&rig);
    assert!(matches!(
        Journal::open(state(&rig), rig.fake.codex_options()),
        Err(Error::Locked { .. })
    ));
    let reader = Reader::open(state(&rig)).unwrap();
    assert!(reader.has_writer());
    drop(first);
    wait_until("the lock is free", || !reader.has_writer());
    ask(&rig, "a", "go").await.unwrap();
}

#[tokio::test]
async fn the_folder_is_private_and_holds_no_key_or_env_value() {
    let rig = Rig::new();
    let (_journal, thread) = open_with(
        &rig,
        rig.fake
            .codex_options()
            .api_key("sk-hunter2hunter2")
            .env("A", "env-value"),
    );
    rig.push([started().fail("refused the key sk-hunter2hunter2")]);
    thread.run("k", "go", TurnOptions::new()).await.unwrap_err();

    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    let files: Vec<_> = fs::read_dir(state(&rig))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(mode(&state(&rig)) == 0o700 && files.iter().all(|file| mode(file) == 0o600));
    let stored: String = files
        .iter()
        .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned())
        .collect();
    assert!(
        stored.contains("refused the key")
            && !stored.contains("hunter2")
            && !stored.contains("env-value")
    );
}

#[tokio::test]
async fn a_damaged_foreign_or_newer_file_is_refused_and_left_as_it_is() {
    let rig = Rig::new();
    ask(&rig, "a", "go").await.unwrap();
    let file = state(&rig).join("journal.sqlite");
    let good = fs::read(&file).unwrap();
    let edited = |sql| {
        fs::write(&file, &good).unwrap();
        rusqlite::Connection::open(&file)
            .unwrap()
            .execute_batch(sql)
            .unwrap();
        fs::read(&file).unwrap()
    };
    // The table of threads and its index are the first two, after the schema and a map of pages.
    let mut with_damaged_threads = good.clone();
    with_damaged_threads[2 * 4096..4 * 4096].fill(0xa5);
    let cases = [
        (
            b"not a database, but somebody's notes".repeat(50),
            "not a database",
        ),
        (good[..good.len() / 2].to_vec(), "malformed"),
        (with_damaged_threads, "damaged"),
        (edited("PRAGMA application_id = 0"), "some other database"),
        (
            edited("PRAGMA user_version = 4"),
            "format 4, which is newer",
        ),
    ];
    for (bytes, cause) in cases {
        fs::write(&file, &bytes).unwrap();
        let error = Journal::open(state(&rig), rig.fake.codex_options()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(
            Reader::open(state(&rig))
                .and_then(|reader| reader.names())
                .is_err()
        );
        assert!(fs::read(&file).unwrap() == bytes);
    }
    assert!(
        Reader::open(rig.path("nothing"))
            .unwrap_err()
            .to_string()
            .contains("there is none")
    );
}

#[tokio::test]
async fn tokens_are_counted_across_a_context_overflow_and_a_restart() {
    let rig = Rig::new();
    let total = |tokens: u64| {
        let usage = json!({"input_tokens": tokens, "output_tokens": 0});
        started()
            .say("ok")
            .line(json!({"type": "turn.completed", "usage": usage}))
    };
    let overflow = started().fail("Codex ran out of room in the model's context window.");
    rig.push([total(500), overflow, total(700)]);
    ask(&rig, "a", "go").await.unwrap();
    ask(&rig, "b", "go").await.unwrap_err();
    let (turn, _) = ask(&rig, "c", "go").await.unwrap();
    assert_eq!(turn.usage(), Some(Usage::new(700, 0)));
    assert_eq!(open(&rig).0.codex().spend().usage, Usage::new(1200, 0));
}
