//! One turn's events to many subscribers: our actors, or a task each on `tokio::sync::broadcast`.
//! Both sides use the same decoder and one thread a core for their subscribers.

use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use actix::{Actor, Arbiter, Context, Handler, Recipient, System};
use codex_supervisor::{Codex, CodexOptions, Delivery, Item, ThreadOptions, TurnOptions, WhenSlow};
use codex_supervisor_benches::{MODE, clock, percentile, sibling};
use rustix::time::ClockId;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::{broadcast, mpsc::UnboundedSender};

use crate::{clients, protocol, wire};

/// What one subscriber has seen.
#[derive(Clone, Default)]
struct Tally {
    is_paced: bool,
    messages: usize,
    micros: Vec<f64>,
}

impl Tally {
    fn see(&mut self, text: &str) {
        self.messages += 1;
        if self.is_paced {
            self.micros.push(
                (clock(ClockId::Monotonic).as_nanos() - text.parse::<u128>().unwrap()) as f64 / 1e3,
            );
        }
        black_box(text);
    }
}

pub async fn measure(who: &str, subscribers: usize, events: usize) -> Value {
    let tally = Tally {
        is_paced: std::env::var(MODE).unwrap().starts_with("paced"),
        ..Tally::default()
    };
    let (done, mut finished) = tokio::sync::mpsc::unbounded_channel();
    let tallies = vec![tally; subscribers];
    let start = if who == "broadcast" {
        baseline(tallies, events, done).await
    } else {
        ours(tallies, done).await
    };
    let mut micros = Vec::new();
    for _ in 0..subscribers {
        let mut tally: Tally = finished.recv().await.unwrap();
        assert_eq!(tally.messages, events);
        micros.append(&mut tally.micros);
    }
    let rate = (subscribers * events) as f64 / start.elapsed().as_secs_f64();
    if micros.is_empty() {
        json!({"rate": rate})
    } else {
        json!({"p99": percentile(micros, 99)})
    }
}

/// The channel has room for every event, so that nothing is lost and the sender never waits.
async fn baseline(tallies: Vec<Tally>, events: usize, done: UnboundedSender<Tally>) -> Instant {
    let sender = broadcast::Sender::<Arc<protocol::Event>>::new(events + 3);
    for mut tally in tallies {
        let (mut receiver, done) = (sender.subscribe(), done.clone());
        tokio::spawn(async move {
            while let Ok(event) = receiver.recv().await {
                if let Some(protocol::Item::AgentMessage(message)) = event.item() {
                    tally.see(&message.text);
                }
            }
            done.send(tally)
        });
    }
    let start = Instant::now();
    let read = tokio::spawn(async move {
        let mut child = clients::spawn(sibling("cheap-codex")).await;
        let (mut stdout, mut buffer) = (child.stdout.take().unwrap(), Vec::with_capacity(64 << 10));
        let (mut decoder, mut batch) = (wire::Decoder::new(1 << 20), Vec::new());
        while stdout.read_buf(&mut buffer).await.unwrap() > 0 {
            decoder.feed(&buffer, &mut batch).unwrap();
            buffer.clear();
            batch
                .drain(..)
                .for_each(|event| assert!(sender.send(Arc::new(event)).is_ok()));
        }
        assert!(child.wait().await.unwrap().success());
    });
    read.await.map(|()| start).unwrap()
}

struct Subscriber(Tally, UnboundedSender<Tally>);

impl Actor for Subscriber {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Subscriber {
    type Result = ();

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) {
        for event in delivery.events() {
            if let Some(Item::AgentMessage(message)) = event.item() {
                self.0.see(&message.text);
            }
        }
        if delivery.outcome().is_some() {
            let _ = self.1.send(std::mem::take(&mut self.0));
        }
    }
}

async fn ours(tallies: Vec<Tally>, done: UnboundedSender<Tally>) -> Instant {
    let (started, actors) = mpsc::channel::<Recipient<Delivery>>();
    std::thread::spawn(move || {
        let system = System::new();
        let arbiters: Vec<_> = (0..std::thread::available_parallelism().unwrap().get())
            .map(|_| Arbiter::new())
            .collect();
        for (tally, arbiter) in tallies.into_iter().zip(arbiters.iter().cycle()) {
            let (started, done) = (started.clone(), done.clone());
            arbiter.spawn_fn(move || {
                started
                    .send(Subscriber(tally, done).start().recipient())
                    .unwrap()
            });
        }
        drop(started);
        system.run()
    });
    let codex = Codex::new(CodexOptions::new().codex_path(sibling("cheap-codex"))).unwrap();
    let thread = codex.start_thread(ThreadOptions::new());
    let _subscriptions: Vec<_> = actors
        .iter()
        .map(|actor| thread.subscribe(actor, WhenSlow::Wait))
        .collect();
    let start = Instant::now();
    thread
        .run_with("go", TurnOptions::new().keep_items(false))
        .await
        .map(|_| start)
        .unwrap()
}
