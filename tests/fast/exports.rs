//! Lists as issue trackers export them.

use serde_json::{Value, json};

use crate::lists::{pairs, prompts, read};

const FLAGS: [&str; 4] = ["--name", "{key}", "--prompt", "{summary}"];

#[test]
fn a_column_of_which_no_value_fits_its_key_is_data_and_the_run_says_which_are_keys() {
    let table = "Summary,Key,Priority,Labels,Labels,Env,Model\nRound,S-1,Medium,a,b,prod,m\nLog in,S-2,1 - High,,,,\n";
    let json = json!([
        {"summary": "Round", "key": "S-1", "priority": {"name": "Medium"}, "env": "prod", "model": "m"},
        {"summary": "Log in", "key": "S-2", "priority": "High"},
    ]);
    for (file, text) in [("t.csv", table), ("t.json", &json.to_string())] {
        let ran = read(file, text, &FLAGS)
            .exits(
                0,
                &format!("note: {file}: these columns set keys: `model`\n"),
            )
            .exits(0, "`priority` is only data")
            .exits(0, "`env` is only data");
        assert_eq!(ran.column("model"), [json!("m"), Value::Null]);
    }
}

#[test]
fn a_value_that_may_be_a_mistake_is_refused() {
    for (column, values, told) in [
        ("priority", "2\nb,High", "line 3: the column `priority`"),
        ("sandbox", "staging", "the sandbox must be"),
        ("worktree", "maybe", "true or false"),
        ("after", "lunch", "there is no such task"),
        ("timeout", "5\nb,NaN", "a timeout must be"),
        ("timeout", "1.200", "two ways"),
        ("timeout", "1.200s", "two ways"),
        ("timeout", "\"1,5\"", "two ways"),
        ("timeout", "01:30", "two ways"),
        ("priority", "1.000", "two ways"),
    ] {
        read("t.csv", &format!("prompt,{column}\na,{values}\n"), &[]).exits(2, told);
    }
    read(
        "t.jsonl",
        r#"{"name": "a", "prompt": "p", "priority": "High"}"#,
        &[],
    )
    .exits(2, "invalid type");
    let ran = read("t.csv", "prompt,timeout\na,1.5\nb,0.250\n", &[]);
    assert_eq!(ran.column("timeout"), ["1s 500ms", "250ms"]);
}

#[test]
fn the_header_is_the_first_row_with_every_column_that_the_templates_use() {
    let table = "Key,Exported today\n\nKey,Summary,,\nkey,summary,model,check\n";
    assert_eq!(
        prompts(read(
            "t.csv",
            &table.replace("Summary,,", "Summary,A,B"),
            &FLAGS
        )),
        pairs([("key", "summary")])
    );
}

#[test]
fn a_field_that_some_rows_omit_is_blank_and_one_that_all_omit_is_refused() {
    let flags = ["--name", "{id}", "--prompt", "{title}:{text}"];
    for (file, text) in [
        (
            "t.jsonl",
            "{\"id\": \"a\", \"title\": \"A\"}\n{\"id\": \"b\", \"title\": \"B\", \"text\": \"b\"}",
        ),
        ("t.csv", "id,title,text\na,A\nb,B,b\n"),
    ] {
        assert_eq!(
            prompts(read(file, text, &flags)),
            pairs([("a", "A:"), ("b", "B:b")])
        );
    }
    read("t.json", r#"[{"id": 1, "title": "A"}]"#, &flags).exits(2, "--prompt has {text}");
    read(
        "t.csv",
        "id,title,text\na,A,a\nExported by a tracker\n",
        &flags,
    )
    .exits(2, "line 3: it ends before");
}

#[test]
fn a_list_is_found_inside_an_object_and_a_template_can_look_into_one() {
    let flags = ["--name", "{key}", "--prompt", "{fields.summary}"];
    let issue = json!({"key": "S-1", "fields": {"summary": "Round", "labels": [{"name": "bug"}]}});
    for json in [
        json!({"total": 1, "users": [{"id": 1}], "issues": [issue]}),
        json!({"data": {"issues": {"nodes": [issue]}}}),
        issue.clone(),
    ] {
        for text in [format!("{json}"), format!("{json:#}")] {
            assert_eq!(
                prompts(read("t.json", &text, &flags)),
                pairs([("S-1", "Round")]),
                "{text}"
            );
        }
    }
    read(
        "t.json",
        &json!({"open": [issue], "done": [issue]}).to_string(),
        &flags,
    )
    .exits(2, "`.done`, or `.open`");
    read("t.json", "{\"tasks\": [\n{\"prompt\": \"a\"},\n7]}", &[])
        .exits(2, "line 3: expected a JSON object");
}

#[test]
fn lone_quotes_in_a_tab_separated_list_swallow_no_rows() {
    read(
        "t.tsv",
        "name\tprompt\na\t\"fix this\nb\tx\nc\tsize 7\"\nd\ty\n",
        &[],
    )
    .exits(2, "line 2: a quote here");
    let quoted = read("t.tsv", "name\tprompt\na\t\"Fix:\n\tthis\"\n", &[]);
    assert_eq!(prompts(quoted), pairs([("a", "Fix:\n\tthis")]));
}

#[test]
fn a_list_of_too_many_rows_is_refused_in_every_form() {
    let rows = 250_001;
    for (file, text) in [
        ("t.txt", "a\n".repeat(rows)),
        ("t.csv", format!("prompt\n{}", "a\n".repeat(rows))),
        ("t.jsonl", "{}\n".repeat(rows)),
        ("t.json", format!("[{}1]", "1,".repeat(rows))),
    ] {
        let ran = read(file, &text, &[]).exits(2, "");
        assert_eq!(
            ran.stderr,
            format!("error: {file} has more than 250000 rows: split it\n")
        );
    }
}

#[test]
fn a_repeated_column_has_all_its_values_and_an_export_needs_a_template() {
    let ran = read(
        "t.csv",
        "Labels,Project,Labels,Labels\na,p,,b\n",
        &["--prompt", "{labels}"],
    );
    assert_eq!(ran.stderr, "");
    assert_eq!(prompts(ran), pairs([("task-1", "a, b")]));
    read("t.csv", "prompt,check,check\np,a,b\n", &[]).exits(2, "two columns are named `check`");
    read("t.json", r#"[{"number": 1, "title": "T"}]"#, &[]).exits(
        2,
        "or else --prompt with a template over its fields: number, title",
    );
}
