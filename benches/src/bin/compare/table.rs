//! The results as the tables of `docs/performance.md`. A figure that was not measured is NaN, and its row is left out.

use crate::plan::{OURS, RUST_PEERS, TYPESCRIPT};
use crate::{Results, branches, real_cli};

/// To three significant digits.
pub fn figure(value: f64) -> String {
    let (scaled, unit) = match value.abs() {
        1e6.. => (value / 1e6, " M"),
        1e4.. => (value / 1e3, " k"),
        _ => (value, ""),
    };
    let decimals = [100.0, 10.0]
        .iter()
        .filter(|&&limit| scaled.abs() < limit)
        .count();
    format!("{scaled:.decimals$}{unit}")
}

pub fn markdown(results: &Results) -> String {
    let figures = Figures(results);
    let tables = [
        on_the_real_cli(&figures),
        checked_branches(&figures),
        workers(&figures),
        own_cost(&figures),
        growth(&figures),
    ];
    tables.concat()
}

struct Figures<'a>(&'a Results);

impl Figures<'_> {
    fn of(&self, workload: &str, who: &str, metric: &str) -> f64 {
        let name = format!("{workload}/{who}/{metric}");
        self.0.get(&name).copied().unwrap_or(f64::NAN)
    }

    fn ours(&self, workload: &str, metric: &str) -> f64 {
        self.of(workload, OURS, metric)
    }

    fn peers(&self, workload: &str, metric: &str) -> impl Iterator<Item = f64> + use<> {
        RUST_PEERS
            .map(|peer| self.of(workload, peer, metric))
            .into_iter()
    }
}

/// It is empty if no row has been measured.
fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let measured = rows.into_iter().filter(|row| !row.contains("NaN"));
    let rows: String = measured.map(|row| format!("| {row} |\n")).collect();
    if rows.is_empty() {
        return rows;
    }
    let alignments = "--:|".repeat(header.matches('|').count());
    format!("| {header} |\n|---|{alignments}\n{rows}\n")
}

fn with_ratio(label: &str, value: f64, other: f64) -> String {
    format!(
        "{label} | {} | {} | {:.2}×",
        figure(value),
        figure(other),
        value / other
    )
}

fn on_the_real_cli(figures: &Figures<'_>) -> String {
    let rows = real_cli::CONTENDERS.map(|who| {
        let cells = [
            ("real-turns", "cpu"),
            ("real-turns", "wall"),
            ("real-64", "pss"),
            ("real-1000", "pss"),
        ];
        let cells = cells.map(|(workload, metric)| figure(figures.of(workload, who, metric)));
        let is_measured = cells.iter().any(|cell| cell != "NaN");
        let row = format!("{} | {}", real_cli::label_of(who), cells.join(" | "));
        if is_measured {
            row.replace("NaN", "")
        } else {
            row
        }
    });
    table(
        "Contender | 32 threads of four turns: CPU, s | Wall, s | 64 turns in flight, MiB | 1,000 in flight, MiB",
        rows,
    )
}

fn checked_branches(figures: &Figures<'_>) -> String {
    let rows = [
        ("100 files", "branches-serial"),
        ("20,000 files", "warm-files"),
        ("20,000 files, and a set-up of 30,000 more", "warm-setup"),
    ];
    let rows = rows.map(|(label, workload)| {
        let plain_git = figures.of(workload, branches::PLAIN_GIT, "cpu-millis");
        with_ratio(label, figures.ours(workload, "cpu-millis"), plain_git)
    });
    table("Repository | Ours, CPU ms a task | Plain Git | Ratio", rows)
}

fn workers(figures: &Figures<'_>) -> String {
    let rows = [
        ("One worker, tasks a minute", "cluster-1", "per-minute"),
        ("Four workers, tasks a minute", "cluster-4", "per-minute"),
        (
            "One task at a time with an agent that takes no time, wall ms a task",
            "cluster-serial",
            "millis",
        ),
        (
            "CPU ms for such a task, of the run, the worker and both servers",
            "cluster-serial",
            "cpu-millis",
        ),
    ];
    let rows = rows.map(|(label, workload, metric)| {
        format!("{label} | {}", figure(figures.ours(workload, metric)))
    });
    table("Workload | Result", rows)
}

