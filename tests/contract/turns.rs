//! What the model server receives, and what comes back.

use std::fs;

use codex_supervisor::item::{ChangeKind, Status};
use codex_supervisor::testing::Reply;
use codex_supervisor::{
    Callbacks, Codex, ErrorKind, FailureReason, Input, Item, ReasoningEffort, SandboxMode, Thread,
    TurnOptions,
};
use serde_json::{Value, json};

use crate::rig::{FAKE, Rig, images_in, lacks};
use crate::support::{PNG, live, wait_until};

#[tokio::test]
async fn an_answer() {
    let rig = Rig::new();
    let options = rig
        .thread_options()
        .model_reasoning_effort(ReasoningEffort::High);
    let turn = rig
        .codex()
        .start_thread(options)
        .run(Input::from("say é \"one\"").text("two"))
        .await
        .unwrap();
    assert_eq!(
        (turn.final_response(), turn.usage()),
        ("é \"one\"\n\ntwo", Some(rig.model.billed()))
    );

    let request = rig.last_request();
    assert_eq!(request.prompts(), ["say é \"one\"\n\ntwo"]);
    assert_eq!(
        request.header("authorization"),
        Some("Bearer scripted-model-dummy-key")
    );
    assert_eq!(request.header("originator"), Some("codex_sdk_rust"));
    assert_eq!(request.body()["reasoning"]["effort"], "high");

    rig.codex()
        .start_thread(rig.thread_options().model("another-model"))
        .run("hello")
        .await
        .unwrap();
    assert_eq!(rig.last_request().body()["model"], "another-model");
}

