use std::sync::mpsc;

use actix::{Actor, ActorContext, Context, Handler, Recipient, System};
use codex_supervisor::{Delivery, ErrorKind, ThreadOptions, WhenSlow};
use futures_util::StreamExt;

use crate::rig::{Rig, assert_error, flood, run, start, started};
use crate::support::{PATIENCE, wait_until};

type React = Box<dyn FnMut(Delivery, &mut Context<Probe>) + Send>;

struct Probe(React);

impl Actor for Probe {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Probe {
    type Result = ();

    fn handle(&mut self, delivery: Delivery, ctx: &mut Context<Self>) {
        (self.0)(delivery, ctx);
    }
}

/// An actor on a system of its own, which lives as long as the test process.
fn probe(react: impl FnMut(Delivery, &mut Context<Probe>) + Send + 'static) -> Recipient<Delivery> {
    let (address, started) = mpsc::channel();
    std::thread::spawn(move || {
        let system = System::new();
        system.block_on(async {
            address
                .send(Probe(Box::new(react)).start().recipient())
                .unwrap()
        });
        system.run()
    });
    started.recv().unwrap()
}

/// An actor that keeps every delivery, but handles none until the sender is dropped.
fn recorder() -> (
    Recipient<Delivery>,
    mpsc::Sender<()>,
    mpsc::Receiver<Delivery>,
) {
    let ((release, released), (record, recorded)) = (mpsc::channel(), mpsc::channel());
    let actor = probe(move |delivery, _| drop((released.recv(), record.send(delivery))));
    (actor, release, recorded)
}

/// Reads up to an ending, and returns the numbers of events delivered and missed.
fn tally(recorded: &mpsc::Receiver<Delivery>) -> (u64, u64) {
    let mut kept = vec![recorded.recv_timeout(PATIENCE).unwrap()];
    while kept.last().unwrap().outcome().is_none() {
        kept.push(recorded.recv_timeout(PATIENCE).unwrap());
    }
    (
        kept.iter()
            .map(|delivery| delivery.events().len() as u64)
            .sum(),
        kept.iter().map(Delivery::missed).sum(),
    )
}

#[test]
fn a_threads_subscriber_hears_that_thread_and_a_clients_hears_all() {
    let rig = Rig::new().on_thread(|codex| codex.start_thread(ThreadOptions::new().label("mine")));
    let ((one, _, heard_by_one), (all, _, heard_by_all)) = (recorder(), recorder());
    let _subscriptions = [
        rig.thread.subscribe(one, WhenSlow::Wait),
        rig.codex.subscribe(all, WhenSlow::Wait),
    ];
    run(&rig.another_thread(), "other").unwrap();
    run(&rig.thread, "mine").unwrap();
    assert_eq!([tally(&heard_by_all), tally(&heard_by_all)], [(4, 0); 2]);
    let first = heard_by_one.recv().unwrap();
    assert_eq!(
        (first.thread_id(), first.label(), first.attempt()),
        (rig.thread.id().as_ref(), Some("mine"), 1)
    );
}

#[test]
fn dropping_a_subscription_unsubscribes() {
    let rig = Rig::new();
    let (actor, _, recorded) = recorder();
    drop(rig.thread.subscribe(actor, WhenSlow::Wait));
    run(&rig.thread, "unheard").unwrap();
    assert_eq!(recorded.recv().unwrap_err(), mpsc::RecvError);
}

#[test]
fn a_stalled_wait_subscriber_holds_the_turn_back_and_loses_nothing() {
    let rig = Rig::new();
    let (actor, release, recorded) = recorder();
    let _subscription = rig.thread.subscribe(actor, WhenSlow::Wait);
    let turn = start(&rig.thread, &flood(started(), 10_000).complete());
    run(
        &rig.another_thread(),
        flood(started(), 30_000).complete().to_prompt(),
    )
    .unwrap();
    assert!(turn.is_running());
    drop(release);
    assert_eq!(tally(&recorded), (10_003, 0));
    rig.finish(&turn).unwrap();
}

#[test]
fn cancel_works_while_a_wait_subscriber_is_stalled() {
    let rig = Rig::new();
    let (actor, release, recorded) = recorder();
    let subscription = rig.thread.subscribe(actor, WhenSlow::Wait);
    let turn = start(&rig.thread, &flood(started(), u64::MAX));
    rig.hear(&turn);
    turn.cancel();
    assert_error(turn.wait_blocking(), ErrorKind::Cancelled, "");
    drop(release);
    assert!(
        tally(&recorded).0 < 1300,
        "more than the window was in flight"
    );
    drop(subscription);
    rig.assert_clean();
}

#[test]
fn a_stalled_skip_subscriber_slows_nothing_and_learns_what_it_missed_even_after_the_client_is_gone()
{
    let rig = Rig::new();
    let (actor, release, recorded) = recorder();
    let subscription = rig.codex.subscribe(actor, WhenSlow::Skip);
    run(&rig.thread, flood(started(), 10_000).complete().to_prompt()).unwrap();
    drop((rig, subscription, release));
    let (delivered, missed) = tally(&recorded);
    assert_eq!(delivered + missed, 10_003);
    assert!(delivered < 1300, "{delivered}");
}

#[test]
fn a_skip_subscriber_that_is_far_behind_gets_each_outcome_abridged_until_it_catches_up() {
    let rig = Rig::new();
    let (actor, release, recorded) = recorder();
    let _subscription = rig.codex.subscribe(actor, WhenSlow::Skip);
    let large = || flood(started(), 6000);
    for script in [
        large().complete(),
        large().complete(),
        large().complete(),
        large().complete(),
        large().fail("no"),
    ] {
        let _ = run(&rig.thread, script.to_prompt());
    }
    drop(release);
    let next_ending = || {
        recorded
            .iter()
            .find(|delivery| delivery.outcome().is_some())
            .unwrap()
    };
    let endings = [(); 5].map(|()| next_ending());
    assert_eq!(
        endings.each_ref().map(Delivery::is_abridged),
        [false, false, false, true, true]
    );

    let [whole, abridged] = [2, 3].map(|index| endings[index].outcome().unwrap().unwrap());
    assert_eq!((whole.items().len(), abridged.items().len()), (6000, 0));
    assert_eq!(
        (abridged.final_response().chars().count(), abridged.usage()),
        (301, whole.usage())
    );
    let error = endings[4].outcome().unwrap().unwrap_err();
    assert_eq!(
        (error.kind(), error.partial_items().len()),
        (ErrorKind::TurnFailed, 0)
    );

    wait_until("outcomes are whole again", || {
        run(&rig.thread, "go").is_ok() && !next_ending().is_abridged()
    });
}

#[test]
fn a_subscriber_that_stops_or_panics_is_dropped() {
    let rig = Rig::new();
    let (steady, _, recorded) = recorder();
    let actors = [
        probe(|_, ctx| ctx.stop()),
        probe(|_, _| panic!("in a subscriber")),
        steady,
    ];
    let _subscriptions = actors.map(|actor| rig.thread.subscribe(actor, WhenSlow::Wait));
    rig.play(flood(started(), 5000).complete()).unwrap();
    assert_eq!(tally(&recorded), (5003, 0));
}

#[test]
fn dropping_a_stalled_stream_lets_the_turn_go_on() {
    let rig = Rig::new();
    let events = rig.thread.events(WhenSlow::Wait);
    let turn = rig.start(flood(started(), 5000).complete());
    rig.hear(&turn);
    drop(events);
    rig.finish(&turn).unwrap();
}

#[tokio::test]
async fn a_stream_ends_when_its_thread_is_gone_or_the_client_shuts_down() {
    let rig = Rig::new();
    let thread = rig.another_thread();
    let (of_thread, of_client) = (
        thread.events(WhenSlow::Wait),
        rig.codex.events(WhenSlow::Wait),
    );
    start(&thread, &started().say("last words").complete()).detach();
    drop(thread);
    let deliveries: Vec<_> = of_thread.collect().await;
    assert_eq!(
        deliveries
            .last()
            .unwrap()
            .outcome()
            .unwrap()
            .unwrap()
            .final_response(),
        "last words"
    );
    rig.codex.shutdown().await;
    assert_eq!(of_client.count().await, deliveries.len());
}
