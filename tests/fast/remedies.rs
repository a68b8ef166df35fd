//! What a run, and the next one with the same state, do about each kind of failure or change.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use codex_supervisor::RetryPolicy;
use codex_supervisor::journal::Reader;
use codex_supervisor::testing::Script;
use serde_json::{Value, json};

use crate::cli::{cli, command, with_tasks};
use crate::rig::{BINARY, FAKE, Rig, hanging, started};
use crate::support::{PNG, user, wait_until};

const RUN: &str = "run tasks.jsonl --state state -j 1";
const RETRY: &str = "run tasks.jsonl --state state -j 1 --retry-failed";
const USAGE_LIMIT: &str = "You’ve hit your usage limit. Try again at 5:30 PM.";
const BAD_HISTORY: &str = r#"{"error": {"code": "invalid_encrypted_content"}}"#;

fn numbered_tasks(count: usize) -> Rig {
    with_tasks((0..count).map(|index| json!({"name": index.to_string(), "prompt": "task"})))
}

fn set_task(rig: &Rig, task: Value) {
    fs::write(rig.path("tasks.jsonl"), task.to_string()).unwrap();
}

fn cannot_start(message: &str) -> Script {
    Script::new()
        .stderr(format!("Error: {message}\n"), 1)
        .exit(1)
}

/// Kills a run once the fake has been given that many prompts in all.
fn kill_at_prompt(rig: &Rig, args: &str, prompts: usize) {
    let mut run = command(rig, args).spawn().unwrap();
    wait_until("the prompt is sent", || rig.prompts().len() == prompts);
    run.kill().unwrap();
    run.wait().unwrap();
}

#[test]
fn a_fault_of_the_account_halts_the_run_and_the_same_command_takes_it_up() {
    for message in [USAGE_LIMIT, "unexpected status 401 Unauthorized"] {
        let rig = numbered_tasks(4);
        rig.push([Script::answer("ok"), started().fail(message)]);
        let halted = cli(&rig, RUN)
            .exits(4, message)
            .exits(4, "1 completed, 1 failed, 2 pending");
        assert_eq!((halted.lines().len(), rig.calls().len()), (2, 2));

        // A run in which the task gets no turn must not forget that it is to be taken up.
        cli(&rig, &format!("{RUN} --budget 1")).exits(3, "");
        cli(&rig, RUN).exits(0, "4 completed");
    }
}

#[test]
fn a_halted_run_still_reports_earlier_results_and_exits_with_1_if_none_is_left_unstarted() {
    let rig = numbered_tasks(3);
    rig.push([started().fail("its own fault")]);
    cli(&rig, RUN).exits(1, "");
    rig.push([started().fail(USAGE_LIMIT)]);
    let ran = cli(&rig, RETRY).exits(1, "run the same command again");
    assert_eq!(ran.column("status"), ["failed", "completed", "completed"]);
}

#[test]
fn the_same_start_up_error_three_times_running_halts_the_run() {
    let rig = numbered_tasks(6);
    rig.push([cannot_start("its own fault")]);
    rig.push((0..3).map(|index| cannot_start(&format!("bad config in /tmp/{index}"))));
    cli(&rig, RUN).exits(4, "4 failed, 2 pending");
    let ran = cli(&rig, RUN).exits(1, "5 completed, 1 failed");
    assert_eq!(ran.column("status")[0], "failed");
}

#[test]
fn tasks_that_halted_a_run_by_a_fault_of_their_own_do_not_block_the_next() {
    let rig = numbered_tasks(5);
    rig.push((0..6).map(|_| cannot_start("not a Git repository")));
    cli(&rig, RUN).exits(4, "3 failed, 2 pending");
    cli(&rig, RUN).exits(1, "2 completed, 3 failed");
}

#[test]
fn a_refusal_of_one_prompt_or_one_model_does_not_block_the_list() {
    let rig = numbered_tasks(3);
    rig.push((0..2).map(|_| started().fail("unexpected status 401 Unauthorized")));
    cli(&rig, RUN).exits(4, "1 failed, 2 pending");
    cli(&rig, RUN).exits(1, "2 completed, 1 failed");

    let rig = with_tasks([
        json!({"name": "a", "prompt": "task", "model": "scarce"}),
        json!({"name": "b", "prompt": "task"}),
    ]);
    rig.push([started().fail(USAGE_LIMIT)]);
    cli(&rig, RUN).exits(1, "1 completed, 1 failed");
}

#[test]
fn a_login_that_is_still_refused_halts_the_next_run_too() {
    let rig = numbered_tasks(4);
    rig.push((0..3).map(|_| started().fail("unexpected status 401 Unauthorized")));
    cli(&rig, RUN).exits(4, "1 failed, 3 pending");
    cli(&rig, RUN).exits(4, "2 failed, 2 pending");
    cli(&rig, RUN).exits(0, "4 completed");
}

