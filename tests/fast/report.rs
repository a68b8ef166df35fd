//! The report's file, and the data in it. What a browser makes of that is in `page`.

use std::fs;

use codex_supervisor::testing::Script;
use serde_json::{Value, json};

use crate::project::{PAUSE_ONCE, Project};
use crate::rig::started;
use crate::worktrees::task;

const HOSTILE: &str = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>\"'&";

pub(crate) fn report(project: &Project) -> String {
    project
        .inspect(&["report", "--html", "../report.html"])
        .exits(0, "");
    fs::read_to_string(project.rig.path("report.html")).unwrap()
}

fn data_of(project: &Project) -> Value {
    let page = report(project);
    let (_, rest) = page.split_once(r#"id="data">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// The value at that JSON pointer in each task's view.
fn column(data: &Value, pointer: &str) -> Vec<Value> {
    let value_in = |view: &Value| view.pointer(pointer).cloned().unwrap_or_default();
    data["views"]
        .as_array()
        .unwrap()
        .iter()
        .map(value_in)
        .collect()
}

/// Each place where an agent or a list has a say holds the hostile text.
pub(crate) fn finished_project() -> Project {
    let failing = |name: &str, output: &str| json!({"name": name, "prompt": "go", "check": format!("echo {output}; false"), "check-rounds": 1});
    let project = Project::with_tasks([
        task("good", "echo one >one; echo two >two"),
        json!({"name": HOSTILE, "prompt": format!("$ cp $OUTSIDE/hostile '<b>'\n{HOSTILE}"), "check": "cat '<b>'"}),
        task("crash", "false"),
        failing("auth", "auth/lib.py:10: error: no module named yaml"),
        failing("pay", "pay/main.py:7: error: no module named yaml"),
        failing("web", "FAILED test_login"),
    ]);
    fs::write(
        project.rig.path("hostile"),
        format!("{HOSTILE}\x1b\u{202e}\n"),
    )
    .unwrap();
    project.run(&[]).exits(1, "2 completed, 4 failed");
    project
}

#[test]
fn failures_are_told_apart_by_their_output_and_no_text_is_markup() {
    let project = finished_project();
    let data = data_of(&project);
    assert_eq!(data["heading"]["title"], "tasks.jsonl in repository");
    assert_eq!(column(&data, "/row/name")[1], HOSTILE);
    assert_eq!(column(&data, "/detail/rounds/0/command")[1], "cat '<b>'");
    let keys = column(&data, "/row/cause/key");
    assert!(keys[3] == keys[4] && keys[4] != keys[5], "{keys:?}");
    assert_eq!(
        ["<script", "<img", "<!--", "\x1b", "://"]
            .map(|text| report(&project).matches(text).count()),
        [2, 0, 0, 0, 0]
    );
}

#[test]
fn it_has_prompts_and_commands_and_errors_in_words() {
    let project = Project::with_tasks([json!({"name": "a", "prompts": ["look", "fix"]})]);
    let command = json!({"id": "c", "type": "command_execution", "command": "ls", "aggregated_output": "a.txt\n", "exit_code": 0, "status": "completed"});
    project.rig.push([
        started()
            .line(json!({"type": "item.completed", "item": command}))
            .say("seen")
            .complete(),
        Script::new()
            .announce()
            .start()
            .fail(r#"{"error": {"message": "No such model.", "code": "x"}}"#),
    ]);
    project.run(&[]).exits(1, "");
    let detail = &data_of(&project)["views"][0]["detail"];
    let entries = detail["entries"].as_array().unwrap().iter();
    let entries = Vec::from_iter(entries.map(|it| {
        ["label", "text", "output"]
            .map(|key| it[key].as_str().unwrap())
            .join("|")
    }));
    assert_eq!(
        entries,
        [
            "Prompt|look|",
            "exit code 0|ls|a.txt\n",
            "Says|seen|",
            "Prompt 2|fix|",
            "Failed|No such model.|"
        ]
    );
    assert_eq!(detail["error"], "No such model.");
}

#[test]
fn a_report_replaces_an_older_one_or_goes_to_a_pipe_but_never_over_the_journal() {
    let project = Project::with_tasks([task("a", "true")]);
    project.run(&[]).exits(0, "");
    fs::write(project.rig.path("report.html"), "old").unwrap();
    assert!(report(&project).starts_with("<!doctype html>"));
    assert!(
        project
            .inspect(&["report", "--html", "/dev/stdout"])
            .stdout
            .ends_with("</html>")
    );
    project
        .inspect(&["report", "--html", "state/journal.sqlite"])
        .exits(2, "belongs to the journal");
    project
        .inspect(&["report", "--html", "nowhere/page.html"])
        .exits(2, "cannot write");
}

#[test]
fn a_report_during_a_run_shows_what_runs_and_what_waits() {
    let project = Project::with_tasks([task("a", PAUSE_ONCE), task("b", "true")]);
    let run = project.start_until_reached(&["-j", "1"]);
    let data = data_of(&project);
    project.kill(run);
    assert_eq!(data["heading"]["isLive"], true);
    assert_eq!(column(&data, "/row/status"), ["running", "pending"]);
    assert_eq!(column(&data, "/row/outcome"), ["Waits for the model", ""]);
    assert_eq!(
        column(&data_of(&project), "/row/status"),
        ["interrupted", "pending"]
    );
}

#[test]
fn a_diff_that_is_too_long_or_is_gone_costs_no_other() {
    let project = Project::with_tasks([
        task("gone", "echo lost >a"),
        task("long", "seq 400000 >b"),
        task("short", "echo kept >c"),
    ]);
    project.run(&[]).exits(0, "");
    project.sh(
        "git branch -qD codex/gone; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let data = data_of(&project);
    let diffs = column(&data, "/detail/diff");
    assert_eq!(column(&data, "/detail/isDiffCut"), [false, true, false]);
    assert!(diffs[0].is_null() && diffs[1].as_str().unwrap().contains("+100000\n"));
    assert!(diffs[2].as_str().unwrap().ends_with("+kept\n"));
}
