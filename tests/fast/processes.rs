//! Nothing outlives its turn, and nothing else is touched.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{
    Callbacks, Codex, ErrorKind, Event, SandboxMode, ThreadOptions, TurnOptions,
};
use futures_util::FutureExt;
use rustix::process::Signal;

use crate::rig::{Rig, assert_error, fake, hanging, run, start, start_with, started};
use crate::support::faults::DESCENDANTS;
use crate::support::{PATIENCE, processes, wait_until};

fn with_descendants() -> Script {
    started().shell(DESCENDANTS).say("ready")
}

/// So long that a test that waits it out has failed.
fn patient() -> Rig {
    Rig::with(|options| {
        options
            .cancel_grace(100 * PATIENCE)
            .exit_grace(100 * PATIENCE)
    })
}

/// Written by a child, since a file that this process has open for writing cannot be executed.
pub(crate) fn write_launcher(path: &std::path::Path, body: &str) {
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
    assert!(
        Command::new("sh")
            .args(["-c", write])
            .arg(path)
            .arg(body)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_flood_on_stderr_before_a_large_prompt_is_read_leaves_a_bounded_tail() {
    let rig = Rig::new();
    let noisy = || {
        Script::new()
            .stderr("e".repeat(1024), 10 << 10)
            .stderr("the end", 1)
            .start()
    };
    rig.push([noisy().complete(), noisy().exit(1)]);
    let prompt = "p".repeat(900_000);
    run(&rig.thread, &prompt).unwrap();
    assert!(rig.prompts()[0] == prompt);
    let error = run(&rig.thread, &prompt).unwrap_err();
    assert!(
        error.stderr().unwrap().len() == 16 << 10 && error.stderr().unwrap().ends_with("the end")
    );
    assert!(error.to_string().len() < 3000);
    rig.assert_clean();
}

#[test]
fn an_exit_without_reading_the_prompt_is_not_a_broken_pipe() {
    let rig = Rig::new();
    rig.push([Script::new().stderr("bad config\n", 1).exit(7)]);
    let error = assert_error(
        run(&rig.thread, "p".repeat(900_000)),
        ErrorKind::Exit,
        "bad config",
    );
    assert_eq!(error.exit_status().unwrap().code(), Some(7));
    rig.assert_clean();
}

#[test]
fn grandchildren_that_hold_the_pipes_delay_nothing_and_are_ended() {
    let rig = patient();
    assert_eq!(
        rig.play(with_descendants().complete())
            .unwrap()
            .final_response(),
        "ready"
    );
    rig.play(started().shell("yes >&2 &").complete()).unwrap();
}

#[test]
fn descendants_that_keep_forking_are_ended() {
    let hop = r#"hop() { setsid sh -c "$HOP" & }; export HOP='sleep 300 & sleep 0.01; setsid sh -c "$HOP" &'; hop; hop"#;
    Rig::new()
        .play(
            started()
                .shell(hop)
                .sleep(Duration::from_millis(30))
                .complete(),
        )
        .unwrap();
}

#[test]
fn a_child_that_never_exits_is_ended_and_its_turn_stands() {
    let rig = Rig::with(|options| {
        options
            .exit_grace(Duration::from_millis(20))
            .cancel_grace(Duration::from_millis(20))
    });
    assert_eq!(
        rig.play(Script::answer("done").hang())
            .unwrap()
            .final_response(),
        "done"
    );
    assert_eq!(
        rig.play(started().ignore_signals().say("deaf").complete().hang())
            .unwrap()
            .final_response(),
        "deaf"
    );
}

#[test]
fn cancel_interrupts_and_does_not_wait_out_the_grace() {
    let rig = patient();
    let turn = rig.start(with_descendants().hang());
    rig.hear(&turn);
    wait_until("all descendants run", || rig.processes().len() == 4);
    turn.cancel();
    let error = assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
    assert_eq!(
        (
            error.exit_status().unwrap().code(),
            error.partial_items().len()
        ),
        (Some(1), 1)
    );
}

#[test]
fn a_descendant_with_a_cleared_environment_is_found_through_its_parent() {
    let rig = Rig::new();
    let tag = format!("{0}=\"${0}\"", processes::TAG);
    let turn = rig.start(started().shell(format!("env -i {tag} setsid sleep 300; true")));
    wait_until("it runs", || {
        rig.processes()
            .into_iter()
            .any(|pid| processes::command_line(pid) == "sleep 300")
    });
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
}

#[test]
fn a_child_that_ignores_signals_is_killed_after_the_grace() {
    let rig = Rig::with(|options| options.cancel_grace(Duration::from_millis(50)));
    let turn = rig.start(
        started()
            .ignore_signals()
            .shell(DESCENDANTS)
            .say("ready")
            .hang(),
    );
    rig.hear(&turn);
    turn.cancel();
    assert_eq!(
        assert_error(rig.finish(&turn), ErrorKind::Cancelled, "")
            .exit_status()
            .unwrap()
            .signal(),
        Some(9)
    );
}

#[test]
fn the_cli_under_a_launcher_script_is_stopped_too() {
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("launcher");
    write_launcher(&launcher, &format!("{:?} \"$@\"; exit $?", fake()));
    let rig = Rig::with(|options| options.codex_path(launcher).cancel_grace(100 * PATIENCE));
    let turn = rig.start(with_descendants().hang());
    rig.hear(&turn);
    assert_ne!(turn.process_id(), Some(rig.calls()[0].process_id));
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
}

#[test]
fn a_group_member_that_is_cleaning_up_gets_its_grace_though_the_child_is_gone() {
    let rig = patient();
    let (ready, tidied) = (rig.path("ready"), rig.path("tidied"));
    let tidy = format!(
        "trap 'sleep 0.2; touch {tidied:?}; exit' INT; touch {ready:?}; while :; do sleep 0.01; done"
    );
    let turn = rig.start(started().shell(tidy));
    wait_until("the trap is set", || ready.exists());
    turn.cancel();
    assert_error(rig.finish(&turn), ErrorKind::Cancelled, "");
    assert!(tidied.exists());
}

#[test]
fn dropping_the_last_handle_the_future_or_the_runtime_cancels() {
    let rig = patient();
    let ends_cancelled = |count| {
        wait_until("it is cancelled", || {
            rig.codex.snapshot().failed.get(&ErrorKind::Cancelled) == Some(&count)
        });
        wait_until("its ending is sent", || {
            rig.deliveries().last().unwrap().outcome().is_some()
        });
        rig.assert_clean();
    };
    let all_run = || wait_until("all descendants run", || rig.processes().len() == 4);
    let prompt = with_descendants().hang().to_prompt();

    let turn = start_with(&rig.thread, &prompt, TurnOptions::new());
    drop(turn.clone());
    all_run();
    drop(turn);
    ends_cancelled(1);

    let mut future = Box::pin(rig.thread.run(&prompt));
    assert!(future.as_mut().now_or_never().is_none());
    all_run();
    drop(future);
    ends_cancelled(2);

    let (runtime, thread) = (tokio::runtime::Runtime::new().unwrap(), rig.thread.clone());
    runtime.spawn(async move { thread.run(prompt).await });
    all_run();
    drop(runtime);
    ends_cancelled(3);
}

#[test]
fn cancel_at_any_moment_gives_one_ending() {
    let (rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(4));
    for _ in 0..100 {
        let turn = start(&rig.thread, &Script::answer("ok"));
        std::thread::sleep(Duration::from_micros(
            rng.u64(..8000) * u64::from(rng.u8(..4) != 0),
        ));
        turn.cancel();
        turn.cancel();
        let kind = turn.wait_blocking().err().map(|error| error.kind());
        assert!(
            matches!(kind, None | Some(ErrorKind::Cancelled)),
            "{kind:?}"
        );
        turn.cancel();
        assert_eq!(turn.wait_blocking().err().map(|error| error.kind()), kind);
    }
    rig.assert_clean();
}

#[test]
fn a_sweep_spares_a_bystander_a_neighbouring_turn_and_another_client() {
    let (rig, other) = (Rig::new(), Rig::new());
    let mut bystander = Command::new("sleep").arg("300").spawn().unwrap();
    let script = with_descendants().wait_for(rig.path("go")).complete();
    let neighbours = [
        start(&rig.another_thread(), &script),
        start(&other.thread, &script),
    ];
    wait_until("the neighbours run", || {
        rig.processes().len() == 4 && other.processes().len() == 4
    });

    let turn = start(&rig.thread, &with_descendants().hang());
    rig.hear(&turn);
    turn.cancel();
    turn.wait_blocking().unwrap_err();
    run(&rig.thread, with_descendants().complete().to_prompt()).unwrap();

    wait_until("just the neighbours run", || {
        rig.processes().len() == 4 && other.processes().len() == 4
    });
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    rig.open("go");
    rig.finish(&neighbours[0])
        .and(other.finish(&neighbours[1]))
        .unwrap();
}

#[tokio::test]
async fn background_processes_are_kept_only_after_a_success() {
    let rig = Rig::new().on_thread(|codex| {
        codex.start_thread(
            ThreadOptions::new()
                .sandbox_mode(SandboxMode::DangerFullAccess)
                .keep_background_processes(true),
        )
    });
    rig.play(with_descendants().fail("no")).unwrap_err();

    run(&rig.thread, with_descendants().complete().to_prompt()).unwrap();
    run(&rig.thread, started().fail("no").to_prompt()).unwrap_err();
    rig.codex.shutdown().await;
    wait_until("the kept ones run", || rig.processes().len() == 3);
    rig.processes()
        .into_iter()
        .for_each(|pid| processes::signal(pid, Signal::KILL));
}

#[test]
fn background_processes_are_not_kept_if_the_success_is_overruled() {
    let rig = Rig::new().on_thread(|codex| {
        codex.start_thread(
            ThreadOptions::new()
                .sandbox_mode(SandboxMode::DangerFullAccess)
                .keep_background_processes(true),
        )
    });
    for kind in [ErrorKind::Cancelled, ErrorKind::CallbackPanicked] {
        let ((reached, has_reached), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let callbacks = Callbacks::new().on_event(move |event| {
            if matches!(event, Event::TurnCompleted { .. }) {
                reached.send(()).unwrap();
                let _ = released.recv();
                assert_eq!(kind, ErrorKind::Cancelled, "a panic on purpose");
            }
        });
        let prompt = with_descendants().complete().to_prompt();
        let turn = rig
            .thread
            .run_streamed(prompt, TurnOptions::new(), callbacks)
            .unwrap();
        has_reached.recv().unwrap();
        wait_until("the CLI has exited", || turn.process_id().is_none());
        if kind == ErrorKind::Cancelled {
            turn.cancel();
        }
        drop(release);
        assert_error(rig.finish(&turn), kind, "");
    }
}

#[tokio::test]
async fn shutdown_ends_running_waiting_and_queued_turns() {
    let rig = Rig::with(|options| options.max_running_turns(1))
        .on_thread(|codex| codex.start_thread(ThreadOptions::new().queue_turns(1)));
    let running = start(&rig.thread, &with_descendants().hang());
    let turns = [
        start(&rig.thread, &hanging()),
        start(&rig.another_thread(), &hanging()),
        running,
    ];
    rig.hear(&turns[2]);
    rig.codex.shutdown().await;

    assert_eq!((rig.processes(), rig.calls().len()), (vec![], 1));
    assert_eq!(
        rig.deliveries()
            .iter()
            .filter(|delivery| delivery.outcome().is_some())
            .count(),
        3
    );
    for turn in turns {
        assert_error(
            turn.into_future().now_or_never().unwrap(),
            ErrorKind::Cancelled,
            "",
        );
    }
    assert_error(
        rig.thread.run("late").await,
        ErrorKind::Shutdown,
        "shut down",
    );
    rig.codex.shutdown().await;
}

#[test]
fn a_program_that_vanished_is_a_spawn_error() {
    let rig = Rig::new();
    std::os::unix::fs::symlink(fake(), rig.path("codex")).unwrap();
    let thread = Codex::new(rig.fake.codex_options().codex_path(rig.path("codex")))
        .unwrap()
        .start_thread(ThreadOptions::new());
    fs::rename(rig.path("codex"), rig.path("moved")).unwrap();
    assert_error(run(&thread, "go"), ErrorKind::Spawn, "No such file");
    fs::rename(rig.path("moved"), rig.path("codex")).unwrap();
    run(&thread, "go").unwrap();
}
