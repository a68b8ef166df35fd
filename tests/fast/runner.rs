//! The `tasks` module as a library.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use codex_supervisor::tasks::{Error, RunOptions, RunOutcome, Runner, Task, TaskStatus};
use codex_supervisor::{CodexOptions, ThreadOptions};
use futures_util::TryStreamExt;

use crate::project::{AGENT, Project};
use crate::rig::FAKE;
use crate::support::{processes, wait_until};

fn options(project: &Project) -> RunOptions {
    let codex = CodexOptions::new()
        .codex_path(AGENT)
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
    for is_closed in [true, false] {
        let project = Project::with_tasks([]);
        let reached = project.rig.path("reached");
        let task = Task::new("t", "$ echo >new")
            .worktree(true)
            .env("REACHED", &reached)
            .check("touch $REACHED; sleep 300");
        let mut runner = Runner::new([task], options(&project)).unwrap();
        tokio::select! {
            result = runner.next_result() => panic!("{result:?}"),
            _ = tokio::task::spawn_blocking(move || wait_until("the check runs", || reached.exists())) => {}
        }
        if is_closed {
            runner.close().await;
        } else {
            drop(runner);
            wait_until("no process is left", || project.rig.processes().is_empty());
        }
        project.assert_nothing_is_left();
        assert_eq!(project.changes_on("codex/t"), "A new");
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
