//! A user's actors as the callers, the tools and the approvers of a thread.

use actix::{Actor, AtomicResponse, Context, Handler, Message, MessageResult, WrapFuture};
use codex_supervisor::message::{Approve, CallTool, Cancel, Run, Steer};
use codex_supervisor::testing::Script;
use codex_supervisor::{
    ApprovalRequest, CallContext, Decision, Delivery, ErrorKind, Item, Thread, ThreadOptions, Tool,
    Transport, TurnOptions, WhenSlow,
};
use serde_json::json;

use crate::logger::{LOG, Logger};
use crate::rig::{Rig, assert_error, flood, hanging, run_with, started};
use crate::support::{host, wait_until};

fn live_rig() -> Rig {
    Rig::with(|options| options.transport(Transport::AppServer))
}

#[tokio::test]
async fn a_thread_takes_run_steer_and_cancel_in_order_through_recipients() {
    let rig = live_rig();
    let address = rig.thread.address();
    let (run, steer) = (
        address.clone().recipient::<Run>(),
        address.clone().recipient::<Steer>(),
    );
    assert_error(
        steer.send(Steer::new("Early.")).await.unwrap(),
        ErrorKind::TurnEnded,
        "no turn",
    );
    assert!(!address.send(Cancel).await.unwrap());

    let script = started().wait_for_correction().say("steered").complete();
    let outcome = run.send(Run::new(script.to_prompt()));
    let second = run.send(Run::new("second"));
    steer.send(Steer::new("Go left.")).await.unwrap().unwrap();
    assert_eq!(outcome.await.unwrap().unwrap().final_response(), "steered");
    assert_error(second.await.unwrap(), ErrorKind::Busy, "busy");
    assert_eq!(rig.calls()[0].corrections, ["Go left."]);

    let outcome = run.send(Run::new(hanging().to_prompt()));
    assert!(address.send(Cancel).await.unwrap());
    assert_error(
        outcome.await.unwrap(),
        ErrorKind::Cancelled,
        "by the caller",
    );
}

#[test]
fn messages_that_are_sent_before_the_last_address_is_dropped_are_all_carried_out() {
    let rig = Rig::new();
    rig.codex.set_max_running_turns(0);
    let thread = rig
        .codex
        .start_thread(ThreadOptions::new().queue_turns(1000));
    let address = thread.address();
    for _ in 0..1000 {
        address.do_send(Run::new("go"));
    }
    drop((address, thread));
    wait_until("all have been asked for", || {
        rig.codex.snapshot().waiting.len() == 1000
    });
    drop(rig.codex.drain());
}

struct Helper;

impl Actor for Helper {
    type Context = Context<Self>;
}

impl Handler<CallTool> for Helper {
    type Result = Result<String, String>;

    fn handle(&mut self, call: CallTool, _: &mut Context<Self>) -> Self::Result {
        let label = call.context.label.unwrap_or_default();
        Ok(format!(
            "{} {} for {label}",
            call.tool, call.arguments["of"]
        ))
    }
}

impl Handler<Approve> for Helper {
    type Result = MessageResult<Approve>;

    fn handle(&mut self, asked: Approve, _: &mut Context<Self>) -> Self::Result {
        MessageResult(match asked.request {
            ApprovalRequest::Command { command, .. } if command == "ls" => Decision::Accept,
            _ => Decision::Decline,
        })
    }
}

#[actix::test]
async fn an_actor_can_be_a_tool_and_an_approver() {
    let rig = live_rig();
    let helper = Helper.start();
    let tool = Tool::from_actor("owner", "", json!({}), helper.clone().recipient());
    let options = ThreadOptions::new()
        .label("mine")
        .tool(tool)
        .approver(helper.recipient());
    let script = started()
        .call_tool("owner", json!({"of": 1}))
        .ask_approval("ls")
        .ask_approval("rm");
    let turn = rig
        .codex
        .start_thread(options)
        .run(script.complete().to_prompt())
        .await
        .unwrap();
    let [
        Item::ToolCall(call),
        Item::CommandExecution(ls),
        Item::CommandExecution(rm),
    ] = turn.items()
    else {
        panic!("{turn:?}")
    };
    assert_eq!(call.output.as_deref(), Some("owner 1 for mine"));
    assert_eq!((ls.exit_code, rm.exit_code), (Some(0), None));
}

