//! Lists of tasks in each form, and templates.

use std::fs;

use serde_json::{Value, json};

use crate::cli::{Ran, in_rig};
use crate::rig::{BINARY, Rig};
use crate::support::git::sh;

const TEMPLATES: [&str; 4] = ["--name", "{id}", "--prompt", "Move {path}, {{now}}."];

fn dry_run(rig: &Rig, args: &[&str]) -> Ran {
    in_rig(rig, BINARY)
        .args(["run", "--dry-run"])
        .args(args)
        .output()
        .unwrap()
        .into()
}

pub(crate) fn read(file: &str, text: &str, flags: &[&str]) -> Ran {
    let rig = Rig::new();
    fs::write(rig.path(file), text).unwrap();
    dry_run(&rig, &[&[file], flags].concat())
}

pub(crate) fn prompts(ran: Ran) -> Vec<(Value, Value)> {
    let lines = ran.exits(0, "").lines();
    lines
        .iter()
        .map(|line| (line["name"].clone(), line["prompts"][0].clone()))
        .collect()
}

pub(crate) fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Vec<(Value, Value)> {
    pairs
        .map(|(name, prompt)| (json!(name), json!(prompt)))
        .into()
}

#[test]
fn a_table_gives_the_same_tasks_however_it_was_saved() {
    let expected = pairs([
        ("007", "Move a, {id}, {now}."),
        ("b", "Move é \"b\", {now}."),
    ]);
    for (file, text) in [
        ("t.csv", "id,path\n007,\"a, {id}\"\nb,\"é \"\"b\"\"\"\n"),
        (
            "T.CSV",
            "\u{feff}ID;Path;\r\n\r\n007;a, {id};\r\n;;\r\nb;\"é \"\"b\"\"\";\r\n",
        ),
        (
            "t.csv",
            "Packages, by owner, 2026\n\nowner, id , path\nx, 007,\"a, {id}\"\ny,b,é \"b\"",
        ),
        ("t.csv", "sep=;\rid;path\r007;a, {id}\rb;é \"b\"\r"),
        ("t.tsv", "id\tpath\n007\ta, {id}\nb\té \"b\"\n"),
        (
            "t.json",
            "\u{feff}[\r\n {\"id\": \"007\", \"path\": \"a, {id}\"},\r\n {\"id\": \"b\", \"path\": \"é \\\"b\\\"\", \"n\": 1}\r\n]",
        ),
        (
            "t.jsonl",
            "{\"id\": \"007\", \"path\": \"a, {id}\"}\n\n{\"id\": \"b\", \"path\": \"é \\\"b\\\"\"}",
        ),
    ] {
        assert_eq!(prompts(read(file, text, &TEMPLATES)), expected, "{text:?}");
    }
}

#[test]
fn prompts_in_a_list_are_never_expanded_and_rows_are_numbered() {
    let expected = pairs([("task-1", "Keep {this} {{too}}"), ("task-2", "Two\nlines")]);
    for (file, text) in [
        (
            "t.csv",
            "prompt,this\r\nKeep {this} {{too}},x\r\n\r\n\"Two\r\nlines\",y\r\n",
        ),
        (
            "t.json",
            r#"["Keep {this} {{too}}", {"prompt": "Two\nlines"}]"#,
        ),
    ] {
        assert_eq!(prompts(read(file, text, &[])), expected, "{text:?}");
    }
    let wrapped = read("t.txt", "one\n", &["--prompt", "Do {prompt}."]);
    assert_eq!(prompts(wrapped), pairs([("task-1", "Do one.")]));
}

#[test]
fn a_glob_gives_paths_and_a_folder_gives_prompts() {
    let rig = Rig::new();
    sh(
        rig.folder(),
        r"mkdir -p src/deep todo; touch src/a.rs 'src/deep/b c.rs' src/.hidden.rs todo/._b.md todo/notes.txt
        printf '\357\273\277# A\r\n\r\nUse {x}.\r\n' >todo/a.md; echo B >todo/b.MD",
    );
    let each = dry_run(
        &rig,
        &[
            "--each",
            "src/**/*.rs",
            "--cd",
            "src",
            "--prompt",
            "Fix {path}.",
        ],
    );
    assert_eq!(
        prompts(each),
        pairs([("task-1", "Fix a.rs."), ("task-2", "Fix deep/b c.rs.")])
    );
    assert_eq!(
        prompts(dry_run(&rig, &["todo"])),
        pairs([("a", "# A\n\nUse {x}."), ("b", "B")])
    );
    dry_run(&rig, &["--each", "*.go", "--prompt", "{path}"]).exits(2, "no file matches \"*.go\"");
}

