//! What is shown of an output in which long noise hides the failure. The fixtures are real outputs.

use serde_json::json;

use crate::cli::Ran;
use crate::project::Project;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/failures");
const NOISE: &str =
    "seq -f 'ERROR retry %g of the logger' 1000; seq -f 'test error_%g ... ok' 2000";

/// Each tool, the line that says what failed, and a detail that the agent needs too.
const TOOLS: [(&str, &str, &str); 5] = [
    ("cargo", "test total_has_tax ... FAILED", "right: 108"),
    ("node", "not ok 1 - total has tax", "107 !== 108"),
    ("node-spec", "✖ total has tax", "107 !== 108"),
    (
        "pytest",
        "FAILED test_shop.py::test_total_has_tax",
        ">       assert 100 + 7",
    ),
    ("tsc", "shop.ts(1,7): error TS2322", "not assignable"),
];

fn noisy(tool: &str) -> String {
    format!("{NOISE}; cat '{FIXTURES}/{tool}.txt'; {NOISE}; echo the end; false")
}

#[test]
fn the_summary_the_output_and_the_feedback_say_what_failed() {
    let tasks = TOOLS.map(|(tool, ..)| json!({"name": tool, "prompt": "p", "check": noisy(tool)}));
    let project = Project::with_tasks(tasks);
    let ran = project.run(&["--check-rounds", "2"]).exits(1, "5 failed");
    for ((tool, failure, detail), line) in TOOLS.iter().zip(ran.lines()) {
        let output = line["check"]["output"].as_str().unwrap();
        assert!(
            output.len() <= 8192 && output.ends_with("ok\nthe end\n"),
            "{output}"
        );
        assert!(
            output.contains(failure) && output.contains(detail),
            "{output}"
        );
        // The fake answers with its prompt.
        let feedback = line["final-response"].as_str().unwrap();
        assert!(feedback.ends_with(output.trim_end()), "{tool}");
        assert!(
            ran.stderr.contains(&format!("in round 2\n  {failure}")),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn the_error_of_a_set_up_begins_with_what_failed() {
    let project = Project::with_tasks([json!({"name": "t", "prompt": "p", "setup": noisy("tsc")})]);
    project.run(&[]).exits(
        1,
        "the set-up failed with exit code 1: shop.ts(1,7): error TS2322",
    );
}

#[test]
fn many_failed_tests_leave_room_for_the_first_cause() {
    let check = format!("seq -f 'test t%g ... FAILED' 2000; {}", noisy("cargo"));
    let project = Project::with_tasks([json!({"name": "t", "prompt": "p", "check": check})]);
    let lines = project.run(&["--check-rounds", "1"]).lines();
    let output = lines[0]["check"]["output"].as_str().unwrap();
    assert!(
        output.starts_with("test t1 ... FAILED\n") && output.contains("right: 108"),
        "{output}"
    );
}

#[test]
fn a_secret_in_an_early_line_is_blanked_wherever_that_line_is_split() {
    let check = r#"for width in 430 490 70000; do
            printf "error: %0${width}d$DB_TOKEN\n" 0; printf 'fatal: %s\n' "$DB_TOKEN"
        done; seq 20000; false"#;
    let env = json!({"DB_TOKEN": "hush-0123456789\nhush-abcdefghij"});
    let project =
        Project::with_tasks([json!({"name": "t", "prompt": "p", "check": check, "env": env})]);
    let ran: Ran = project
        .run(&["--check-rounds", "1"])
        .exits(1, "fatal: [redacted]");
    assert!(
        !ran.stdout.contains("hush") && !ran.stderr.contains("hush"),
        "{}",
        ran.stdout
    );
}
