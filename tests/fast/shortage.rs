//! A machine that is short of something makes turns wait, and is cleaned up all the same.

use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{
    Callbacks, Codex, CodexOptions, ErrorKind, Input, ThreadOptions, TurnHandle, TurnOptions,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::host::{limit_descriptors, with_schema};
use crate::logger::{LOG, Logger};
use crate::rig::{FAKE, Rig, assert_error, fake, hanging, run, start, start_with, started};
use crate::support::faults::DESCENDANTS;
use crate::support::{PNG, host, user, wait_until};

fn take_all_descriptors() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

/// A turn that runs until the file `go` exists.
fn start_neighbour(rig: &Rig) -> TurnHandle {
    let turn = start(
        &rig.another_thread(),
        &started().say("ready").wait_for(rig.path("go")).complete(),
    );
    rig.hear(&turn);
    turn
}

fn warnings_of(limit: &str) -> usize {
    LOG.lock()
        .unwrap()
        .lines()
        .filter(|line| line.contains("WARN") && line.contains(limit))
        .count()
}

#[test]
fn a_turn_waits_for_descriptors_while_another_runs_and_fails_when_none_does() {
    host::alone(
        "shortage::a_turn_waits_for_descriptors_while_another_runs_and_fails_when_none_does",
        || {
            Logger::install("never logged");
            let rig = Rig::new();
            fs::write(rig.path("i.png"), PNG).unwrap();
            limit_descriptors(128);
            let hoard = take_all_descriptors();
            assert_error(
                run(&rig.thread, "go"),
                ErrorKind::Spawn,
                "Too many open files",
            );
            assert_error(
                Codex::new(CodexOptions::new().codex_path(fake())),
                ErrorKind::Spawn,
                "Too many open files",
            );
            drop(hoard);

            let neighbour = start_neighbour(&rig);
            let hoard = take_all_descriptors();
            let waiting = [
                start_with(&rig.another_thread(), "plain", TurnOptions::new()),
                start_with(&rig.another_thread(), "with a schema", with_schema()),
                start_with(
                    &rig.another_thread(),
                    Input::from("look").local_image(rig.path("i.png")),
                    TurnOptions::new(),
                ),
            ];
            let cancelled = start_with(&rig.thread, "cancelled", TurnOptions::new());
            wait_until("they wait", || {
                warnings_of("`ulimit -n` is 128") > 0 && rig.codex.snapshot().waiting.len() == 4
            });
            cancelled.cancel();
            assert_error(cancelled.wait_blocking(), ErrorKind::Cancelled, "");

            drop(hoard);
            rig.open("go");
            waiting
                .iter()
                .for_each(|turn| assert_eq!(turn.wait_blocking().unwrap().attempts(), 1));
            rig.finish(&neighbour).unwrap();
            assert_eq!(warnings_of("short of"), 1);
        },
    );
}

#[test]
fn many_turns_share_few_descriptors_and_leave_the_host_some() {
    host::alone(
        "shortage::many_turns_share_few_descriptors_and_leave_the_host_some",
        || {
            Logger::install("never logged");
            let rig = Rig::with(|options| options.max_running_turns(100));
            limit_descriptors(128);
            let prompt = started()
                .shell(DESCENDANTS)
                .wait_for(rig.path("go"))
                .complete()
                .to_prompt();
            let turns: Vec<_> = (0..100)
                .map(|_| start_with(&rig.another_thread(), &prompt, with_schema()))
                .collect();
            wait_until("each turn runs or waits", || {
                let snapshot = rig.codex.snapshot();
                !snapshot.waiting.is_empty()
                    && snapshot
                        .running
                        .iter()
                        .all(|turn| turn.since_last_event.is_some())
            });
            assert!(take_all_descriptors().len() >= 8);

            rig.open("go");
            turns
                .iter()
                .for_each(|turn| drop(turn.wait_blocking().unwrap()));
            assert_eq!(warnings_of("short of"), 1);
            rig.assert_clean();
        },
    );
}

#[test]
fn the_sweep_and_the_removal_of_files_need_no_free_descriptor() {
    host::alone(
        "shortage::the_sweep_and_the_removal_of_files_need_no_free_descriptor",
        || {
            let rig = Rig::new();
            // The turn's own descriptors get numbers above the limit, so closing them frees
            // nothing.
            limit_descriptors(128);
            let hoard = take_all_descriptors();
            limit_descriptors(256);
            let turn = rig.start(started().shell(DESCENDANTS).say("ready").hang());
            rig.hear(&turn);
            limit_descriptors(128);
            turn.cancel();
            assert_error(turn.wait_blocking(), ErrorKind::Cancelled, "");

            drop(hoard);
            assert_eq!(host::turn_folders(&std::env::temp_dir()), [] as [&Path; 0]);
            rig.assert_clean();
        },
    );
}

#[test]
fn at_the_process_limit_a_turn_waits_and_callbacks_still_run() {
    let test = "shortage::at_the_process_limit_a_turn_waits_and_callbacks_still_run";
    if user::is_root() {
        return user::rerun_as_nobody(&[test], &[FAKE]);
    }
    host::alone(test, || {
        Logger::install("never logged");
        let rig = Rig::new();
        let (usual, (endings, ended)) = (getrlimit(Resource::Nproc), mpsc::channel());
        let start_counted = || {
            let (completed, failed) = (endings.clone(), endings.clone());
            let callbacks = Callbacks::new()
                .on_complete(move |_| completed.send(()).unwrap())
                .on_error(move |_| failed.send(()).unwrap());
            rig.codex
                .start_thread(ThreadOptions::new())
                .run_streamed("go", TurnOptions::new(), callbacks)
                .unwrap()
        };

        let one_process = Rlimit {
            current: Some(1),
            ..usual
        };
        setrlimit(Resource::Nproc, one_process).unwrap();
        assert_error(
            start_counted().wait_blocking(),
            ErrorKind::Spawn,
            "temporarily unavailable",
        );
        assert_error(
            Codex::new(CodexOptions::new().codex_path(fake())),
            ErrorKind::Spawn,
            "temporarily unavailable",
        );
        setrlimit(Resource::Nproc, usual).unwrap();

        let neighbour = start_neighbour(&rig);
        setrlimit(Resource::Nproc, one_process).unwrap();
        let waiting: Vec<_> = (0..10).map(|_| start_counted()).collect();
        wait_until("they wait", || {
            warnings_of("`ulimit -u` is 1;") > 0 && rig.codex.snapshot().waiting.len() == 10
        });
        setrlimit(Resource::Nproc, usual).unwrap();

        rig.open("go");
        waiting
            .iter()
            .for_each(|turn| drop(turn.wait_blocking().unwrap()));
        rig.finish(&neighbour).unwrap();
        assert_eq!(ended.try_iter().count(), 11);
    });
}

#[test]
fn a_cli_that_cannot_start_its_threads_waits_and_loses_no_attempt() {
    let starved = || {
        Script::new()
            .stderr("Error: Resource temporarily unavailable (os error 11)\n", 1)
            .exit(1)
    };
    let rig = Rig::new();
    assert_error(
        rig.play(starved()),
        ErrorKind::Exit,
        "temporarily unavailable",
    );

    let neighbour = start_neighbour(&rig);
    rig.push([starved()]);
    let turn = start_with(&rig.thread, "task", TurnOptions::new());
    wait_until("it waits", || {
        rig.calls().len() == 4 && rig.codex.snapshot().waiting.len() == 1
    });
    assert_eq!(rig.codex.snapshot().waiting[0].attempt, 0);
    rig.open("go");
    neighbour.wait_blocking().unwrap();
    let turn = rig.finish(&turn).unwrap();
    assert_eq!((turn.final_response(), turn.attempts()), ("task", 1));
}

#[test]
fn an_image_that_vanishes_while_its_turn_waits_is_refused() {
    let rig = Rig::with(|options| options.max_running_turns(1).cancel_grace(Duration::ZERO));
    let first = start(&rig.another_thread(), &hanging());
    fs::write(rig.path("i.png"), PNG).unwrap();
    let second = start_with(
        &rig.thread,
        Input::from("look").local_image(rig.path("i.png")),
        TurnOptions::new(),
    );
    fs::remove_file(rig.path("i.png")).unwrap();
    first.cancel();
    assert_error(second.wait_blocking(), ErrorKind::InvalidInput, "i.png");
}
