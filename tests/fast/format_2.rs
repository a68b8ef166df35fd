//! A run that release `ac9bafa` stored, with branches, orders and a task that it was killed in.
//!
//! The files in `tests/fixtures/format-2` are that release's own output. Never regenerate them.

use std::fs;

use serde_json::Value;

use crate::cli::Ran;
use crate::project::{AGENT, Project};
use crate::support::git::sh;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
/// Where the run was when it was stored. The journal and Git's records of the worktree name it.
const FIRST_PLACE: &str = "/var/tmp/stored-run";

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURE}/{name}")).unwrap()
}

/// Unpacks the run, and changes nothing in it but that path.
fn stored_run() -> Project {
    let project = Project::without_repository();
    let rig = &project.rig;
    let place = rig.folder().to_str().unwrap();
    let unpack = format!(
        "tar --no-same-owner -xzf '{FIXTURE}/run.tar.gz'; cp '{FIXTURE}/tasks.jsonl' .; touch reached
        sed -i 's,{FIRST_PLACE},{place},' repository/.git/worktrees/*/gitdir state/worktrees/*/.git"
    );
    sh(rig.folder(), &unpack);
    let db = rusqlite::Connection::open(rig.path("state/journal.sqlite")).unwrap();
    for (table, column) in [
        ("run", "record"),
        ("threads", "settings"),
        ("threads", "checkpoint"),
    ] {
        let sql = format!("UPDATE {table} SET {column} = replace({column}, ?1, ?2)");
        db.execute(&sql, [FIRST_PLACE, place]).unwrap();
    }
    project
}

fn command(project: &Project, args: &[&str]) -> Ran {
    let mut command = project.binary(args);
    command.args(["--state", "../state"]);
    command.output().unwrap().into()
}

fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

#[test]
fn it_reads_as_the_release_read_it() {
    let project = stored_run();
    let output = |args| command(&project, args).exits(0, "").stdout;

    let mut results = json_lines(&output(&["status", "--json"]));
    // The release printed no such keys.
    for result in results.iter_mut().filter_map(Value::as_object_mut) {
        result.retain(|key, _| key != "repository" && key != "landed");
    }
    assert_eq!(results, json_lines(&fixture("status.jsonl")));
    assert_eq!(
        json_lines(&output(&["log", "mended", "--json"])),
        json_lines(&fixture("log.jsonl"))
    );
    assert_eq!(output(&["diff", "mended"]), fixture("mended.patch"));
}

#[test]
fn it_continues_with_its_orders_and_the_edits_of_the_killed_task() {
    let project = stored_run();
    let finished = "git rev-parse codex/mended codex/later codex/failed codex/raced";
    let commits_before = project.sh(finished);

    let flags = ["--worktree", "--sandbox=workspace-write", "--codex", AGENT];
    let ran = command(&project, &[&["run", "../tasks.jsonl"], &flags[..]].concat()).exits(1, "");

    let expected = [
        ("added", "completed", Some("A added")),
        ("cancelled", "cancelled", None),
        ("failed", "failed", Some("A wrong")),
        ("killed", "completed", Some("A finished, A unfinished")),
        ("later", "completed", Some("A one, A three, A two")),
        ("mended", "completed", Some("A one, A two")),
        ("pending", "completed", Some("A pending")),
        ("raced", "completed", Some("A race")),
        ("redone", "completed", Some("A redone")),
        ("sent", "completed", Some("A more, A sent")),
    ];
    assert_eq!(ran.column("name"), expected.map(|(name, ..)| name));
    assert_eq!(ran.column("status"), expected.map(|(_, status, _)| status));
    for (line, (name, _, changes)) in ran.lines().iter().zip(expected) {
        let found = line["branch"].as_str().map(|it| project.changes_on(it));
        assert_eq!(found.as_deref(), changes, "{name}");
    }
    assert_eq!(project.sh(finished), commits_before);
    // These turns were open: the added, the killed, the pending, the redone and the sent one.
    assert_eq!(project.rig.calls().len(), 5);
    project.assert_nothing_is_left();
}
