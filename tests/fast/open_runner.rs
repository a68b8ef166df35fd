//! A runner that stays open, and tasks that have their own options and use earlier answers.

use codex_supervisor::tasks::{
    Effect, RunEvent, RunOptions, RunOutcome, Runner, Task, TaskResult, TaskStatus,
};
use codex_supervisor::{GroupOptions, ThreadOptions};
use futures_util::{StreamExt, TryStreamExt};

use crate::project::Project;
use crate::runner::options;

fn with_state(project: &Project) -> RunOptions {
    options(project).state(project.rig.path("state"))
}

async fn next(runner: &mut Runner) -> TaskResult {
    runner.next_result().await.unwrap().unwrap()
}

#[tokio::test]
async fn a_runner_stays_open_until_its_last_handle_is_dropped() {
    let project = Project::with_tasks([]);
    for options in [options(&project), with_state(&project)] {
        let mut runner = Runner::new([], options).unwrap();
        let handle = runner.handle();
        let group = runner.codex().group("acme", GroupOptions::new());
        assert_eq!(
            handle.add([Task::new("a", "one")]).await.unwrap(),
            Effect::Applied
        );
        assert_eq!(next(&mut runner).await.name, "a");

        let own = ThreadOptions::new().group(&group).model("mine");
        let second = Task::new("b", "{answer:a} and two")
            .after(["a"])
            .use_answers(true);
        handle.clone().add([second.thread(own)]).await.unwrap();
        assert_eq!(
            next(&mut runner).await.final_response.unwrap(),
            "one and two"
        );
        assert_eq!(group.spend().usage.total_tokens(), 110);
        assert_eq!(
            project.rig.calls().last().unwrap().values_of("--model"),
            ["mine"]
        );

        for (task, cause) in [
            (Task::new("a", "again"), "\"a\""),
            (
                Task::new("c", "{answer:b}").after(["a"]).use_answers(true),
                "not in `after`",
            ),
            (
                Task::new("c", "plain").after(["a"]).use_answers(true),
                "{answers}",
            ),
        ] {
            let error = handle.add([task]).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        handle.add([Task::new("c", "three")]).await.unwrap();
        drop(handle);
        let rest: Vec<_> = (&mut runner).try_collect().await.unwrap();
        assert_eq!((rest.len(), runner.outcome()), (1, RunOutcome::Completed));
        let error = runner.handle().drain().await.unwrap_err();
        assert_eq!(error.to_string(), "the run has ended");
        runner.close().await;
    }
}

#[tokio::test]
async fn a_drain_and_an_interrupt_end_a_run_that_is_kept_open() {
    let project = Project::with_tasks([]);
    for is_drained in [true, false] {
        let mut runner = Runner::new([Task::new("a", "one")], options(&project)).unwrap();
        let handle = runner.handle();
        next(&mut runner).await;
        if is_drained {
            handle.drain().await.unwrap();
        } else {
            runner.interrupt_handle().trigger().await;
        }
        assert!(runner.next_result().await.unwrap().is_none());
        runner.close().await;
    }
}

#[tokio::test]
async fn a_task_that_is_added_again_after_a_restart_goes_on_from_its_record() {
    let project = Project::with_tasks([]);
    let tasks = || {
        let second = Task::new("b", "$ touch two\n{answers}")
            .after(["a"])
            .use_answers(true);
        [
            Task::new("a", "$ touch one").worktree(true),
            second.worktree(true),
        ]
    };
    for restart in 0..2 {
        let mut runner = Runner::new([], with_state(&project)).unwrap();
        let handle = runner.handle();
        if restart > 0 {
            let error = handle
                .add([Task::new("a", "other").worktree(true)])
                .await
                .unwrap_err();
            assert!(error.to_string().contains("another prompt"), "{error}");
        }
        handle.add(tasks()).await.unwrap();
        for _ in 0..2 {
            let result = next(&mut runner).await;
            assert_eq!(
                (result.status, result.is_from_this_run),
                (TaskStatus::Completed, restart == 0)
            );
        }
        // The later task keeps the answer that it has taken until it is redone.
        if restart == 0 {
            handle.send("a", "changed").await.unwrap();
            assert_eq!(next(&mut runner).await.final_response.unwrap(), "changed");
        } else {
            assert_eq!(project.rig.calls().len(), 3);
            handle.redo("b").await.unwrap();
            assert_eq!(
                next(&mut runner).await.final_response.unwrap(),
                "$ touch two\n## a\n\nchanged"
            );
        }
        runner.close().await;
    }
    assert_eq!(
        project.sh("git ls-tree --name-only codex/b one two").trim(),
        "one\ntwo"
    );
    project.assert_nothing_is_left();
}

#[tokio::test]
async fn a_task_that_is_taken_up_again_at_once_is_queued_only_after_its_end_is_told() {
    let project = Project::with_tasks([]);
    let task = Task::new("a", "$ echo >new").worktree(true);
    let runner = Runner::new([task], with_state(&project)).unwrap();
    let (handle, mut events) = (runner.handle(), runner.events());
    runner.start();
    let mut told = String::new();
    for _ in 0..20 {
        // The counts change before the journal has been asked for the rest of the result.
        while !runner.counts().contains_key(&TaskStatus::Completed) {
            std::thread::yield_now();
        }
        handle.send("a", "$ echo >>new").await.unwrap();
        let length = told.len() + 2;
        while told.len() < length {
            match events.next().await.unwrap() {
                RunEvent::Ended { .. } => told.push('e'),
                RunEvent::Queued { .. } => told.push('q'),
                _ => {}
            }
        }
    }
    assert_eq!(told, "eq".repeat(20));
    runner.close().await;
}
