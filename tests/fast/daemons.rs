//! Daemons end with their turn and with their host, whatever they do to their environment.

use std::path::Path;
use std::process::Stdio;

use codex_supervisor::testing::Script;
use codex_supervisor::{Codex, CodexOptions, SandboxMode, ThreadOptions};
use rustix::process::Signal;

use crate::host::watchdog_of;
use crate::processes::write_launcher;
use crate::rig::{FAKE, Rig, fake, run, start, started};
use crate::support::{daemons, host, processes, user, wait_until};

fn starting(kinds: &[&str], folder: &Path) -> Script {
    std::fs::create_dir_all(folder).unwrap();
    kinds.iter().fold(started(), |script, daemon| {
        script.shell(daemons::start(daemon, folder))
    })
}

/// How many daemons were started there, and how many of them live.
fn started_and_alive(folder: &Path) -> (usize, usize) {
    let pids = daemons::pids(folder);
    (
        pids.len(),
        pids.into_iter()
            .filter(|&pid| processes::is_alive(pid))
            .count(),
    )
}

fn assert_end_with_their_turn(kinds: &[&str]) {
    let rig = Rig::new();
    rig.play(starting(kinds, rig.folder()).complete()).unwrap();
    assert_eq!(started_and_alive(rig.folder()), (kinds.len(), 0));
}

/// The host starts the daemons in three turns: one that has spared them, one that might, and an
/// ordinary one.
fn assert_end_with_their_host_unless_spared(test: &str, kinds: &[&str]) {
    if let Some(folder) = host::folder() {
        let codex = Codex::new(CodexOptions::new().codex_path(fake())).unwrap();
        let keeping = || {
            codex.start_thread(
                ThreadOptions::new()
                    .sandbox_mode(SandboxMode::DangerFullAccess)
                    .keep_background_processes(true),
            )
        };
        run(
            &keeping(),
            starting(kinds, &folder.join("spared"))
                .complete()
                .to_prompt(),
        )
        .unwrap();
        let script = starting(kinds, &folder).hang();
        let turns = [
            start(&keeping(), &script),
            start(&codex.start_thread(ThreadOptions::new()), &script),
        ];
        panic!("the turn should never end: {:?}", turns[0].wait_blocking());
    }

    let folder = tempfile::tempdir().unwrap();
    let (unspared, spared) = (folder.path(), &folder.path().join("spared"));
    let mut host = host::command(test, unspared)
        .arg("--include-ignored")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the daemons run", || {
        started_and_alive(unspared).1 == 2 * kinds.len()
    });
    let watchdog = watchdog_of(host.id());
    host.kill().and_then(|()| host.wait()).unwrap();
    wait_until("the daemons are gone", || {
        started_and_alive(unspared).1 == 0
    });
    wait_until("the watchdog is done", || !processes::is_alive(watchdog));

    assert_eq!(started_and_alive(spared), (kinds.len(), kinds.len()));
    daemons::pids(spared)
        .into_iter()
        .for_each(|pid| processes::signal(pid, Signal::TERM));
}

#[test]
fn daemons_end_with_their_turn() {
    assert_end_with_their_turn(&daemons::IMITATIONS);
}

#[test]
fn daemons_end_with_their_host_unless_spared() {
    assert_end_with_their_host_unless_spared(
        "daemons::daemons_end_with_their_host_unless_spared",
        &daemons::IMITATIONS,
    );
}

#[test]
#[ignore = "needs redis-server, nginx and ssh-agent; CI runs it"]
fn real_daemons_end_with_their_turn_and_their_host() {
    let test = "daemons::real_daemons_end_with_their_turn_and_their_host";
    assert_end_with_their_host_unless_spared(test, &daemons::REAL);
    assert_end_with_their_turn(&daemons::REAL);
    if user::is_root() {
        user::rerun_as_nobody(&[test, "--ignored"], &[FAKE]);
    }
}

#[test]
fn a_daemon_that_a_launcher_script_starts_first_of_all_ends_with_the_turn() {
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("launcher");
    let pids = folder.path().join("pids");
    let daemon = format!("(env -i setsid sleep 300 & echo $! >>{pids:?})");
    write_launcher(
        &launcher,
        &format!("{daemon}; {:?} \"$@\"; exit $?", fake()),
    );
    let rig = Rig::with(|options| options.codex_path(launcher));
    // They are many at once, so that some launchers run before the threads that spawned them do.
    let turns: Vec<_> = (0..40)
        .map(|_| start(&rig.another_thread(), &Script::answer("ok")))
        .collect();
    for turn in turns {
        turn.wait_blocking().unwrap();
    }
    let pids = std::fs::read_to_string(pids).unwrap();
    let is_dead = |pid: &&str| !processes::is_alive(pid.parse().unwrap());
    assert_eq!(pids.lines().filter(is_dead).count(), 40);
}

/// For any other user, the tests that it names have just run as that user.
#[test]
fn the_process_tests_that_root_passes_hold_for_an_ordinary_user() {
    if user::is_root() {
        user::rerun_as_nobody(
            &[
                "daemons::",
                "processes::",
                "host::nothing_survives",
                "host::the_watchdog",
            ],
            &[FAKE],
        );
    }
}