fn own_cost(figures: &Figures<'_>) -> String {
    let ours = |workload: &str, metric| figures.ours(workload, metric);
    let fastest = |workload| figures.peers(workload, "rate").fold(f64::NAN, f64::max);
    let mut rows = Vec::new();
    let mut compare = |label: &str, value: f64, name: &str, other: f64| {
        rows.push(format!(
            "{label} | {} | {}, {name} | {:.2}×",
            figure(value),
            figure(other),
            value / other
        ));
    };

    for (at_once, workload) in [(8, "turns-at-8"), (64, "turns"), (256, "turns-at-256")] {
        let label = format!("Short turns, {at_once} at once, turns/s");
        compare(
            &label,
            ours(workload, "rate"),
            "best peer",
            fastest(workload),
        );
    }
    let (label, with_heap) = (
        "Short turns in a host with 2 GiB of heap, turns/s",
        ours("heap", "rate"),
    );
    compare(
        label,
        with_heap,
        TYPESCRIPT,
        figures.of("heap", TYPESCRIPT, "rate"),
    );
    compare(
        "One long turn, events/s",
        ours("events", "rate"),
        "best peer",
        fastest("events"),
    );
    let smallest = figures.peers("in-flight", "rss").fold(f64::NAN, f64::min);
    compare(
        "1,000 turns in flight, MiB",
        ours("in-flight", "rss"),
        "best peer",
        smallest,
    );
    compare(
        "1,000 turns in flight, OS threads",
        ours("in-flight", "threads"),
        "with 100 turns",
        ours("in-flight-100", "threads"),
    );

    let mut deliveries = vec![
        (
            "64 turns to 16 subscribers, events/s received".to_owned(),
            "fleet".to_owned(),
            "rate",
        ),
        (
            "64 turns to 16 subscribers, events a CPU-second".to_owned(),
            "fleet".to_owned(),
            "cpu-rate",
        ),
    ];
    let counts = [1, 64, 1000];
    deliveries.extend(counts.map(|count| {
        (
            format!("Bursts to {count}, events/s received"),
            format!("bursts-{count}"),
            "rate",
        )
    }));
    deliveries.extend(counts.map(|count| {
        (
            format!("Paced to {count}, p99 µs"),
            format!("paced-{count}"),
            "p99",
        )
    }));
    for (label, workload, metric) in deliveries {
        compare(
            &label,
            ours(&workload, metric),
            "broadcast",
            figures.of(&workload, "broadcast", metric),
        );
    }
    compare(
        "Cancel beside 64 floods, p99 ms",
        ours("cancel-flooded", "p99"),
        "with no flood",
        ours("cancel", "p99"),
    );

    let journal_millis = ours("tasks-serial-kept", "millis") - ours("tasks-serial", "millis");
    for (label, value) in [
        (
            "Clean-up after a host with 64 turns is killed, ms",
            ours("host-death", "millis"),
        ),
        ("Journal, ms added to a turn", journal_millis),
        (
            "10,000 tasks with `--state`, peak MiB",
            ours("tasks-x10", "rss"),
        ),
    ] {
        rows.push(format!("{label} | {} | |", figure(value)));
    }
    table("Workload | Ours | Against | Ratio", rows)
}

fn growth(figures: &Figures<'_>) -> String {
    let rows = [
        (
            "10,000 tasks with `--state`, ms each",
            "tasks-x10",
            "tasks",
            "millis",
        ),
        (
            "10,000 branches with dependencies, ms each",
            "branches-x10",
            "branches-1000",
            "millis",
        ),
        ("50,000 short turns, turns/s", "turns-x10", "turns", "rate"),
        ("5,000,000 events, events/s", "events-x10", "events", "rate"),
        (
            "10,000 subscribers, events/s received",
            "bursts-x10",
            "bursts-1000",
            "rate",
        ),
        (
            "1,000,000 idle threads, KiB each",
            "idle-x10",
            "idle",
            "kib",
        ),
        (
            "1,000,000 idle threads, µs to start each",
            "idle-x10",
            "idle",
            "micros",
        ),
    ];
    let rows = rows.map(|(label, large, small, metric)| {
        with_ratio(
            label,
            figures.ours(large, metric),
            figures.ours(small, metric),
        )
    });
    table(
        "Workload | At that size | At a tenth of the size | Ratio",
        rows,
    )
}