#[test]
fn a_task_does_not_start_over_twice_for_the_same_refusal() {
    let rig = with_tasks([json!({"name": "t", "prompts": ["one", "two"]})]);
    let refused = started().fail(BAD_HISTORY);
    for _ in 0..2 {
        rig.push([Script::answer("one"), refused.clone(), refused.clone()]);
    }
    cli(&rig, RUN).exits(1, "");
    cli(&rig, RETRY).exits(1, "started over");
    cli(&rig, RETRY).exits(1, "");
    assert_eq!(rig.calls().len(), 6);
}

#[test]
fn a_lost_or_refused_conversation_is_started_over_with_its_cost_kept() {
    let deaths = [
        (started().fail("no"), cannot_start("no rollout found")),
        (
            started().fail("no"),
            cannot_start("failed to read thread: bad line"),
        ),
        (started().fail(BAD_HISTORY), started().fail(BAD_HISTORY)),
    ];
    for (first, second) in deaths {
        let rig = with_tasks([json!({"name": "t", "prompts": ["one", "two"]})]);
        rig.push([Script::answer("one"), first, second]);
        let failed = cli(&rig, RUN).exits(1, "");
        let ran = cli(&rig, RETRY)
            .exits(0, "started over on a new one")
            .exits(0, "330 tokens");
        assert_ne!(ran.column("thread-id"), failed.column("thread-id"));
        assert!(rig.prompts().ends_with(&["one".into(), "two".into()]));

        let [line] = &ran.lines()[..] else { panic!() };
        assert_eq!(
            (&line["attempts"], &line["usage"]["input-tokens"]),
            (&json!(5), &json!(300))
        );
        assert_eq!(cli(&rig, RUN).exits(0, "330 tokens").lines(), ran.lines());
    }
}

