//! Three panels of bars, one for each workload that every contender runs.

use crate::Results;
use crate::plan::{EVERYONE, OURS};
use crate::table::figure;

const PANELS: [(&str, &str, &str); 3] = [
    ("Turns/s (more is better)", "turns", "rate"),
    ("Events/s (more is better)", "events", "rate"),
    ("MiB at 1,000 turns (less is better)", "in-flight", "rss"),
];

pub fn has_all_figures(results: &Results) -> bool {
    PANELS.iter().all(|(_, workload, metric)| {
        let has = |who| results.contains_key(&format!("{workload}/{who}/{metric}"));
        EVERYONE.into_iter().all(has)
    })
}

pub fn svg(results: &Results) -> String {
    let text =
        |x: f64, y: usize, content: &str| format!(r#"<text x="{x:.0}" y="{y}">{content}</text>"#);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="880" height="200" font-family="sans-serif" font-size="13">"#
            .into(),
        r#"<rect width="880" height="200" fill="white"/>"#.into(),
    ];
    parts.extend(
        (0..)
            .zip(EVERYONE)
            .map(|(row, who)| text(10.0, 53 + 26 * row, who)),
    );
    for (left, (title, workload, metric)) in [140.0, 385.0, 630.0].into_iter().zip(PANELS) {
        parts.push(text(left, 24, title));
        let values = EVERYONE.map(|who| results[&format!("{workload}/{who}/{metric}")]);
        let largest = values.into_iter().fold(0.0, f64::max);
        for (row, value) in values.into_iter().enumerate() {
            let (width, top) = (175.0 * value / largest, 39 + 26 * row);
            let colour = if EVERYONE[row] == OURS {
                "#1f6feb"
            } else {
                "#aab2bd"
            };
            parts.push(format!(
                r#"<rect x="{left}" y="{top}" width="{width:.0}" height="18" fill="{colour}"/>"#
            ));
            parts.push(text(left + width + 5.0, top + 14, &figure(value)));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
