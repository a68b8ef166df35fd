//! What takes a whole process to show: its death, its limits and what it accumulates.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{Codex, CodexOptions, ErrorKind, SandboxMode, ThreadOptions, TurnOptions};
use futures_util::future::join_all;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, prlimit, setrlimit,
};
use serde_json::json;

use crate::logger::{LOG, Logger};
use crate::processes::write_launcher;
use crate::rig::{Rig, assert_error, fake, hanging, run, run_with, start, start_with, started};
use crate::support::faults::{self, DESCENDANTS};
use crate::support::processes::{self, TAG, children_of, open_descriptors, os_threads};
use crate::support::{host, wait_until};

pub(crate) fn with_schema() -> TurnOptions {
    TurnOptions::new().output_schema(json!({}))
}

pub(crate) fn limit_descriptors(limit: u64) {
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(limit),
            ..getrlimit(Resource::Nofile)
        },
    )
    .unwrap();
}

fn watchdogs(host: u32) -> Vec<u32> {
    children_of(host)
        .into_iter()
        .filter(|&pid| processes::command_line(pid).contains("-watchdog"))
        .collect()
}

pub(crate) fn watchdog_of(host: u32) -> u32 {
    watchdogs(host)[0]
}

/// A host with two turns, one of which may be spared, each with four descendants. It has also kept
/// a process from an earlier turn, which is tagged with `folder/kept`.
fn doomed_host(test: &str, folder: &Path) -> Child {
    if let Some(folder) = host::folder() {
        // A suite that a script starts with `&` has SIGINT ignored, and this host would inherit
        // that.
        signal_hook::flag::register_conditional_default(
            signal_hook::consts::SIGINT,
            Arc::new(true.into()),
        )
        .unwrap();
        let codex = Codex::new(CodexOptions::new().codex_path(fake()).env(TAG, &folder)).unwrap();
        let keeping = || {
            ThreadOptions::new()
                .sandbox_mode(SandboxMode::DangerFullAccess)
                .keep_background_processes(true)
        };
        let earlier = codex.start_thread(keeping().env(TAG, folder.join("kept")));
        run(
            &earlier,
            started().shell("setsid sleep 300 &").complete().to_prompt(),
        )
        .unwrap();

        let cleared = format!("exec env -i {TAG}=\"${TAG}\" setsid sleep 300");
        let prompt = started()
            .ignore_signals()
            .shell(DESCENDANTS)
            .shell(cleared)
            .to_prompt();
        let turns = [ThreadOptions::new(), keeping()]
            .map(|options| start_with(&codex.start_thread(options), &prompt, with_schema()));
        panic!("the turn should never end: {:?}", turns[0].wait_blocking());
    }
    let child = host::command(test, folder)
        .process_group(0)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let sleepers = || {
        processes::tagged(folder)
            .into_iter()
            .filter(|&pid| processes::command_line(pid) == "sleep 300")
    };
    wait_until("the host's turns run", || sleepers().count() == 8);
    assert_eq!(host::turn_folders(&folder.join("tmp")).len(), 2);
    child
}

fn assert_cleans_up_after(signal: Signal, mut host: Child, folder: &Path) {
    let watchdog = watchdog_of(host.id());
    kill_process_group(Pid::from_child(&host), signal).unwrap();
    host.wait().unwrap();
    wait_until("the watchdog is done", || !processes::is_alive(watchdog));
    wait_until("what it killed is dead", || {
        processes::tagged(folder).is_empty()
    });
    assert_eq!(host::turn_folders(&folder.join("tmp")), [] as [&Path; 0]);
    let [kept] = processes::tagged(&folder.join("kept"))[..] else {
        panic!("the kept process was ended")
    };
    processes::signal(kept, Signal::KILL);
}

#[test]
fn nothing_survives_a_host_that_is_killed_or_interrupted() {
    for signal in [Signal::KILL, Signal::INT] {
        let folder = tempfile::tempdir().unwrap();
        let host = doomed_host(
            "host::nothing_survives_a_host_that_is_killed_or_interrupted",
            folder.path(),
        );
        assert_cleans_up_after(signal, host, folder.path());
    }
}

#[test]
fn the_watchdog_cleans_up_though_it_may_start_no_process() {
    let folder = tempfile::tempdir().unwrap();
    let host = doomed_host(
        "host::the_watchdog_cleans_up_though_it_may_start_no_process",
        folder.path(),
    );
    let watchdog = Pid::from_raw(watchdog_of(host.id()) as i32);
    prlimit(
        watchdog,
        Resource::Nproc,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    )
    .unwrap();
    assert_cleans_up_after(Signal::KILL, host, folder.path());
}

