//! Runs the contenders in turn, round after round, and prints the medians. See
//! `scripts/bench`.

mod branches;
mod chart;
mod cluster;
mod command_line;
mod plan;
mod real_cli;
mod table;

use std::collections::BTreeMap;
use std::{env, fs};

use codex_supervisor_benches::percentile;

/// Medians by `workload/contender/metric`.
pub type Results = BTreeMap<String, f64>;

/// These take minutes, and get only one round.
const SLOW_WORKLOADS: [&str; 3] = ["branches-1000", "branches-x10", "cluster-"];

fn main() {
    let filters: Vec<_> = env::args().skip(1).collect();
    let rounds = env::var("ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let mut cases = plan::cases();
    cases.retain(|case| {
        filters.is_empty() || filters.iter().any(|filter| case.name.starts_with(filter))
    });

    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for round in 1..=rounds {
        for case in &cases {
            let metrics = (case.measure)();
            eprintln!("round {round}: {} {metrics:.2?}", case.name);
            for (metric, value) in metrics {
                samples
                    .entry(format!("{}/{metric}", case.name))
                    .or_default()
                    .push(value);
            }
        }
        cases.retain(|case| {
            !SLOW_WORKLOADS
                .iter()
                .any(|name| case.name.starts_with(name))
        });
        // So that nobody always runs after the same neighbour.
        cases.reverse();
    }

    let results: Results = samples
        .into_iter()
        .map(|(name, values)| (name, percentile(values, 50)))
        .collect();
    print!("{}", table::markdown(&results));
    if chart::has_all_figures(&results) {
        fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg"),
            chart::svg(&results),
        )
        .unwrap();
    }
}
