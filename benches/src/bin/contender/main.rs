//! `contender WHO WORKLOAD NUMBER...` makes one measurement in a fresh process, and prints it as
//! JSON. Each panics unless it has seen every event that it should.

mod alone;
mod clients;
mod fan_out;
#[allow(dead_code, unused_imports)]
#[path = "../../../../src/protocol/mod.rs"]
mod protocol;
mod real_cli;
mod turns;
#[allow(dead_code)]
#[path = "../../../../src/transport/exec/wire/mod.rs"]
mod wire;

use clients::Client;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (who, workload) = (args[0].as_str(), args[1].as_str());
    let numbers: Vec<usize> = args[2..]
        .iter()
        .map(|number| number.parse().unwrap())
        .collect();
    let result = tokio::runtime::Runtime::new().unwrap().block_on(async {
        match (workload, &numbers[..]) {
            ("turns", &[turns, heap_mib]) => {
                turns::many(Client::new(who), turns, 64, heap_mib).await
            }
            ("turns-at-once", &[turns, at_once]) => {
                turns::many(Client::with_slots(who, at_once), turns, at_once, 0).await
            }
            ("events", &[events]) => turns::long(Client::new(who), events).await,
            ("in-flight", &[turns]) => {
                turns::in_flight(Client::with_slots(who, turns), turns).await
            }
            ("subscribers", &[subscribers, turns, events]) => {
                let load = fan_out::Load {
                    subscribers,
                    turns,
                    events,
                };
                fan_out::measure(who, load).await
            }
            ("idle", &[threads]) => alone::idle(threads).await,
            ("cancel", &[floods]) => alone::cancel(floods).await,
            ("real", &[threads, turns]) => real_cli::converse(who, threads, turns).await,
            _ => panic!("no such workload: {args:?}"),
        }
    });
    println!("{result}");
}