#[test]
fn the_watchdog_takes_no_pid_from_a_name_and_runs_nothing_from_the_workspace() {
    if let Some(folder) = host::folder() {
        let codex = Codex::new(CodexOptions::new().codex_path(fake()).env(TAG, &folder)).unwrap();
        let script = started()
            .shell("for name in names/*; do \"$name\" 300 & done")
            .hang();
        let outcome = run_with(
            &codex.start_thread(ThreadOptions::new()),
            script.to_prompt(),
            with_schema(),
        );
        panic!("the turn should never end: {outcome:?}");
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for tool in [
        "awk", "cat", "cut", "grep", "kill", "rm", "sleep", "sort", "xargs",
    ] {
        write_launcher(&path(tool), &format!(": >{:?}", path("ran")));
    }
    let test = "host::the_watchdog_takes_no_pid_from_a_name_and_runs_nothing_from_the_workspace";
    let mut host = host::command(test, folder.path());
    host.current_dir(&folder)
        .env("PATH", ":.")
        .stdout(Stdio::null());

    let mut bystander = process::Command::new("sleep")
        .arg("300")
        .process_group(0)
        .spawn()
        .unwrap();
    let pid = bystander.id();
    let names = [
        format!("\n{pid} "),
        format!(") S\n{pid} (x"),
        "a) Z 1 1 1".into(),
        "$(:>ran);*".into(),
    ];
    fs::create_dir(path("names")).unwrap();
    for name in &names {
        write_launcher(&path("names").join(name), "/bin/sleep 300; :");
    }

    let mut host = host.spawn().unwrap();
    let sleepers = || {
        processes::tagged(folder.path())
            .into_iter()
            .map(processes::command_line)
    };
    wait_until("they run", || {
        sleepers()
            .filter(|command| command == "/bin/sleep 300")
            .count()
            == names.len()
    });
    let watchdog = watchdog_of(host.id());
    host.kill().and_then(|()| host.wait()).unwrap();
    wait_until("the watchdog is done", || !processes::is_alive(watchdog));
    wait_until("what it killed is dead", || {
        processes::tagged(folder.path()).is_empty()
    });

    assert!(!path("ran").exists() && host::turn_folders(&path("tmp")).is_empty());
    // If it had been stopped or killed, it could not die of this.
    processes::signal(pid, Signal::TERM);
    wait_until("the bystander ends", || !processes::is_alive(pid));
    assert_eq!(
        bystander.wait().unwrap().signal(),
        Some(Signal::TERM.as_raw())
    );
}

#[test]
fn a_watchdog_that_dies_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let host = doomed_host("host::a_watchdog_that_dies_is_replaced", folder.path());
    let first = watchdog_of(host.id());
    processes::signal(first, Signal::KILL);
    wait_until(
        "there is another",
        || matches!(watchdogs(host.id())[..], [second] if second != first),
    );
    assert_cleans_up_after(Signal::KILL, host, folder.path());
}

#[test]
fn only_the_folders_of_dead_hosts_are_removed_at_the_start() {
    host::alone(
        "host::only_the_folders_of_dead_hosts_are_removed_at_the_start",
        || {
            let (temp, dead) = (std::env::temp_dir(), i32::MAX as u32);
            let folder = |host, name| {
                temp.join(format!("codex-supervisor-{host}-0123456789abcdef-{name}.x"))
            };
            let [stale, living, locked] =
                [folder(dead, 0), folder(process::id(), 1), folder(dead, 2)];
            let unrelated = temp.join(format!("codex-supervisor-{dead}-my-notes"));
            [&stale, &living, &locked, &unrelated]
                .iter()
                .for_each(|path| fs::create_dir(path).unwrap());
            let lock = File::open(&locked).unwrap();
            lock.lock_shared().unwrap();
            Rig::new();
            assert_eq!(
                [stale, living, locked, unrelated].map(|path| path.exists()),
                [false, true, true, true]
            );
        },
    );
}

#[test]
fn a_thousand_clients_leave_no_thread_descriptor_or_process() {
    host::alone(
        "host::a_thousand_clients_leave_no_thread_descriptor_or_process",
        || {
            let footprint = || {
                (
                    os_threads(),
                    open_descriptors(),
                    children_of(process::id()).len(),
                )
            };
            // With its `signal` feature on, as it is in these tests, tokio's first runtime opens a
            // socket for good.
            drop(
                tokio::runtime::Builder::new_current_thread()
                    .enable_io()
                    .build(),
            );
            let before = footprint();
            for index in 0..1000 {
                let thread = Codex::new(CodexOptions::new().codex_path(fake()))
                    .unwrap()
                    .start_thread(ThreadOptions::new());
                if index % 50 == 0 {
                    run(&thread, "go").unwrap();
                }
            }
            wait_until("all is freed", || footprint() == before);
        },
    );
}

