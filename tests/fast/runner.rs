//! The `tasks` module as a library.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use codex_supervisor::tasks::{
    Controller, Effect, Error, RunEvent, RunOptions, RunOutcome, Runner, StateReader, Task,
    TaskStatus,
};
use codex_supervisor::{CodexOptions, ThreadOptions};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::project::{AGENT, Project};
use crate::rig::FAKE;
use crate::support::{processes, wait_until};

pub(crate) fn options(project: &Project) -> RunOptions {
    let (records, folder) = project.rig.fake.env();
    let codex = CodexOptions::new()
        .codex_path(AGENT)
        .env(records, folder)
        .env("FAKE", FAKE)
        .env(processes::TAG, project.rig.folder());
    RunOptions::new()
        .codex(codex)
        .thread(ThreadOptions::new().working_directory(&project.root))
}

/// An executor with no timers and no I/O.
fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_runner_is_a_stream_of_results_that_needs_no_runtime() {
    let project = Project::with_tasks([]);
    let tasks = [
        Task::new("b", "$ cp one two")
            .worktree(true)
            .after(["a"])
            .branch("mine/b")
            .check("[ -e two ]"),
        Task::new("a", "$ echo >one")
            .worktree(true)
            .setup("true")
            .require_change(true),
    ];
    let mut runner =
        Runner::new(tasks, options(&project).state(project.rig.path("state"))).unwrap();
    let results: Vec<_> = block_on((&mut runner).try_collect()).unwrap();

    let branches: Vec<_> = results
        .iter()
        .map(|result| (result.status, result.branch.as_deref().unwrap()))
        .collect();
    assert_eq!(
        branches,
        [
            (TaskStatus::Completed, "codex/a"),
            (TaskStatus::Completed, "mine/b")
        ]
    );
    assert_eq!(runner.outcome(), RunOutcome::Completed);
    block_on(runner.close());
    project.assert_nothing_is_left();
}

#[tokio::test]
async fn a_runner_that_is_closed_or_dropped_half_way_leaves_nothing() {
    // It brings its worktree back for as long as it lives.
    let builder =
        r#"touch $REACHED; setsid sh -c 'while :; do mkdir -p "$PWD/build"; done' & wait"#;
    let in_check = || Task::new("t", "$ echo >new").check(builder);
    let in_turn = || Task::new("t", "$ echo >new").then(format!("$ {builder}"));
    for is_closed in [true, false] {
        for task in [in_check(), in_turn()] {
            let project = Project::with_tasks([]);
            let reached = project.rig.path("reached");
            let task = task.worktree(true).env("REACHED", &reached);
            let mut runner = Runner::new([task], options(&project)).unwrap();
            tokio::select! {
                result = runner.next_result() => panic!("{result:?}"),
                _ = tokio::task::spawn_blocking(move || wait_until("it builds", || reached.exists())) => {}
            }
            let worktree =
                project.sh("git worktree list --porcelain | sed -n 's/^worktree //p' | tail -n 1");
            assert_ne!(Path::new(&worktree), project.root);
            if is_closed {
                runner.close().await;
            } else {
                drop(runner);
                wait_until("no process is left", || project.rig.processes().is_empty());
            }
            assert!(!Path::new(&worktree).exists(), "{worktree}");
            project.assert_nothing_is_left();
            assert_eq!(project.changes_on("codex/t"), "A new");
        }
    }
}

#[test]
fn tasks_that_were_built_by_hand_are_checked_as_a_list_is() {
    let project = Project::with_tasks([]);
    for (tasks, told) in [
        (
            vec![Task::new("t", "p"), Task::new("t", "q")],
            "the task \"t\" has the name of an earlier one",
        ),
        (
            vec![Task::new("t", " ")],
            "the task \"t\": the prompt is blank",
        ),
        (
            vec![Task::new("t", "p").check("true").check_rounds(0)],
            "the task \"t\": check-rounds must be 1 or more",
        ),
    ] {
        let error = Runner::new(tasks, options(&project)).unwrap_err();
        assert!(
            matches!(&error, Error::Refused(text) if text == told),
            "{error:?}"
        );
    }
}

#[test]
fn a_run_goes_on_and_answers_commands_while_nobody_reads_its_results() {
    let project = Project::with_tasks([]);
    let state = project.rig.path("state");
    let tasks = [
        Task::new("a", "$ echo >one").worktree(true).check("true"),
        Task::new("b", "go").after(["a"]),
        Task::new("unwanted", "go"),
    ];
    let mut runner = Runner::new(tasks, options(&project).state(&state)).unwrap();
    let controller = Controller::new(&state);
    assert_eq!(controller.cancel("unwanted").unwrap(), Effect::Applied);
    runner.start();
    wait_until("both have completed", || {
        runner.counts().get(&TaskStatus::Completed) == Some(&2)
    });

    assert_eq!(controller.send("b", "more").unwrap(), Effect::Applied);
    wait_until("the prompt has had its turn", || {
        let result = StateReader::open(&state).unwrap().result("b").unwrap();
        result.final_response.as_deref() == Some("more")
    });
    let results: Vec<_> = block_on((&mut runner).try_collect()).unwrap();
    let names: Vec<_> = results.iter().map(|result| result.name.as_str()).collect();
    assert_eq!(names, ["unwanted", "a", "b", "b"]);
    block_on(runner.close());
}

#[test]
fn the_events_of_a_run_tell_each_step_and_survive_json() {
    let project = Project::with_tasks([]);
    let task = Task::new("a", "$ echo >one").worktree(true).check("true");
    let runner = Runner::new([task], options(&project).state(project.rig.path("state"))).unwrap();
    let mut events = runner.events();
    let mut told = Vec::new();
    while told.last().is_none_or(|last| last != "idle") {
        let event = block_on(events.recv()).unwrap();
        let json = json!(event);
        assert_eq!(
            json!(serde_json::from_value::<RunEvent>(json.clone()).unwrap()),
            json
        );
        told.push(match event {
            RunEvent::PhaseChanged { phase, .. } => format!("{phase:?}"),
            _ => json["type"].as_str().unwrap().to_owned(),
        });
    }
    told.dedup();
    assert_eq!(
        told.join(" "),
        "Some(Preparing) Some(Turn) logged Some(Preparing) committed Some(Check) checked None ended idle"
    );
    block_on(runner.close());
    assert_eq!(block_on(events.recv()), None);
}
