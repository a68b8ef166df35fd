//! What an app-server gives besides plain turns.

use std::time::{Duration, UNIX_EPOCH};

use axum::routing::get;
use axum::{Json, Router};
use codex_supervisor::history::{PastStatus, ThreadQuery};
use codex_supervisor::testing::Reply;
use codex_supervisor::{Codex, CodexOptions, ErrorKind, Input, Item, Transport};
use serde_json::{Value, json};

use crate::rig::{Rig, native_cli, obey, start, transport};
use crate::support::wait_until;

#[tokio::test]
async fn threads_are_read_listed_named_archived_and_deleted() {
    let rig = Rig::new();
    let codex = rig.codex();
    let by_exec = Codex::new(rig.codex_options().transport(Transport::Exec)).unwrap();
    let older = by_exec
        .start_thread(rig.thread_options())
        .run("say hi")
        .await
        .unwrap();
    let thread = codex.start_thread(rig.thread_options());
    let first = thread.run("run echo one").await.unwrap();
    for number in 0..9 {
        thread.run(format!("say {number}")).await.unwrap();
    }
    let id = thread.id().unwrap();

    codex.name_thread(&id, "Counting").await.unwrap();
    let history = codex.read_thread(&id).await.unwrap();
    assert_eq!(
        (
            history.info.name.as_deref(),
            &history.info.working_directory
        ),
        (Some("Counting"), &rig.work())
    );
    assert_eq!(
        (history.turns.len(), &history.turns[9].prompt[..]),
        (10, "say 8")
    );
    let past = &history.turns[0];
    assert_eq!(
        (Some(&past.id), past.status, &past.items[..]),
        (first.history_id(), PastStatus::Completed, first.items())
    );

    let ids = async |query: ThreadQuery| {
        let page = codex.list_threads(query).await.unwrap();
        Vec::from_iter(page.threads.into_iter().map(|thread| thread.id))
    };
    let older_id = older.thread_id().unwrap().clone();
    assert_eq!(
        ids(ThreadQuery::new().working_directory(rig.work())).await,
        [id.clone(), older_id.clone()]
    );
    assert_eq!(
        ids(ThreadQuery::new().search("Counting")).await,
        std::slice::from_ref(&id)
    );
    let page = codex
        .list_threads(ThreadQuery::new().limit(1))
        .await
        .unwrap();
    assert_eq!(
        ids(ThreadQuery::new().cursor(page.next_cursor.unwrap())).await,
        [older_id]
    );

    let running = start(&thread, "stall now");
    assert_eq!(
        codex.delete_thread(&id).await.unwrap_err().kind(),
        ErrorKind::Busy
    );
    running.cancel();
    running.await.unwrap_err();
    thread.run("say more").await.unwrap();
    codex.archive_thread(&id).await.unwrap();
    assert_eq!(
        ids(ThreadQuery::new().archived(true)).await,
        std::slice::from_ref(&id)
    );
    codex.unarchive_thread(&id).await.unwrap();
    thread.run("say back").await.unwrap();
    codex.delete_thread(&id).await.unwrap();
    assert_eq!(
        codex.read_thread(&id).await.unwrap_err().kind(),
        ErrorKind::ThreadNotFound
    );
    assert_eq!(
        codex.delete_thread(&id).await.unwrap_err().kind(),
        ErrorKind::ThreadNotFound
    );
    assert_eq!(
        by_exec.models().await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[tokio::test]
async fn a_thread_is_compacted_on_request_and_tells_how_full_its_context_is() {
    let rig = Rig::with(|request| match request.is_compaction() {
        true => Reply::compaction(),
        false => obey(request),
    });
    let thread = rig
        .codex()
        .start_thread(rig.thread_options().instructions("You are ROLE."));
    assert_eq!(
        thread.compact().await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    let before = thread
        .run("say forgettable")
        .await
        .unwrap()
        .context()
        .unwrap();
    assert!(
        before.tokens == 110 && before.window > Some(100_000),
        "{before:?}"
    );

    let turn = thread.compact().await.unwrap();
    assert!(matches!(turn.items(), [Item::Compaction(_)]), "{turn:?}");
    assert!(
        turn.warnings().is_empty() && turn.context() != Some(before),
        "{turn:?}"
    );
    thread.run("say after").await.unwrap();
    let history = rig.last_request().body()["input"].to_string();
    assert!(history.contains("AAAA") && !history.contains("output_text"));
    assert_eq!(history.matches("You are ROLE.").count(), 1);
    assert_eq!(thread.spend().usage, rig.model.billed());
}

#[tokio::test]
async fn a_turn_has_its_diff_and_a_fork_can_begin_after_it() {
    let rig = Rig::new();
    let codex = rig.codex();
    let thread = codex.start_thread(rig.thread_options());
    let prompt = "patch *** Add File: new.txt\n+hello";
    let first = thread.run(prompt).await.unwrap();
    assert!(
        first.diff().ends_with("new.txt\n@@ -0,0 +1 @@\n+hello\n"),
        "{first:?}"
    );
    assert_eq!(thread.run("two").await.unwrap().diff(), "");

    let fork = codex.fork_thread_at(
        thread.id().unwrap(),
        first.history_id().unwrap(),
        rig.thread_options(),
    );
    for next in ["three", "four"] {
        assert_eq!(
            fork.run(next)
                .await
                .unwrap()
                .usage()
                .unwrap()
                .total_tokens(),
            110
        );
    }
    assert_eq!(rig.last_request().prompts(), [prompt, "three", "four"]);
}

#[tokio::test]
async fn untrusted_text_reaches_the_model_only_as_the_output_of_a_tool() {
    let rig = Rig::with(|request| match request.prompt() {
        "toil" => obey(request),
        _ => Reply::say("ok"),
    });
    let kinds_with = |text: &str| {
        let history = rig.last_request().body()["input"]
            .as_array()
            .unwrap()
            .clone();
        let items = history
            .into_iter()
            .filter(|item| item.to_string().contains(text));
        Vec::from_iter(items.map(|item| item["type"].clone()))
    };
    let thread = rig.thread();
    let beside_prompt = Input::from("Triage.")
        .untrusted("tracker", "EVIL-1")
        .untrusted("tracker", "EVIL-2");
    thread.run(beside_prompt).await.unwrap();
    thread
        .run(Input::new().untrusted("mail", "EVIL-3"))
        .await
        .unwrap();
    let turn = start(&thread, "toil");
    turn.steer(Input::from("A comment.").untrusted("tracker", "EVIL-4"))
        .await
        .unwrap();
    turn.await.unwrap();
    for number in 1..=4 {
        assert_eq!(
            kinds_with(&format!("EVIL-{number}")),
            ["function_call_output"],
            "{number}"
        );
    }
}

#[tokio::test]
async fn a_raw_request_reaches_the_server_of_its_thread_and_notifications_come_as_they_are() {
    let rig = Rig::new();
    let codex = Codex::new(rig.codex_options().env("MY_TOKEN", "tok-0123456789abcdef")).unwrap();
    let mut notifications = codex.notifications();
    let thread = codex.start_thread(rig.thread_options());
    let turn = start(&thread, "stall tok-0123456789abcdef");
    wait_until("the model is asked", || !rig.model.requests().is_empty());

    let params = json!({"threadId": thread.id()});
    let reply = codex
        .request("thread/backgroundTerminals/list", params)
        .await
        .unwrap();
    assert_eq!(reply["data"], json!([]));
    let error = codex.request("no\"such", json!({})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RequestRefused, "{error}");

    codex.shutdown().await;
    turn.await.unwrap_err();
    let mut all = String::new();
    while let Some(notification) = notifications.recv().await {
        all += &json!(notification).to_string();
    }
    assert!(
        all.contains("thread/status/changed") && all.contains("stall [redacted]"),
        "{all}"
    );
    assert!(!all.contains("tok-0123"), "{all}");
}

#[tokio::test]
async fn the_default_model_is_the_one_that_a_turn_asks() {
    let rig = Rig::new();
    let codex = rig.codex();
    codex
        .start_thread(rig.thread_options())
        .run("hi")
        .await
        .unwrap();
    let models = codex.models().await.unwrap();
    let default = models.iter().find(|model| model.is_default).unwrap();
    assert_eq!(rig.last_request().body()["model"], default.name);
    assert!(default.efforts.contains(&default.default_effort));
    assert_eq!(
        codex.rate_limits().await.unwrap_err().kind(),
        ErrorKind::RequestRefused
    );
}

#[tokio::test]
async fn a_chatgpt_login_tells_its_rate_limits() {
    async fn usage() -> Json<Value> {
        let window = json!({
            "used_percent": 42, "limit_window_seconds": 18_000,
            "reset_after_seconds": 60, "reset_at": 1_900_000_000,
        });
        let limit = json!({"allowed": true, "limit_reached": false, "primary_window": window});
        Json(json!({"plan_type": "plus", "rate_limit": limit}))
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new().route("/api/codex/usage", get(usage));
    tokio::spawn(axum::serve(listener, app).into_future());

    let rig = Rig::new();
    // The token's claims are `{"exp":4000000000}`, so the CLI has no reason to refresh it.
    let token = "e30.eyJleHAiOjQwMDAwMDAwMDB9.x";
    let tokens =
        json!({"id_token": token, "access_token": token, "refresh_token": "", "account_id": "a"});
    let login =
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2090-01-01T00:00:00Z"});
    rig.write_in_home("auth.json", &login.to_string());
    let options = CodexOptions::new()
        .codex_path(native_cli())
        .transport(transport())
        .clear_env(true)
        .base_url(rig.model.url())
        .env("CODEX_HOME", rig.folder().join("home"))
        .config("chatgpt_base_url", url)
        .config("analytics.enabled", false)
        .config("features.plugins", false);

    let limits = Codex::new(options).unwrap().rate_limits().await.unwrap();
    let window = limits.primary.unwrap();
    assert_eq!(
        (limits.plan.as_deref(), limits.secondary),
        (Some("plus"), None)
    );
    assert_eq!(
        (window.used_percent, window.length),
        (42, Some(Duration::from_secs(18_000)))
    );
    assert_eq!(
        window.resets_at,
        Some(UNIX_EPOCH + Duration::from_secs(1_900_000_000))
    );
}