#[tokio::test]
async fn a_shell_command_sees_its_config_but_not_the_key() {
    let (rig, text) = (Rig::new(), "-\"q\" 'r' \\n \n[t]\u{7f}");
    let thread = rig.codex().start_thread(
        rig.thread_options()
            .config("shell_environment_policy.set.TEXT", text),
    );
    let turn = thread
        .run(r#"run printf '%s|%s|%s' "$PWD" "$CODEX_API_KEY" "$TEXT"; exit 3"#)
        .await
        .unwrap();
    let Item::CommandExecution(command) = &turn.items()[0] else {
        panic!("{turn:?}")
    };
    assert_eq!(
        command.aggregated_output,
        format!("{}||{text}", rig.work().display())
    );
    assert_eq!(
        (command.exit_code, &command.status),
        (Some(3), &Status::Failed)
    );
    assert!(
        rig.last_request().tool_outputs()[0]
            .to_string()
            .contains("work||-")
    );
}

#[tokio::test]
async fn a_file_change() {
    let rig = Rig::new();
    let turn = rig
        .thread()
        .run("patch *** Add File: new.txt\n+hello")
        .await
        .unwrap();
    let Item::FileChange(patch) = &turn.items()[0] else {
        panic!("{turn:?}")
    };
    assert_eq!(
        (&patch.changes[0].path, &patch.changes[0].kind),
        (&rig.work().join("new.txt"), &ChangeKind::Add)
    );
    assert_eq!(
        fs::read_to_string(&patch.changes[0].path).unwrap(),
        "hello\n"
    );
    assert!(
        rig.last_request().tool_outputs()[0]
            .to_string()
            .contains("new.txt")
    );
}

#[tokio::test]
async fn an_mcp_call() {
    let rig = Rig::new();
    let server = json!({"command": FAKE, "args": ["mcp"], "required": true});
    let turn = rig
        .codex()
        .start_thread(rig.thread_options().config("mcp_servers.demo", server))
        .run("mcp ping")
        .await;
    let Item::McpToolCall(call) = &turn.as_ref().unwrap().items()[0] else {
        panic!("{turn:?}")
    };
    assert_eq!(
        (&*call.server, &*call.tool, &call.status),
        ("demo", "echo", &Status::Completed)
    );
    assert_eq!(
        call.result.as_ref().unwrap().structured_content,
        Some(json!({"text": "ping"}))
    );
    assert!(
        rig.last_request().tool_outputs()[0]
            .to_string()
            .contains("ping")
    );
}

#[tokio::test]
async fn a_resume_has_the_history_and_its_images() {
    let rig = Rig::new();
    let first = rig.thread().run("say one").await.unwrap();
    let images = ["a, b.png", "-é x.png"].map(|name| rig.work().join(name));
    images.iter().for_each(|path| fs::write(path, PNG).unwrap());

    let id = first.thread_id().unwrap().as_str().to_uppercase();
    let thread = rig
        .codex()
        .resume_thread(id, rig.thread_options().prior_usage(first.thread_usage()));
    let second = thread
        .run(
            Input::from("say two")
                .local_image(&images[0])
                .local_image(&images[1]),
        )
        .await
        .unwrap();
    assert_eq!(
        (second.thread_id(), second.usage()),
        (first.thread_id(), first.usage())
    );
    assert_eq!(
        (rig.last_request().prompts(), images_in(&rig.last_request())),
        (vec!["say one", "say two"], 2)
    );
}

#[tokio::test]
async fn an_unknown_thread_is_not_found() {
    let rig = Rig::new();
    for id in [
        "01a2adbf-0000-7000-8000-000000000000",
        "no-such-name",
        "--last",
    ] {
        let thread = rig.codex().resume_thread(id, rig.thread_options());
        assert_eq!(
            thread.run("stall now").await.unwrap_err().kind(),
            ErrorKind::ThreadNotFound,
            "{id}"
        );
        assert_eq!(thread.id(), Some(id.into()));
    }
}

#[tokio::test]
async fn a_schema() {
    let rig = Rig::new();
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let turn = rig
        .thread()
        .run_with(
            r#"say {"n":7}"#,
            TurnOptions::new().output_schema(schema.clone()),
        )
        .await
        .unwrap();
    assert_eq!(turn.parse::<Value>().unwrap(), json!({"n": 7}));
    assert_eq!(rig.last_request().output_schema(), Some(&schema));
}

#[tokio::test]
async fn failures_have_their_reasons() {
    let rig = Rig::new();
    let cases = [
        (
            "refuse 400 invalid_request_error",
            FailureReason::BadRequest,
        ),
        ("refuse 429 rate_limit_exceeded", FailureReason::RateLimited),
        ("refuse 429 usage_limit_reached", FailureReason::UsageLimit),
    ];
    for (prompt, reason) in cases {
        let error = rig.thread().run(prompt).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.reason()),
            (ErrorKind::TurnFailed, Some(reason)),
            "{error:?}"
        );
    }
    assert_eq!(rig.model.requests().len(), 3);
}

#[tokio::test]
async fn a_missing_working_directory_is_named() {
    let rig = Rig::new();
    let error = rig
        .codex()
        .start_thread(rig.thread_options().working_directory("/no/such"))
        .run("hi")
        .await
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Exit && error.to_string().contains("/no/such"),
        "{error}"
    );
}

#[tokio::test]
async fn a_cancelled_turn_locks_its_thread_until_it_ends_and_stays_in_the_history() {
    let rig = Rig::new();
    let thread = rig.thread();
    let turn = thread
        .run_streamed("stall now", TurnOptions::new(), Callbacks::new())
        .unwrap();
    wait_until("the model is asked", || {
        rig.model.requests().len() == 1 && thread.id().is_some()
    });
    if !lacks("lock on threads", 169) {
        let intruder = rig
            .codex()
            .resume_thread(thread.id().unwrap(), rig.thread_options());
        assert_eq!(
            intruder.run("say no").await.unwrap_err().reason(),
            Some(FailureReason::ThreadLocked)
        );
    }
    turn.cancel();
    assert_eq!(turn.await.unwrap_err().kind(), ErrorKind::Cancelled);
    thread.run("say again").await.unwrap();
    assert_eq!(rig.last_request().prompts(), ["stall now", "say again"]);
}