#[test]
fn a_refusal_that_a_new_conversation_would_meet_too_repeats_no_work() {
    let bad_schema = r#"{"error": {"code": "invalid_json_schema"}}"#;
    let refusals = [
        started().fail(bad_schema),
        started().fail(r#"{"error": {"message": "Unknown parameter: 'store'."}}"#),
        started().fail("unexpected status 404 Not Found: no such route"),
        started().say("working").fail(BAD_HISTORY),
    ];
    for refusal in refusals {
        let rig = with_tasks([json!({"name": "t", "prompts": ["one", "two"]})]);
        rig.push([Script::answer("one"), refusal.clone(), refusal]);
        cli(&rig, RUN).exits(1, "");
        cli(&rig, RETRY).exits(1, "");
        assert_eq!(rig.calls().len(), 3);
    }
}

#[test]
fn a_schema_can_be_corrected_until_its_turn_has_completed() {
    let task = |field| json!({"name": "t", "prompts": ["work", r#"{"b":1}"#], "output-schema": {"required": [field]}});
    let rig = with_tasks([task("a")]);
    rig.push([Script::answer("ok"), started().fail("bad schema")]);
    cli(&rig, RUN).exits(1, "");
    set_task(&rig, task("b"));
    assert_eq!(
        cli(&rig, RETRY).exits(0, "").column("output"),
        [json!({"b": 1})]
    );
    cli(&rig, RUN).exits(0, "");
    assert_eq!(rig.calls().len(), 3);

    set_task(&rig, task("a"));
    cli(&rig, RUN).exits(2, "another output schema");
}

#[test]
fn a_stored_schema_matches_with_its_fields_in_another_order() {
    let rig = Rig::new();
    for [first, second] in [["a", "b"], ["b", "a"]] {
        let schema = format!(
            r#"{{"properties": {{"{first}": {{}}, "{second}": {{}}}}, "required": ["{first}", "{second}"]}}"#
        );
        let prompt = json!(r#"{"a": 1, "b": 2}"#);
        let task = format!(r#"{{"name": "t", "prompt": {prompt}, "output-schema": {schema}}}"#);
        fs::write(rig.path("tasks.jsonl"), task).unwrap();
        cli(&rig, RUN).exits(0, "");
    }
    assert_eq!(rig.calls().len(), 1);
}

#[test]
fn a_turn_that_failed_after_its_end_never_becomes_a_success_without_running() {
    let rig = numbered_tasks(1);
    rig.push([Script::answer("stale").exit(1)]);
    cli(&rig, RUN).exits(1, "");
    // It reads its prompt, and prints nothing.
    rig.push([Script::new().shell("cat >/dev/null; touch read").hang()]);
    let mut retry = command(&rig, RETRY).spawn().unwrap();
    wait_until("the retry runs", || rig.path("read").exists());
    retry.kill().unwrap();
    retry.wait().unwrap();
    let ran = cli(&rig, RUN).exits(0, "");
    assert_eq!(
        ran.column("final-response"),
        [RetryPolicy::DEFAULT_CONTINUATION_PROMPT]
    );
}

#[test]
fn a_task_that_was_killed_before_any_event_is_continued_with_its_own_prompt() {
    let rig = numbered_tasks(1);
    rig.push([Script::new().hang()]);
    let mut run = command(&rig, RUN).spawn().unwrap();
    wait_until("the CLI runs", || rig.calls().len() == 1);
    run.kill().unwrap();
    run.wait().unwrap();
    let ran = cli(&rig, RUN).exits(0, "");
    assert_eq!(
        (ran.column("continued"), ran.column("final-response")),
        (vec![json!(true)], vec![json!("task")])
    );
}

#[test]
fn another_folder_of_its_own_is_another_task_and_other_settings_get_a_note() {
    let task = |folder| json!({"name": "t", "prompt": "task", "working-directory": folder});
    let rig = with_tasks([task("a")]);
    fs::create_dir(rig.path("a")).unwrap();
    fs::create_dir(rig.path("b")).unwrap();
    cli(&rig, RUN).exits(0, "");

    set_task(&rig, task("./b/../a/"));
    assert!(
        !cli(&rig, &format!("{RUN} --cd b"))
            .exits(0, "")
            .stderr
            .contains("note")
    );
    cli(&rig, &format!("{RUN} --model m --sandbox read-only"))
        .exits(0, "note: the model has changed")
        .exits(0, "note: the sandbox has changed");
    for changed in [task("b"), json!({"name": "t", "prompt": "task"})] {
        set_task(&rig, changed);
        cli(&rig, RUN).exits(2, "another working directory");
        cli(&rig, &format!("{RUN} --dry-run")).exits(2, "another working directory");
    }
    assert_eq!(rig.calls().len(), 1);

    let rig = numbered_tasks(1);
    cli(&rig, RUN).exits(0, "");
    cli(&rig, &format!("{RUN} --cd state")).exits(0, "note: the working directory has changed");
}

#[test]
fn an_ephemeral_task_has_one_prompt_and_sends_it_again_on_a_new_thread() {
    let rig = with_tasks([json!({"name": "t", "prompts": ["one", "two"]})]);
    cli(&rig, "run tasks.jsonl --ephemeral").exits(2, "several prompts");

    let rig = numbered_tasks(1);
    rig.push([hanging()]);
    let args = format!("{RUN} --ephemeral");
    kill_at_prompt(&rig, &args, 1);
    assert_eq!(
        cli(&rig, &args).exits(0, "").column("final-response"),
        ["task"]
    );
    assert_eq!(rig.calls()[1].resumed(), None);
}

fn files_in(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        files.push((path.display().to_string(), fs::read(path).unwrap()));
    }
    files.sort();
    files
}

fn with_format_1(edits: &str) -> Rig {
    let rig = Rig::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    fs::create_dir(rig.path("state")).unwrap();
    fs::copy(
        fixture.join("journal.sqlite"),
        rig.path("state/journal.sqlite"),
    )
    .unwrap();
    fs::copy(fixture.join("tasks.jsonl"), rig.path("tasks.jsonl")).unwrap();
    fs::write(rig.path("red.png"), PNG).unwrap();
    let db = rusqlite::Connection::open(rig.path("state/journal.sqlite")).unwrap();
    db.execute_batch(edits).unwrap();
    rig
}

#[test]
fn commands_that_only_read_change_no_file_and_migrate_nothing() {
    let rig = with_format_1("");
    let before = files_in(&rig.path("state"));
    for args in [
        "status --state state",
        "log done --state state",
        "run tasks.jsonl --state state --dry-run",
    ] {
        assert!(cli(&rig, args).exits(0, "").stdout.contains("completed"));
        assert!(files_in(&rig.path("state")) == before, "{args}");
    }
}

#[test]
fn a_refused_list_migrates_nothing() {
    let rig = with_format_1("");
    let before = files_in(&rig.path("state"));
    set_task(&rig, json!({"name": "done", "prompt": "another"}));
    cli(&rig, RUN).exits(2, "another prompt");
    assert!(files_in(&rig.path("state")) == before);
}

#[test]
fn a_dry_run_works_beside_a_live_run() {
    let rig = numbered_tasks(1);
    rig.push([started().wait_for(rig.path("go")).complete()]);
    let mut run = command(&rig, RUN).spawn().unwrap();
    wait_until("the task runs", || rig.prompts().len() == 1);
    assert_eq!(
        cli(&rig, &format!("{RUN} --dry-run"))
            .exits(0, "")
            .column("status"),
        ["running"]
    );
    rig.open("go");
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_reader_works_in_a_read_only_folder_also_after_a_crash_and_sees_later_runs() {
    let test = "remedies::a_reader_works_in_a_read_only_folder";
    if user::is_root() {
        return user::rerun_as_nobody(&[test], &[FAKE, BINARY]);
    }
    let rig = numbered_tasks(2);
    let state = rig.path("state");
    let set_modes = |folder_mode, file_mode| {
        for entry in fs::read_dir(&state).unwrap() {
            fs::set_permissions(entry.unwrap().path(), Permissions::from_mode(file_mode)).unwrap();
        }
        fs::set_permissions(&state, Permissions::from_mode(folder_mode)).unwrap();
    };
    let read_only_statuses = || {
        set_modes(0o500, 0o400);
        let statuses = cli(&rig, &format!("{RUN} --dry-run"))
            .exits(0, "")
            .column("status");
        set_modes(0o700, 0o600);
        statuses
    };

    rig.push([Script::answer("ok"), hanging()]);
    kill_at_prompt(&rig, RUN, 2);
    assert_eq!(read_only_statuses(), ["completed", "interrupted"]);

    rig.push([started().fail("no")]);
    cli(&rig, RUN).exits(1, "");
    assert_eq!(read_only_statuses(), ["completed", "failed"]);

    set_modes(0o000, 0o600);
    let refused = cli(&rig, &format!("{RUN} --dry-run"));
    fs::set_permissions(&state, Permissions::from_mode(0o700)).unwrap();
    refused.exits(2, "Permission denied");

    let reader = Reader::open(&state).unwrap();
    assert_eq!(reader.turn("1", "1").unwrap(), None);
    cli(&rig, RETRY).exits(0, "");
    assert!(reader.turn("1", "1").unwrap().is_some());
}

#[test]
fn format_1_is_migrated_whole_and_matches_any_folder() {
    let rig = with_format_1("");
    let log = cli(&rig, "log done --state state --json").stdout;
    let list = fs::read_to_string(rig.path("tasks.jsonl")).unwrap();
    fs::write(
        rig.path("tasks.jsonl"),
        list.replace("{\"name\"", "{\"working-directory\": \"state\", \"name\""),
    )
    .unwrap();
    let ran = cli(&rig, RUN).exits(1, "3 completed, 1 failed; 990 tokens");
    assert!(list.starts_with("{\"name\"") && !ran.stderr.contains("note"));
    assert_eq!(cli(&rig, "log done --state state --json").stdout, log);

    let columns = |rig: &Rig| {
        let db = rusqlite::Connection::open(rig.path("state/journal.sqlite")).unwrap();
        let sql = "SELECT group_concat(t.name || c.name || c.type || c.\"notnull\" || ifnull(c.dflt_value, ''))
                   FROM sqlite_schema t LEFT JOIN pragma_table_info(t.name) c";
        db.query_row(sql, [], |row| row.get::<_, String>(0))
            .unwrap()
    };
    let fresh = numbered_tasks(1);
    cli(&fresh, RUN).exits(0, "");
    assert_eq!(columns(&rig), columns(&fresh));
}

#[test]
fn a_usage_limit_that_format_1_holds_stays_failed_and_halts_nothing() {
    let rig = with_format_1(
        "UPDATE turns SET failure = json_set(failure, '$.reason', 'usage-limit') WHERE failure NOT NULL",
    );
    let ran = cli(&rig, RUN).exits(1, "--retry-failed");
    assert_eq!(
        ran.column("status"),
        ["completed", "failed", "completed", "completed"]
    );
}

#[test]
fn format_1_keeps_an_answer_that_awaited_the_exit_unless_a_later_attempt_puts_it_in_doubt() {
    for (attempts, is_kept) in [(1, true), (2, false)] {
        let rig = with_format_1(&format!(
            r#"UPDATE turns SET attempts = {attempts} WHERE thread = 'interrupted';
               INSERT INTO events (turn, event) SELECT id, value FROM
                   (SELECT id FROM turns WHERE thread = 'interrupted'), (SELECT value FROM json_each('[
                       {{"type": "item-completed", "item": {{"type": "agent-message", "id": "a", "text": "kept"}}}},
                       {{"type": "turn-completed", "usage": {{"input-tokens": 1, "output-tokens": 1}}}}
                   ]'));"#
        ));
        let answers = cli(&rig, RUN).exits(1, "").column("final-response");
        assert_eq!(answers[2] == "kept", is_kept);
    }
}

#[test]
fn format_1_sends_a_prompt_again_that_the_model_may_not_have_had() {
    let rig = with_format_1("");
    cli(&rig, RETRY).exits(0, "");
    assert_ne!(rig.prompts()[0], RetryPolicy::DEFAULT_CONTINUATION_PROMPT);
}
