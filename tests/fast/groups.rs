use std::time::Duration;

use codex_supervisor::testing::Script;
use codex_supervisor::{
    Callbacks, CancelledBy, Decision, ErrorKind, Group, GroupOptions, RetryPolicy, Stage, Thread,
    ThreadOptions, Tool, Transport, TurnOptions, Usage,
};
use serde_json::json;

use crate::rig::{Rig, assert_error, hanging, run, start, start_with, started};
use crate::support::wait_until;

fn thread_in(rig: &Rig, group: &Group) -> Thread {
    rig.codex.start_thread(ThreadOptions::new().group(group))
}

#[test]
fn ten_thousand_waiting_turns_of_one_group_do_not_delay_the_first_of_another() {
    let rig = Rig::with(|options| options.max_running_turns(1));
    let [busy, quiet] = ["busy", "quiet"].map(|name| rig.codex.group(name, GroupOptions::new()));
    let backlog: Vec<_> = (0..10_000)
        .map(|_| start(&thread_in(&rig, &busy), &hanging()))
        .collect();
    let first = start_with(&thread_in(&rig, &quiet), "first", TurnOptions::new());
    backlog[0].cancel();
    first.wait_blocking().unwrap();

    busy.cancel();
    for turn in &backlog[1..] {
        let error = assert_error(turn.wait_blocking(), ErrorKind::Cancelled, "with its group");
        assert_eq!(error.cancelled_by(), Some(CancelledBy::Group));
    }
    assert!(rig.calls().len() <= 3);
    run(&thread_in(&rig, &busy), "later").unwrap();
}

#[test]
fn a_group_has_its_own_limits_and_its_cancel_spares_the_others() {
    let rig = Rig::new();
    let options = GroupOptions::new()
        .max_running_turns(1)
        .max_waiting_turns(1);
    let group = rig.codex.group("small", options);
    let same = rig.codex.group("small", GroupOptions::new());
    let running = start(&thread_in(&rig, &group), &hanging());
    let waiting = start(&thread_in(&rig, &same), &hanging());
    assert_error(
        run(&thread_in(&rig, &same), "no"),
        ErrorKind::Overloaded,
        "this group",
    );
    let other = start(
        &rig.thread,
        &started().say("ready").wait_for(rig.path("go")).complete(),
    );
    rig.hear(&running);
    rig.hear(&other);
    let snapshot = rig.codex.snapshot();
    let groups = snapshot
        .running
        .iter()
        .chain(&snapshot.waiting)
        .map(|turn| turn.group.as_deref());
    assert_eq!(Vec::from_iter(groups), [Some("small"), None, Some("small")]);

    group.cancel();
    assert_eq!(running.wait_blocking().unwrap_err().attempts(), 1);
    assert_eq!(waiting.wait_blocking().unwrap_err().attempts(), 0);
    rig.open("go");
    rig.finish(&other).unwrap();
}

#[test]
fn a_group_has_its_own_budget_within_the_clients_until_it_is_dropped() {
    for transport in [Transport::Exec, Transport::SharedAppServer] {
        let rig = Rig::with(|options| options.transport(transport).token_budget(300));
        let options = GroupOptions::new()
            .token_budget(150)
            .prior_usage(Usage::new(50, 0));
        let group = rig.codex.group("tenant", options.clone());
        run(&thread_in(&rig, &group), "one").unwrap();
        let refused = run(&thread_in(&rig, &group), "two");
        assert_error(
            refused,
            ErrorKind::BudgetExceeded,
            "the group's budget of 150",
        );
        run(&rig.thread, "another's").unwrap();
        let spends = [group.spend(), rig.codex.spend()];
        assert_eq!(spends.map(|spend| spend.usage.total_tokens()), [160, 220]);

        drop(group);
        let open = || rig.codex.group("tenant", GroupOptions::new());
        assert_eq!(open().spend().usage, Usage::default());
        run(&thread_in(&rig, &open()), "three").unwrap();
        let refused = run(&thread_in(&rig, &open()), "four");
        assert_error(refused, ErrorKind::BudgetExceeded, "the budget of 300");
    }
}

#[test]
fn on_a_server_a_groups_budget_stops_its_running_turns_and_no_others() {
    let rig = Rig::with(|options| options.transport(Transport::SharedAppServer));
    let group = rig
        .codex
        .group("tenant", GroupOptions::new().token_budget(1));
    let other = start(
        &rig.thread,
        &started().say("ready").wait_for(rig.path("go")).complete(),
    );
    let spender = start(&thread_in(&rig, &group), &started().use_tokens().hang());
    assert_error(
        spender.wait_blocking(),
        ErrorKind::BudgetExceeded,
        "the group's",
    );
    rig.open("go");
    other.wait_blocking().unwrap();
}