#[tokio::test]
async fn a_thread_whose_first_turn_is_killed_at_once_takes_another() {
    let rig = Rig::new();
    let codex = Codex::new(rig.codex_options().cancel_grace(std::time::Duration::ZERO)).unwrap();
    let thread = codex.start_thread(rig.thread_options());
    let turn = thread
        .run_streamed("stall now", TurnOptions::new(), Callbacks::new())
        .unwrap();
    wait_until("it has an id", || thread.id().is_some());
    turn.cancel();
    turn.await.unwrap_err();
    assert_eq!(
        thread.run("say afresh").await.unwrap().final_response(),
        "afresh"
    );
}

#[tokio::test]
async fn a_thread_that_was_killed_while_it_was_first_saved_starts_afresh() {
    let rig = Rig::new();
    let thread = rig.thread();
    let turn = thread
        .run_streamed("stall now", TurnOptions::new(), Callbacks::new())
        .unwrap();
    wait_until("the model is asked", || !rig.model.requests().is_empty());
    turn.cancel();
    turn.await.unwrap_err();

    // What a kill at the wrong instant leaves. The file is in a folder for the year, the month and
    // the day.
    let only_entry = |folder: std::path::PathBuf, _| {
        fs::read_dir(folder)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    };
    fs::write(
        (0..4).fold(rig.folder().join("home/sessions"), only_entry),
        "",
    )
    .unwrap();
    thread.run("say afresh").await.unwrap();
    assert_eq!(rig.last_request().prompts(), ["say afresh"]);
}

#[tokio::test]
async fn the_live_checks_pass_on_a_model_that_answers_rightly() {
    let rig = Rig::with(|request| match request.prompts()[0].split_once(": ") {
        Some((_, word)) => Reply::say(word),
        None if images_in(request) == 1 => Reply::say("Red"),
        None if request.output_schema().is_some() => Reply::say(r#"{"sum":5}"#),
        None => Reply::say("I do not know."),
    });
    let codex = rig.codex();
    live::basic_run(&codex).await;
    live::resume(&codex).await;
    live::structured_output(&codex).await;
    live::image(&codex).await;
    live::event_order(&codex).await;
    live::bad_invocation(&codex).await;
}

#[tokio::test]
async fn a_folder_outside_git_is_refused_unless_the_check_is_skipped() {
    let rig = Rig::new();
    // Other tests' sandboxes put an empty `.git` in /tmp, which 0.132 takes for a repository.
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let options = rig.thread_options().working_directory(outside.path());
    let thread = rig.codex().start_thread(options.skip_git_repo_check(false));
    let error = thread.run("hello").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exit);
    assert!(
        error.to_string().contains("--skip-git-repo-check"),
        "{error}"
    );
    assert!(rig.model.requests().is_empty());
}

#[tokio::test]
async fn the_sandbox_holds_on_a_new_and_on_a_resumed_thread() {
    let rig = Rig::new();
    for name in ["added", "other"] {
        fs::create_dir(rig.folder().join(name)).unwrap();
    }
    let options = rig
        .thread_options()
        .sandbox_mode(SandboxMode::WorkspaceWrite)
        .additional_directories([rig.folder().join("added")])
        // The rig's own folder may be in the system's temp folder.
        .config("sandbox_workspace_write.exclude_slash_tmp", true)
        .config("sandbox_workspace_write.exclude_tmpdir_env_var", true);
    let writable = async |thread: Thread, name: &str| {
        let prompt = format!("run touch {name} ../added/{name} ../other/{name}");
        thread.run(prompt).await.unwrap();
        let exists = |folder| rig.folder().join(folder).join(name).exists();
        (thread.id().unwrap(), ["work", "added", "other"].map(exists))
    };

    let (id, written) = writable(rig.codex().start_thread(options.clone()), "new").await;
    assert_eq!(written, [true, true, false]);
    let (id, written) = writable(rig.codex().resume_thread(id, options.clone()), "resumed").await;
    assert_eq!(written, [true, true, false]);
    let read_only = options
        .sandbox_mode(SandboxMode::ReadOnly)
        .additional_directories([""; 0]);
    let (_, written) = writable(rig.codex().resume_thread(id, read_only), "narrowed").await;
    assert_eq!(written, [false; 3]);
}