#[actix::test]
async fn a_handler_can_be_tested_with_requests_that_are_built_or_read_from_json() {
    let helper = Helper.start();
    let context = CallContext::new("thread", "call");
    let sent = Approve::new(ApprovalRequest::command("ls"), context.clone());
    assert_eq!(json!(sent)["request"]["type"], "command");
    let read: Approve = serde_json::from_value(json!(sent)).unwrap();
    assert_eq!(helper.send(read).await.unwrap(), Decision::Accept);
    let tool = Tool::from_actor("owner", "", json!({}), helper.recipient());
    assert_eq!(
        tool.call(json!({"of": 2}), context).await.unwrap(),
        "owner 2 for "
    );
}

/// It waits for its own turn in such a way that it takes no deliveries.
struct Stubborn(Thread);

struct Work;

impl Message for Work {
    type Result = ();
}

impl Actor for Stubborn {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Stubborn {
    type Result = ();

    fn handle(&mut self, _: Delivery, _: &mut Context<Self>) {}
}

impl Handler<Work> for Stubborn {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, _: Work, _: &mut Context<Self>) -> Self::Result {
        let thread = self.0.clone();
        let turn = async move {
            drop(
                thread
                    .run(flood(started(), 5000).complete().to_prompt())
                    .await,
            )
        };
        AtomicResponse::new(Box::pin(turn.into_actor(self)))
    }
}

#[test]
fn the_snapshot_and_one_warning_name_the_subscriber_that_holds_a_turn_back() {
    let name = "actors::the_snapshot_and_one_warning_name_the_subscriber_that_holds_a_turn_back";
    host::alone(name, || {
        Logger::install("never logged");
        let rig = Rig::new();
        let system = actix::System::new();
        let arbiter = system.block_on(async { actix::Arbiter::new() });
        let thread = rig.thread.clone();
        let actor = Stubborn::start_in_arbiter(&arbiter.handle(), |_| Stubborn(thread));
        let _subscription = rig
            .thread
            .subscribe(actor.clone().recipient(), WhenSlow::Wait);
        actor.do_send(Work);

        let culprit = format!("the actor that was subscribed at {}:", file!());
        let warnings = || LOG.lock().unwrap().matches(&culprit).count();
        wait_until("it is named", || warnings() > 0);
        let status = rig.codex.snapshot().running.remove(0);
        assert!(status.held_back_by.unwrap().starts_with(&culprit));
        system.block_on(rig.codex.shutdown());
        assert_eq!(warnings(), 1);
    });
}

#[test]
fn a_tool_runs_in_its_turns_span_which_ends_with_the_model_the_outcome_and_the_tokens() {
    let name = "actors::a_tool_runs_in_its_turns_span_which_ends_with_the_model_the_outcome_and_the_tokens";
    host::alone(name, || {
        Logger::install("never logged");
        let rig = live_rig();
        let tool = Tool::new("note", "", json!({}), |_| async {
            tracing::info!("inside the tool");
            Ok(String::new())
        });
        let thread = rig
            .codex
            .start_thread(ThreadOptions::new().label("mine").tool(tool));
        let script: Script = started()
            .call_tool("note", json!({}))
            .use_tokens()
            .fail("No.");
        let error =
            run_with(&thread, script.to_prompt(), TurnOptions::new().model("m")).unwrap_err();
        assert_eq!(
            (error.usage().total_tokens(), error.thread_id()),
            (110, thread.id().as_ref())
        );

        let log = LOG.lock().unwrap().clone();
        let line_with = |text| log.lines().find(|line| line.contains(text)).unwrap();
        assert!(line_with("inside the tool").contains(r#""mine""#), "{log}");
        for field in [
            "model",
            r#""m""#,
            "outcome",
            "turn-failed",
            "input_tokens",
            "100",
        ] {
            assert!(line_with("turn ended").contains(field), "{field}: {log}");
        }
    });
}