#[test]
fn a_rate_limit_holds_back_its_own_group_and_takes_no_slot_from_the_others() {
    let hour = Duration::from_secs(3600);
    let policy = RetryPolicy::new(2).initial_backoff(hour).max_backoff(hour);
    for policy in [policy.clone(), policy.wait_out_outages(hour * 2)] {
        let rig = Rig::with(|options| options.max_running_turns(1));
        let group = rig.codex.group("limited", GroupOptions::new());
        let prompt = Script::new().start().rate_limit().to_prompt();
        let _limited = start_with(
            &thread_in(&rig, &group),
            prompt,
            TurnOptions::new().retry(policy),
        );
        rig.wait_for_backoff();
        let _held =
            [0, 1].map(|_| start_with(&thread_in(&rig, &group), "held", TurnOptions::new()));

        run(&rig.thread, "free").unwrap();
        run(&rig.thread, "free").unwrap();
        assert_eq!(rig.prompts()[1..], ["free", "free"]);
    }
}

#[test]
fn a_group_that_cannot_run_a_turn_is_refused() {
    let (rig, other) = (Rig::new(), Rig::new());
    let foreign = other.codex.group("a", GroupOptions::new());
    let closed = rig
        .codex
        .group("b", GroupOptions::new().max_running_turns(0));
    for (group, cause) in [
        (foreign, "another Codex"),
        (closed, "max_running_turns of 0"),
    ] {
        assert_error(
            run(&thread_in(&rig, &group), "no"),
            ErrorKind::InvalidInput,
            cause,
        );
    }
}

#[test]
fn a_groups_limits_and_budget_can_be_changed_while_its_turns_wait_and_run() {
    let rig = Rig::with(|options| options.transport(Transport::AppServer));
    let limits = GroupOptions::new()
        .max_running_turns(1)
        .max_waiting_turns(1);
    let group = rig.codex.group("acme", limits);
    let begin = || {
        let thread = rig.codex.start_thread(ThreadOptions::new().group(&group));
        let script = started().say("ready").use_tokens().use_tokens().hang();
        thread.run_streamed(script.to_prompt(), TurnOptions::new(), Callbacks::new())
    };
    let mut turns = vec![begin().unwrap(), begin().unwrap()];
    assert_eq!(begin().unwrap_err().kind(), ErrorKind::Overloaded);
    group.set_max_waiting_turns(2);
    turns.push(begin().unwrap());
    group.set_max_running_turns(3);
    wait_until("all three have spent", || {
        group.spend().usage.total_tokens() == 660
    });

    group.set_token_budget(Some(100));
    for turn in turns {
        assert_eq!(
            turn.wait_blocking().unwrap_err().kind(),
            ErrorKind::BudgetExceeded
        );
    }
    assert_eq!(begin().unwrap_err().kind(), ErrorKind::BudgetExceeded);
    group.set_token_budget(None);
    assert!(begin().is_ok());
}

#[test]
fn a_turn_that_has_lent_its_slot_goes_on_only_once_it_has_one_again() {
    let rig = Rig::with(|options| options.transport(Transport::AppServer).max_running_turns(1));
    let asking = started().ask_approval("ls").say("went on").complete();
    let first = start(
        &rig.codex
            .start_thread(ThreadOptions::new().hold_approvals()),
        &asking,
    );
    let second = start(&rig.thread, &hanging());
    rig.hear(&second);
    let third = start(&rig.another_thread(), &hanging());

    assert!(first.decide(&first.pending_approvals()[0].id, Decision::Accept));
    let stage = || rig.codex.snapshot().running[0].stage;
    wait_until("it waits for a slot", || stage() == Stage::AwaitingHandler);
    second.cancel();
    assert_eq!(first.wait_blocking().unwrap().final_response(), "went on");
    rig.hear(&third);
}

#[test]
fn a_turn_that_a_tool_asks_for_goes_before_the_waiting_ones_even_if_the_queue_is_full() {
    let rig = Rig::with(|options| {
        options
            .transport(Transport::AppServer)
            .max_running_turns(1)
            .max_waiting_turns(1)
    });
    let worker = rig.thread.clone();
    let delegate = Tool::new("delegate", "", json!({}), move |_| {
        let turn = start_with(&worker, "worker", TurnOptions::new());
        async move { Ok(turn.await.unwrap().final_response().to_owned()) }
    });
    let script = started()
        .wait_for(rig.path("go"))
        .call_tool("delegate", json!({}))
        .complete();
    let planner = start(
        &rig.codex.start_thread(ThreadOptions::new().tool(delegate)),
        &script,
    );
    let next = start_with(&rig.another_thread(), "next", TurnOptions::new());
    rig.open("go");
    planner.wait_blocking().unwrap();
    next.wait_blocking().unwrap();
    assert_eq!(rig.prompts()[1..], ["worker", "next"]);
}
