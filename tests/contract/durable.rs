//! A journal's groups and forks, against what the model has billed.

use codex_supervisor::journal::{Journal, Source};
use codex_supervisor::{ErrorKind, GroupOptions, Transport, TurnOptions};

use crate::rig::{Rig, lacks, transport};

fn open(rig: &Rig) -> Journal {
    Journal::open(rig.folder().join("state"), rig.codex_options()).unwrap()
}

#[tokio::test]
async fn a_groups_budget_holds_over_restarts() {
    let rig = Rig::new();
    let mut refusals = Vec::new();
    for restart in 0..4 {
        let journal = open(&rig);
        let group = journal
            .codex()
            .group("acme", GroupOptions::new().token_budget(200));
        assert_eq!(group.spend().usage, rig.model.billed());
        let thread = journal.thread(format!("t{restart}"), rig.thread_options().group(&group));
        let outcome = thread.run("k", "say hi", TurnOptions::new()).await;
        refusals.push(outcome.err().map(|error| error.kind()));
        journal.close().await;
    }
    let refused = Some(ErrorKind::BudgetExceeded);
    assert_eq!(refusals, [None, None, refused, refused]);
    assert_eq!(rig.model.billed().total_tokens(), 220);
}

#[tokio::test]
async fn a_fork_is_made_once_and_is_not_charged_for_what_it_inherits() {
    if lacks("fork", 169) {
        return;
    }
    let rig = Rig::new();
    let mut sources = Vec::new();
    for _ in 0..2 {
        let journal = open(&rig);
        let source = journal.thread("source", rig.thread_options());
        source
            .run("1", "say one", TurnOptions::new())
            .await
            .unwrap();
        let fork = source.fork("fork", rig.thread_options()).await.unwrap();
        source
            .run("2", "say two", TurnOptions::new())
            .await
            .unwrap();
        let (turn, from) = fork
            .run("1", "say three", TurnOptions::new())
            .await
            .unwrap();
        sources.push(from);

        assert_eq!(turn.usage().unwrap().total_tokens(), 110);
        assert_eq!(
            fork.record().await.unwrap().unwrap().usage.total_tokens(),
            110
        );
        assert_eq!(journal.codex().spend().usage, rig.model.billed());
        journal.close().await;
    }
    assert_eq!(sources, [Source::Ran, Source::Stored]);
    let expected = match transport() {
        Transport::Exec => &["say one", "say two", "say three"][..],
        _ => &["say one", "say three"],
    };
    assert_eq!(rig.last_request().prompts(), expected);
}

#[tokio::test]
async fn a_fork_can_begin_at_an_earlier_key_except_on_exec() {
    let rig = Rig::new();
    let journal = open(&rig);
    let source = journal.thread("source", rig.thread_options());
    for key in ["one", "two"] {
        source.run(key, key, TurnOptions::new()).await.unwrap();
    }
    let fork = source.fork_at("one", "fork", rig.thread_options()).await;
    if transport() == Transport::Exec {
        return assert_eq!(fork.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let fork = fork.unwrap();
    for prompt in ["three", "four"] {
        fork.run("k", prompt, TurnOptions::new()).await.unwrap();
        assert_eq!(rig.last_request().prompts(), ["one", prompt]);
        fork.start_over().await.unwrap();
    }
    journal.close().await;
    assert_eq!(open(&rig).codex().spend().usage, rig.model.billed());
}
