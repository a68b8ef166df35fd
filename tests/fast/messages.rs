//! The whole text of the help, which is a page of the manual, and of the main messages, as snapshots. CONTRIBUTING.md says how to
//! review a change to them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use codex_supervisor::tasks::{Error, ListReader, RunOptions, Runner, Task};
use codex_supervisor::{CodexOptions, ThreadOptions};
use serde_json::json;

use crate::cli::Ran;
use crate::project::{AGENT, Project};

const HINTS_FILE: &str = "src/bin/codex-supervisor/hints.rs";

/// The phrases of that file that the library puts together, each with the pieces in its source.
const COMPOSED_PHRASES: [(&str, [&str; 2]); 2] = [
    ("cannot do token limits", ["cannot do {", "token limits"]),
    ("has pass_env ", ["it has {asked}", "pass_env {name:?}"]),
];

/// What differs from one run to the next, as a regular expression, and what stands for it.
const FILTERS: [(&str, &str); 3] = [
    (r#""thread-id":"[^"]+""#, r#""thread-id":"[thread]""#),
    (r#""duration-ms":\d+"#, r#""duration-ms":[time]"#),
    (r"\b[0-9a-f]{40}\b", "[commit]"),
];

/// Commands and what they printed, in a repository of their own.
struct Transcript {
    project: Project,
    text: String,
}

impl Transcript {
    /// The repository has `tasks.txt`, with one good prompt.
    fn new() -> Self {
        let transcript = Self {
            project: Project::with_tasks([]),
            text: String::new(),
        };
        fs::write(transcript.project.root.join("tasks.txt"), "Hello.\n").unwrap();
        // The binary finds the agent on PATH, so that no command has to name it.
        let programs = transcript.project.rig.path("bin");
        fs::create_dir(&programs).unwrap();
        std::os::unix::fs::symlink(AGENT, programs.join("codex")).unwrap();
        transcript
    }

    fn write(&mut self, name: &str, content: &str) {
        fs::write(self.project.root.join(name), format!("{content}\n")).unwrap();
        self.text += &format!("$ cat {name}\n{content}\n\n");
    }

    fn sh(&mut self, script: &str) {
        self.project.sh(script);
        self.text += &format!("$ {script}\n\n");
    }

    /// The binary, out of the reach of the user's config, colours, language and terminal.
    fn binary(&self, args: &[&str]) -> Command {
        let template = self.project.binary(args);
        let variables = template
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        let programs = self.project.rig.path("bin");
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let mut command = Command::new(template.get_program());
        command
            .args(args)
            .current_dir(&self.project.root)
            .env_clear()
            .envs(variables)
            .env("HOME", self.project.users_state.path())
            .env("PATH", path);
        command
    }

    /// Runs the binary with arguments that have no spaces.
    #[track_caller]
    fn run(&mut self, line: &str, code: i32) {
        self.run_args(&Vec::from_iter(line.split(' ')), code);
    }

    #[track_caller]
    fn run_args(&mut self, args: &[&str], code: i32) {
        let command = self.binary(args);
        self.record(command, code);
    }

    #[track_caller]
    fn record(&mut self, mut command: Command, code: i32) {
        let ran = Ran::from(command.output().unwrap()).exits(code, "");
        self.text += "$ codex-supervisor";
        for arg in command.get_args() {
            let arg = arg.to_str().unwrap();
            let quote = if arg.contains([' ', '*']) { "'" } else { "" };
            self.text += &format!(" {quote}{arg}{quote}");
        }
        self.text += &format!("\nexit code {code}\n");
        let stderr = with_progress_first(&ran.stderr);
        for (stream, text) in [("stdout", ran.stdout), ("stderr", stderr)] {
            if !text.is_empty() {
                self.text += &format!("--- {stream}\n{text}");
            }
        }
        self.text += "\n";
    }

    #[track_caller]
    fn assert_matches(&self, name: &str) {
        assert_eq!(library_names(&self.text), [""; 0], "{}", self.text);
        assert_snapshot(name, &self.project, &self.text);
    }
}

/// Moves the lines that tell of a task's progress to the front, and sorts them. They reach the
/// screen by other ways than results do, so their order depends on the machine's load.
fn with_progress_first(stderr: &str) -> String {
    let is_progress = |line: &&str| {
        line.split_once(": ").is_some_and(|(_, news)| {
            let beginnings = ["says: ", "checking", "the check passed", "the check failed"];
            beginnings.iter().any(|start| news.starts_with(start))
        })
    };
    let (mut progress, rest): (Vec<_>, Vec<_>) =
        stderr.split_inclusive('\n').partition(is_progress);
    progress.sort_unstable();
    progress.concat() + &rest.concat()
}

fn assert_snapshot(name: &str, project: &Project, text: &str) {
    let mut text = text.to_owned();
    let folders = [
        (project.users_state.path(), "[home]"),
        (project.rig.folder(), "[temp]"),
    ];
    for (folder, placeholder) in folders {
        for spelling in [&folder.canonicalize().unwrap(), folder] {
            text = text.replace(spelling.to_str().unwrap(), placeholder);
        }
    }
    insta::with_settings!({
        filters => FILTERS.to_vec(),
        omit_expression => true,
        prepend_module_to_snapshot => false,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

/// The words that are Rust paths, such as `RunOptions::state`.
fn library_names(text: &str) -> Vec<&str> {
    text.split_whitespace()
        .filter(|word| word.contains("::"))
        .collect()
}

/// The words that are long flags, such as `--state`.
fn flags(text: &str) -> Vec<&str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '-')
        .filter(|word| word.starts_with("--"))
        .collect()
}

#[test]
fn the_reference_of_the_commands_is_their_help() {
    let transcript = Transcript::new();
    let help_of = |args: &[&str]| {
        Ran::from(transcript.binary(args).output().unwrap())
            .exits(0, "")
            .stdout
    };
    let overview = help_of(&["--help"]);
    let (_, list) = overview.split_once("Commands:\n").unwrap();
    let names = list
        .lines()
        .map_while(|line| line.split_whitespace().next());
    let mut reference = format!(
        "# Commands\n\nThis page is made from the `--help` of `codex-supervisor`.\n\n```text\n{overview}```\n"
    );
    for name in names.filter(|name| *name != "help") {
        reference += &format!(
            "\n## `{name}`\n\n```text\n{}```\n",
            help_of(&[name, "--help"])
        );
    }
    assert!(reference.contains("## `run`"), "{reference}");

    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md");
    if env::var_os("INSTA_UPDATE").is_some_and(|value| value == "always") {
        fs::write(&file, &reference).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap() == reference,
        "docs/commands.md is out of date: see CONTRIBUTING.md"
    );
}

#[test]
fn a_bad_list_is_refused_with_each_problem_and_its_line() {
    let mut transcript = Transcript::new();
    transcript.run("run missing.jsonl", 2);
    transcript.write("empty.txt", "");
    transcript.run("run empty.txt", 2);
    transcript.write(
        "bad.jsonl",
        r#"{"name": "a", "prompt": "Go."}
{"name": "a", "prompt": "Go."}
{"name": "b", "prompt": "Go.", "modle": "m"}
{"name": "c"}
{"name": "d", "prompt": "Go.", "working-directory": "missing"}
{"name": "e", "prompt": "Go.""#,
    );
    transcript.run("run bad.jsonl", 2);
    transcript.write(
        "unknown.jsonl",
        r#"{"name": "a", "prompt": "Go.", "after": ["z"]}"#,
    );
    transcript.run("run unknown.jsonl", 2);
    transcript.write(
        "cycle.jsonl",
        r#"{"name": "a", "prompt": "Go.", "after": ["b"]}
{"name": "b", "prompt": "Go.", "after": ["a"]}"#,
    );
    transcript.run("run cycle.jsonl", 2);
    transcript.assert_matches("refusals-of-lists");
}

#[test]
fn a_bad_template_is_refused_with_its_flag() {
    let mut transcript = Transcript::new();
    transcript.write("table.csv", "id,path\na,a.txt\nb,sub/b.txt");
    transcript.run("run table.csv", 2);
    transcript.run("run table.csv --prompt {pth}", 2);
    transcript.run("run table.csv --prompt {path", 2);
    transcript.run("run table.csv --prompt {path} --name same", 2);
    transcript.run("run --each *.go --prompt {path}", 2);
    transcript.run("run --each *.txt", 2);
    transcript.assert_matches("refusals-of-templates");
}

#[test]
fn options_that_do_not_go_together_are_refused_with_their_flags() {
    let mut transcript = Transcript::new();
    transcript.run("run tasks.txt --task-budget 1000", 2);
    transcript.run("run tasks.txt --branch mine", 2);
    transcript.run("run tasks.txt --base main", 2);
    transcript.run("run tasks.txt --retry-failed", 2);
    transcript.run("run tasks.txt --timeout soon", 2);
    transcript.run("run tasks.txt --ephemeral --check true", 2);
    transcript.assert_matches("refusals-of-options");
}

#[test]
fn a_branch_that_cannot_be_made_is_refused() {
    let run = "run tasks.txt --worktree --sandbox workspace-write";
    let mut transcript = Transcript::new();
    transcript.run(&format!("{run} --base missing"), 2);
    transcript.write("two.txt", "One.\nTwo.");
    transcript.run("run two.txt --worktree --branch same", 2);
    transcript.sh("git branch codex/task-1");
    transcript.run(run, 2);
    transcript.sh("git branch --move codex/task-1 codex");
    transcript.run(run, 2);
    transcript.assert_matches("refusals-of-branches");
}

#[test]
fn a_missing_cli_is_refused_with_the_way_to_get_one() {
    let mut transcript = Transcript::new();
    transcript.run("run tasks.txt --codex ./missing", 2);
    transcript.sh("rm ../bin/codex");
    let mut command = transcript.binary(&["run", "tasks.txt"]);
    command.env("PATH", transcript.project.rig.path("bin"));
    transcript.record(command, 2);
    transcript.assert_matches("refusals-without-a-cli");
}

#[test]
fn what_does_not_fit_the_state_folder_is_refused() {
    let mut transcript = Transcript::new();
    transcript.run("status --state state", 2);
    transcript.run("run tasks.txt --state state", 0);
    transcript.write("tasks.txt", "Another prompt.");
    transcript.run("run tasks.txt --state state", 2);
    transcript.run("log other --state state", 2);
    transcript.run("diff task-1 --state state", 2);
    transcript.run("cancel task-1 --state state", 2);
    transcript.run("drain --state state", 2);
    transcript.assert_matches("refusals-with-state");
}

#[test]
fn a_small_run_and_its_status_and_log_read_as_reviewed() {
    let tasks = [
        json!({"name": "passes", "prompt": "$ echo new >new.txt", "check": "test -e new.txt"}),
        json!({"name": "fails", "prompt": "Try.", "check": "echo 1 test failed; exit 1"}),
        json!({"name": "follows", "prompt": "Go on.", "after": ["fails"]}),
    ];
    let run = "run tasks.jsonl --worktree --sandbox workspace-write --check-rounds 2 --jobs 1 --state ../state";
    let mut transcript = Transcript::new();
    transcript.write(
        "tasks.jsonl",
        &tasks.map(|task| task.to_string()).join("\n"),
    );
    transcript.run(run, 1);
    transcript.run("status --state ../state", 0);
    transcript.run("log passes --state ../state", 0);
    transcript.run("log fails --state ../state", 0);
    transcript.run(run, 1);
    transcript.assert_matches("small-run");
}

#[test]
fn the_library_words_its_refusals_without_flags() {
    let project = Project::with_tasks([]);
    let table = project.root.join("table.csv");
    fs::write(&table, "id,path\na,a.txt\n").unwrap();
    let task = || Task::new("a", "Go.");
    let thread = || ThreadOptions::new().working_directory(&project.root);
    let options = || {
        RunOptions::new()
            .codex(CodexOptions::new().codex_path(AGENT))
            .thread(thread())
    };
    let read = |reader: ListReader| reader.read(&table).unwrap_err();
    let plan = |task: Task, options: RunOptions| Runner::new([task], options).unwrap_err();

    let refusals: [(&str, Error); 6] = [
        ("A table with no prompt", read(ListReader::new())),
        (
            "A template with an unknown column",
            read(ListReader::new().prompt("{pth}")),
        ),
        (
            "A task's budget on exec",
            plan(task(), options().task_budget(1000)),
        ),
        (
            "A branch with no worktree",
            plan(task().branch("mine"), options()),
        ),
        (
            "A base with no worktree",
            plan(task(), options().base("main")),
        ),
        (
            "A check on an ephemeral thread",
            plan(
                task().check("true"),
                options().thread(thread().ephemeral(true)),
            ),
        ),
    ];
    let mut text = String::new();
    for (case, error) in refusals {
        text += &format!("# {case}\n{error}\n\n");
    }
    assert_eq!(flags(&text), [""; 0], "{text}");
    assert_snapshot("refusals-of-the-library", &project, &text);
}

/// The string literals of a Rust file, up to its unit tests. One that is continued with a backslash
/// is put on one line, as the compiler does. Escaped quotes and backslashes are left out.
fn literals(source: &str) -> Vec<String> {
    let lines: Vec<&str> = source
        .lines()
        .map(str::trim_start)
        .filter(|line| !line.starts_with("//"))
        .take_while(|line| *line != "mod tests {")
        .collect();
    let mut code = lines.join("\n");
    for skipped in [r"\\", "\\\n", r#"\""#, r#"'"'"#] {
        code = code.replace(skipped, "");
    }
    let between_quotes = code.split('"').skip(1).step_by(2);
    between_quotes.map(str::to_owned).collect()
}

fn literals_of_the_library(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.ends_with("src/bin") || path.ends_with("tests.rs") {
            continue;
        }
        if path.is_dir() {
            found.extend(literals_of_the_library(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.extend(literals(&fs::read_to_string(&path).unwrap()));
        }
    }
    found
}

#[test]
fn every_phrase_that_the_binary_rewrites_is_still_in_the_library() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = fs::read_to_string(root.join(HINTS_FILE)).unwrap();
    let (_, table) = source.split_once("const HINTS").unwrap();
    let (table, _) = table.split_once("\n];").unwrap();
    // Each row has a phrase and then its hint.
    let phrases: Vec<String> = literals(table).into_iter().step_by(2).collect();
    assert!(phrases.contains(&"RunOptions::state".into()), "{phrases:?}");

    let library = literals_of_the_library(&root.join("src"));
    let is_in_library = |text: &str| library.iter().any(|literal| literal.contains(text));
    let mut stale = Vec::new();
    for phrase in &phrases {
        let is_used = match COMPOSED_PHRASES.iter().find(|(whole, _)| whole == phrase) {
            Some((_, pieces)) => pieces.iter().all(|piece| is_in_library(piece)),
            None => is_in_library(phrase),
        };
        if !is_used {
            stale.push(phrase.as_str());
        }
    }
    assert_eq!(stale, [""; 0], "{HINTS_FILE} has phrases of no message");
}
