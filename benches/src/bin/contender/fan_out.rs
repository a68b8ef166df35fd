//! The events of one turn or of many, to many subscribers: our actors, or a task each on `tokio::sync::broadcast`.
//! Both sides use the same decoder and one thread a core for their subscribers.

use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use actix::{Actor, Arbiter, Context, Handler, Recipient, System};
use codex_supervisor::{Codex, CodexOptions, Delivery, Item, ThreadOptions, TurnOptions, WhenSlow};
use codex_supervisor_benches::{MODE, clock, percentile, sibling};
use futures_util::future::try_join_all;
use rustix::time::ClockId;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::{broadcast, mpsc::UnboundedSender};

use crate::{clients, protocol, wire};

#[derive(Clone, Copy)]
pub struct Load {
    pub subscribers: usize,
    /// They all run at once.
    pub turns: usize,
    /// Each turn has this many, and three that begin and end it.
    pub events: usize,
}

/// What one subscriber has seen.
#[derive(Clone, Default)]
struct Tally {
    is_paced: bool,
    events: usize,
    micros: Vec<f64>,
}

impl Tally {
    /// `message` is the event's text, if it is an agent's message.
    fn see(&mut self, message: Option<&str>) {
        self.events += 1;
        if self.is_paced
            && let Some(text) = message
        {
            let nanos = clock(ClockId::Monotonic).as_nanos() - text.parse::<u128>().unwrap();
            self.micros.push(nanos as f64 / 1e3);
        }
        black_box(message);
    }
}

pub async fn measure(who: &str, load: Load) -> Value {
    let tally = Tally {
        is_paced: std::env::var(MODE).unwrap().starts_with("paced"),
        ..Tally::default()
    };
    let (done, mut finished) = tokio::sync::mpsc::unbounded_channel();
    let tallies = vec![tally; load.subscribers];
    let cpu_before = clock(ClockId::ProcessCPUTime);
    let start = if who == "broadcast" {
        baseline(tallies, load, done).await
    } else {
        ours(tallies, load.turns, done).await
    };
    let mut micros = Vec::new();
    for _ in 0..load.subscribers {
        let mut tally: Tally = finished.recv().await.unwrap();
        assert_eq!(tally.events, load.turns * (load.events + 3));
        micros.append(&mut tally.micros);
    }
    if !micros.is_empty() {
        return json!({"p99": percentile(micros, 99)});
    }
    let received = (load.subscribers * load.turns * load.events) as f64;
    let cpu_time = clock(ClockId::ProcessCPUTime) - cpu_before;
    json!({
        "rate": received / start.elapsed().as_secs_f64(),
        "cpu-rate": received / cpu_time.as_secs_f64(),
    })
}

/// The channel has room for every event, so that nothing is lost and the sender never waits.
async fn baseline(tallies: Vec<Tally>, load: Load, done: UnboundedSender<Tally>) -> Instant {
    let sender = broadcast::Sender::<Arc<protocol::Event>>::new(load.turns * (load.events + 3));
    for mut tally in tallies {
        let (mut receiver, done) = (sender.subscribe(), done.clone());
        tokio::spawn(async move {
            while let Ok(event) = receiver.recv().await {
                match event.item() {
                    Some(protocol::Item::AgentMessage(message)) => tally.see(Some(&message.text)),
                    _ => tally.see(None),
                }
            }
            done.send(tally)
        });
    }
    let start = Instant::now();
    let turns = (0..load.turns).map(|_| tokio::spawn(broadcast_turn(sender.clone())));
    try_join_all(turns).await.unwrap();
    start
}

async fn broadcast_turn(sender: broadcast::Sender<Arc<protocol::Event>>) {
    let mut child = clients::spawn(sibling("cheap-codex")).await;
    let (mut stdout, mut buffer) = (child.stdout.take().unwrap(), Vec::with_capacity(64 << 10));
    let (mut decoder, mut batch) = (wire::Decoder::new(1 << 20), Vec::new());
    while stdout.read_buf(&mut buffer).await.unwrap() > 0 {
        decoder.feed(&buffer, &mut batch).unwrap();
        buffer.clear();
        for event in batch.drain(..) {
            assert!(sender.send(Arc::new(event)).is_ok());
        }
    }
    assert!(child.wait().await.unwrap().success());
}

struct Subscriber {
    tally: Tally,
    open_turns: usize,
    done: UnboundedSender<Tally>,
}

impl Actor for Subscriber {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Subscriber {
    type Result = ();

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) {
        for event in delivery.events() {
            match event.item() {
                Some(Item::AgentMessage(message)) => self.tally.see(Some(&message.text)),
                _ => self.tally.see(None),
            }
        }
        if delivery.outcome().is_some() {
            self.open_turns -= 1;
            if self.open_turns == 0 {
                let _ = self.done.send(std::mem::take(&mut self.tally));
            }
        }
    }
}

async fn ours(tallies: Vec<Tally>, turns: usize, done: UnboundedSender<Tally>) -> Instant {
    let (started, actors) = mpsc::channel::<Recipient<Delivery>>();
    std::thread::spawn(move || {
        let system = System::new();
        let arbiters: Vec<_> = (0..std::thread::available_parallelism().unwrap().get())
            .map(|_| Arbiter::new())
            .collect();
        for (tally, arbiter) in tallies.into_iter().zip(arbiters.iter().cycle()) {
            let started = started.clone();
            let subscriber = Subscriber {
                tally,
                open_turns: turns,
                done: done.clone(),
            };
            arbiter.spawn_fn(move || started.send(subscriber.start().recipient()).unwrap());
        }
        drop(started);
        system.run()
    });
    let codex = Codex::new(CodexOptions::new().codex_path(sibling("cheap-codex"))).unwrap();
    let subscribe = |actor| codex.subscribe(actor, WhenSlow::Wait);
    let _subscriptions: Vec<_> = actors.iter().map(subscribe).collect();
    let start = Instant::now();
    let run = async |_| {
        let thread = codex.start_thread(ThreadOptions::new());
        thread
            .run_with("go", TurnOptions::new().keep_items(false))
            .await
    };
    try_join_all((0..turns).map(run)).await.unwrap();
    start
}