#[test]
fn no_fault_leaves_a_descriptor_file_or_process_and_shutdown_leaves_no_child() {
    host::alone(
        "host::no_fault_leaves_a_descriptor_file_or_process_and_shutdown_leaves_no_child",
        || {
            let (rig, runtime) = (
                Rig::with(faults::options),
                tokio::runtime::Runtime::new().unwrap(),
            );
            run(&rig.thread, "warm up").unwrap();
            let before = open_descriptors();
            for fault in faults::all() {
                runtime.block_on(fault.check(&rig.thread));
                assert_eq!(
                    host::turn_folders(&std::env::temp_dir()),
                    [] as [&Path; 0],
                    "{}",
                    fault.name
                );
                rig.assert_clean();
                wait_until(fault.name, || open_descriptors() <= before);
            }
            runtime.block_on(rig.codex.shutdown());
            assert_eq!(children_of(process::id()), [0; 0]);
        },
    );
}

#[test]
fn a_host_out_of_temp_space_fails_only_the_new_turn() {
    host::alone(
        "host::a_host_out_of_temp_space_fails_only_the_new_turn",
        || {
            let rig = Rig::new();
            let neighbour = start(
                &rig.another_thread(),
                &started().say("ready").wait_for(rig.path("go")).complete(),
            );
            rig.hear(&neighbour);

            let (temp, moved) = (std::env::temp_dir(), host::folder().unwrap().join("moved"));
            fs::rename(&temp, &moved).unwrap();
            assert_error(
                run_with(&rig.thread, "go", with_schema()),
                ErrorKind::SchemaFile,
                "No such file",
            );
            fs::rename(&moved, &temp).unwrap();

            rig.open("go");
            rig.finish(&neighbour).unwrap();
        },
    );
}

#[test]
fn ten_thousand_threads_run_with_the_defaults_and_1024_descriptors() {
    host::alone(
        "host::ten_thousand_threads_run_with_the_defaults_and_1024_descriptors",
        || {
            limit_descriptors(1024);
            let codex = Codex::new(CodexOptions::new().codex_path(fake()).clear_env(true)).unwrap();
            let threads: Vec<_> = (0..10_000)
                .map(|_| codex.start_thread(ThreadOptions::new()))
                .collect();
            let turns = threads
                .iter()
                .enumerate()
                .map(|(index, thread)| thread.run(index.to_string()));
            for (index, turn) in tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(join_all(turns))
                .iter()
                .enumerate()
            {
                assert_eq!(turn.as_ref().unwrap().final_response(), index.to_string());
            }
            assert_eq!(codex.spend().usage.total_tokens(), 1_100_000);
        },
    );
}

#[test]
fn a_turn_actor_that_panics_ends_its_turn_and_its_thread_lives() {
    host::alone(
        "host::a_turn_actor_that_panics_ends_its_turn_and_its_thread_lives",
        || {
            // The actor logs this warning, so the logger is a way to make it panic while it has a
            // live child.
            Logger::install("exit_grace");
            let rig = Rig::with(|options| {
                options
                    .exit_grace(Duration::from_millis(10))
                    .cancel_grace(Duration::ZERO)
            });
            let script = started()
                .ignore_signals()
                .shell(DESCENDANTS)
                .complete()
                .hang();
            assert_error(rig.play(script), ErrorKind::Internal, "panicked");
        },
    );
}

#[test]
fn each_turn_has_a_span_with_no_prompt_or_secret_and_lingering_is_logged() {
    host::alone(
        "host::each_turn_has_a_span_with_no_prompt_or_secret_and_lingering_is_logged",
        || {
            Logger::install("never logged");
            let rig = Rig::with(|options| {
                options
                    .api_key("sk-hunter2hunter2")
                    .exit_grace(Duration::ZERO)
            });
            rig.push([Script::answer("ok").hang(), hanging()]);
            let turn = start_with(&rig.thread, "private prompt", TurnOptions::new());
            turn.wait_blocking().unwrap();
            let log = LOG.lock().unwrap().clone();
            let span = format!(
                "turn{{id={} thread=\"{}\"}}",
                turn.id(),
                rig.thread.id().unwrap()
            );
            assert!(
                log.lines().any(|line| ["WARN", &span, "exit_grace"]
                    .iter()
                    .all(|part| line.contains(part))),
                "{log}"
            );
            assert!(!log.contains("hunter2") && !log.contains("private prompt"));
        },
    );
}
