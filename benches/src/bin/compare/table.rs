//! The results as Markdown. A figure that was not measured is NaN, and its row is left out.

use crate::plan::{EVERYONE, OURS, RUST_PEERS, TYPESCRIPT};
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
    let of = |workload: &str, who: &str, metric: &str| {
        *results
            .get(&format!("{workload}/{who}/{metric}"))
            .unwrap_or(&f64::NAN)
    };
    let ours = |workload: &str, metric: &str| of(workload, OURS, metric);
    let peers = |workload, metric| {
        RUST_PEERS
            .map(|peer| of(workload, peer, metric))
            .into_iter()
    };
    let fastest = |workload| peers(workload, "rate").fold(f64::NAN, f64::max);

    let mut lines = vec![
        "| Contender | Turns/s | Events/s | RSS at 1,000 turns, MiB |".into(),
        "|---|--:|--:|--:|".into(),
    ];
    lines.extend(EVERYONE.map(|who| {
        let cells = [("turns", "rate"), ("events", "rate"), ("in-flight", "rss")]
            .map(|(load, metric)| figure(of(load, who, metric)));
        format!("| {who} | {} |", cells.join(" | ")).replace("NaN", "")
    }));
    lines.push(String::new());
    lines.push("| On the real CLI | CPU, s | Wall, s | MiB at 64 turns | MiB at 1,000 |".into());
    lines.push("|---|--:|--:|--:|--:|".into());
    lines.extend(real_cli::CONTENDERS.map(|who| {
        let columns = [
            ("real-turns", "cpu"),
            ("real-turns", "wall"),
            ("real-64", "pss"),
            ("real-1000", "pss"),
        ];
        let cells = columns.map(|(load, metric)| figure(of(load, who, metric)));
        format!("| {who} | {} |", cells.join(" | ")).replace("NaN", "")
    }));
    lines.extend(
        [
            "",
            "| Workload | Ours | Against | Ratio |",
            "|---|--:|---|--:|",
        ]
        .map(String::from),
    );

    let mut row = |workload: &str, value: f64, against: Option<(&str, f64)>| {
        let comparison = match against {
            Some((name, other)) => format!("{}, {name} | {:.2}×", figure(other), value / other),
            None => " | ".into(),
        };
        let line = format!("| {workload} | {} | {comparison} |", figure(value));
        if !line.contains("NaN") {
            lines.push(line);
        }
    };
    for (at_once, load) in [(8, "turns-at-8"), (256, "turns-at-256"), (64, "turns")] {
        row(
            &format!("Short turns, {at_once} at once, turns/s"),
            ours(load, "rate"),
            Some(("best peer", fastest(load))),
        );
    }
    row(
        "with 2 GiB of heap",
        ours("heap", "rate"),
        Some(("ours without", ours("turns", "rate"))),
    );
    row(
        "with 2 GiB of heap",
        ours("heap", "rate"),
        Some((TYPESCRIPT, of("heap", TYPESCRIPT, "rate"))),
    );
    row(
        "One long turn, events/s",
        ours("events", "rate"),
        Some(("best peer", fastest("events"))),
    );
    let smallest = peers("in-flight", "rss").fold(f64::NAN, f64::min);
    row(
        "1,000 turns in flight, MiB",
        ours("in-flight", "rss"),
        Some(("best peer", smallest)),
    );
    row(
        "OS threads",
        ours("in-flight", "threads"),
        Some(("at 100 turns", ours("in-flight-100", "threads"))),
    );
    for (what, metric) in [
        ("64 turns to 16 subscribers, events/s received", "rate"),
        ("The same, events a CPU-second", "cpu-rate"),
    ] {
        row(
            what,
            ours("fleet", metric),
            Some(("broadcast", of("fleet", "broadcast", metric))),
        );
    }
    for count in [1, 64, 1000] {
        let load = format!("bursts-{count}");
        row(
            &format!("Bursts to {count}, events/s received"),
            ours(&load, "rate"),
            Some(("broadcast", of(&load, "broadcast", "rate"))),
        );
    }
    for count in [1, 64, 1000] {
        let load = format!("paced-{count}");
        row(
            &format!("Paced to {count}, p99 µs"),
            ours(&load, "p99"),
            Some(("broadcast", of(&load, "broadcast", "p99"))),
        );
    }
    row("100,000 idle threads, KiB each", ours("idle", "kib"), None);
    row(
        "Cancel beside 64 floods, p99 ms",
        ours("cancel-flooded", "p99"),
        Some(("idle", ours("cancel", "p99"))),
    );
    row(
        "Host killed with 64 turns, ms",
        ours("host-death", "millis"),
        None,
    );
    let added = ours("tasks-serial-kept", "millis") - ours("tasks-serial", "millis");
    row("Journal, ms added to a turn", added, None);
    row(
        "10,000 kept tasks, peak MiB",
        ours("tasks-x10", "rss"),
        None,
    );
    let with_branch = ours("branches-serial", "millis");
    let plain_git = of("branches-serial", branches::PLAIN_GIT, "millis");
    row(
        "A task with a checked branch, ms",
        with_branch,
        Some(("plain Git", plain_git)),
    );
    row("The same, ms over plain Git", with_branch - plain_git, None);
    for (what, workload) in [
        ("The same, CPU ms", "branches-serial"),
        ("On 20,000 files, CPU ms", "warm-files"),
        ("With a set-up of 30,000 more, CPU ms", "warm-setup"),
    ] {
        let plain_git = of(workload, branches::PLAIN_GIT, "cpu-millis");
        row(
            what,
            ours(workload, "cpu-millis"),
            Some(("plain Git", plain_git)),
        );
    }
    row(
        "Four workers, tasks a minute",
        ours("cluster-4", "per-minute"),
        Some(("one worker", ours("cluster-1", "per-minute"))),
    );
    for (what, metric) in [
        ("A task on a worker, ms", "millis"),
        (
            "The same, CPU ms of the run, the worker and both servers",
            "cpu-millis",
        ),
    ] {
        row(what, ours("cluster-serial", metric), None);
    }

    let mut scaled =
        |workload, large: f64, small: f64| row(workload, large, Some(("at a tenth", small)));
    scaled(
        "10,000 kept tasks, ms each",
        ours("tasks-x10", "millis"),
        ours("tasks", "millis"),
    );
    scaled(
        "10,000 branches with dependencies, ms each",
        ours("branches-x10", "millis"),
        ours("branches-1000", "millis"),
    );
    scaled(
        "50,000 turns, µs each",
        1e6 / ours("turns-x10", "rate"),
        1e6 / ours("turns", "rate"),
    );
    scaled(
        "5,000,000 events, ns each",
        1e9 / ours("events-x10", "rate"),
        1e9 / ours("events", "rate"),
    );
    scaled(
        "10,000 subscribers, ns an event",
        1e9 / ours("bursts-x10", "rate"),
        1e9 / ours("bursts-1000", "rate"),
    );
    scaled(
        "1,000,000 idle threads, KiB each",
        ours("idle-x10", "kib"),
        ours("idle", "kib"),
    );
    scaled(
        "µs to start each",
        ours("idle-x10", "micros"),
        ours("idle", "micros"),
    );
    lines.join("\n") + "\n"
}