#[test]
fn a_value_stays_text_wherever_it_stands_in_a_shell_command() {
    let rig = Rig::new();
    let value = "it's \"$(touch ran)\" `touch ran`; \\ *\n$X";
    fs::write(
        rig.path("t.json"),
        json!([{"prompt": "p", "v": value}]).to_string(),
    )
    .unwrap();
    let check = r#"X=x; printf '[%s]' {v} "<{v}>" '<{v}>' "$(printf %s {v})" ${X} ${Y:-y} {{}}"#;
    let lines = dry_run(&rig, &["t.json", "--check", check])
        .exits(0, "")
        .lines();
    let printed = sh(rig.folder(), lines[0]["check"].as_str().unwrap());
    assert_eq!(
        printed,
        format!("[{value}][<{value}>][<{value}>][{value}][x][y][{{}}]")
    );
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_column_with_a_keys_name_wins_over_the_flag_unless_it_is_blank() {
    let table =
        "Name,Prompt,Check,Check rounds,After,Sandbox\na,p,own {x},5,,Read-only\nb,p,,,a,\n";
    let lines = read(
        "t.csv",
        table,
        &["--check", "test {name}", "--check-rounds", "2"],
    )
    .exits(0, "")
    .lines();
    let expected = [
        json!({"name": "a", "prompts": ["p"], "status": "pending", "check": "own {x}", "check-rounds": 5, "check-timeout": "30m", "sandbox": "read-only"}),
        json!({"name": "b", "prompts": ["p"], "status": "pending", "check": "test b", "check-rounds": 2, "check-timeout": "30m", "after": ["a"]}),
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_bad_table_or_template_is_refused_with_its_cause() {
    let table: [(&str, &[&str], &str); 8] = [
        (
            "id,folder\na,b\n",
            &TEMPLATES,
            "--prompt has {path}, but the columns are: id, folder",
        ),
        (
            "id,path\na,b,c\n",
            &TEMPLATES,
            "line 2: it has 3 values, and the header has 2",
        ),
        (
            "id,path\n\na,\"b\nc,d\n",
            &TEMPLATES,
            "line 3: a quote is opened here and never closed",
        ),
        (
            "id,path\na,b\na,c\n",
            &TEMPLATES,
            "line 3: the name \"a\" is also on line 2",
        ),
        ("id,path\n", &TEMPLATES, "has no tasks"),
        (
            "id,path\na,b\n",
            &[],
            "it needs a column named `prompt`, or else --prompt",
        ),
        (
            "prompt,candidates\np,2\n",
            &[],
            "`candidates` needs a worktree",
        ),
        (
            "prompt\np\n",
            &["--setup", "true"],
            "--setup needs --worktree",
        ),
    ];
    for (text, flags, told) in table {
        read("t.csv", text, flags).exits(2, told);
    }
}

#[test]
fn a_tasks_sandbox_variables_and_config_reach_its_cli() {
    let own = json!({"name": "t", "prompt": "p", "sandbox": "workspace-write", "env": {"N": 1}, "config": {"a.b": "c"}});
    let script = crate::rig::started()
        .shell("[ $N = 1 ] && touch seen")
        .say("done")
        .complete();
    let rig = crate::cli::with_tasks([own]);
    rig.push([script]);
    crate::cli::cli(&rig, "run tasks.jsonl --sandbox read-only").exits(0, "");
    let call = &rig.calls()[0];
    assert_eq!(call.values_of("--sandbox"), ["workspace-write"]);
    assert!(call.values_of("--config").contains(&"a.b=\"c\""));
    assert!(rig.path("seen").exists());
}

#[test]
fn quotes_that_do_not_enclose_a_cell_are_text() {
    let ran = read(
        "t.tsv",
        "prompt\tname\n\"Hi\" he said\ta\n\"A\" or \"B\"\tb\n\"\"\"C\"\"\" \tc\n",
        &[],
    );
    assert_eq!(
        prompts(ran),
        pairs([
            ("a", "\"Hi\" he said"),
            ("b", "\"A\" or \"B\""),
            ("c", "\"C\"")
        ])
    );
}

#[test]
fn a_column_that_may_not_do_what_its_name_suggests_is_a_warning() {
    read("t.csv", "prompt,chek\ngo,false", &[]).exits(0, "did you mean `check`?");
    read(
        "t.json",
        r#"[{"id": 1, "afer": []}]"#,
        &["--prompt", "{id}"],
    )
    .exits(0, "`after`?");
    let ran = read(
        "t.csv",
        "prompt,check,model\ngo,unit,User",
        &["--check", "make {check} {model}"],
    );
    let line = &ran.exits(0, "`model`, so it is data").lines()[0];
    assert_eq!(
        (&line["check"], &line["model"]),
        (&json!("make unit User"), &Value::Null)
    );
}

#[test]
fn a_whole_number_may_have_a_point_and_a_blank_placeholder_is_a_warning() {
    let ran = read("t.csv", "id,path,priority\na,x,-2.0\nTotal,,\n", &TEMPLATES);
    let ran = ran.exits(0, "{path}, which is blank for the task \"Total\"");
    assert_eq!(ran.column("priority"), [Value::Null, json!(-2)]);
    read("t.csv", "prompt,priority\ngo,1.5\ngo,1", &[]).exits(2, "a whole number, and is \"1.5\"");
}
