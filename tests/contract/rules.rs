//! An agent keeps its rules, its instructions and its sandbox wherever it runs.

use std::fs;

use codex_supervisor::{Event, SandboxMode, ThreadOptions, WhenSlow};
use serde_json::json;

use crate::project::{Project, WRITE};
use crate::rig::{Rig, events_of_next_turn, lacks, transport_name};
use crate::support::git::create_repository;

const FORBID_TOUCH: &str = "prefix_rule(pattern=['touch'], decision='forbidden')\n";
const TYPO: &str = "prefix_rule(pattern=['ls'], decison='allow')\n";

fn trust(folder: &str) -> String {
    format!("[projects.'{folder}']\ntrust_level = 'trusted'\n")
}

#[tokio::test]
async fn a_rules_file_that_does_not_parse_fails_every_turn_until_it_is_mended() {
    for folder in ["home/rules", "work/.codex/rules"] {
        let rig = Rig::new();
        create_repository(&rig.work());
        rig.write_in_home("config.toml", &trust(rig.work().to_str().unwrap()));
        let rules = rig.folder().join(folder);
        fs::create_dir_all(&rules).unwrap();
        fs::write(rules.join("good.rules"), FORBID_TOUCH).unwrap();
        let codex = rig.codex();
        let first = codex.start_thread(rig.thread_options());
        first.run("say hi").await.unwrap();
        let id = first.id().unwrap();
        drop(first);

        fs::write(rules.join("typo.rules"), TYPO).unwrap();
        // Other options keep a shared server from going on with the thread as it has loaded it.
        let options = || rig.thread_options().model_reasoning_effort("low");
        let mut threads = vec![
            codex.start_thread(options()),
            codex.resume_thread(&id, options()),
        ];
        if !lacks("`exec fork`", 169) {
            threads.push(codex.fork_thread(&id, options()));
        }
        for thread in &threads {
            let error = thread.run("run touch file").await.unwrap_err();
            assert!(error.to_string().contains("typo.rules"), "{error}");
        }

        fs::remove_file(rules.join("typo.rules")).unwrap();
        threads[0].run("run touch file").await.unwrap();
        assert!(!rig.work().join("file").exists());
    }
}

#[tokio::test]
async fn a_servers_other_config_warnings_are_passed_on() {
    if transport_name() == "exec" {
        return;
    }
    let mut project = Project::new();
    project.write("work/.codex/config.toml", "model = 'other'");
    let ran = project.run(json!({"prompt": "say hi"}), &[]);
    ran.exits(0, "until the project is trusted");

    // Without a cause there is no notice.
    let rig = Rig::new();
    let thread = rig.thread();
    let mut deliveries = thread.events(WhenSlow::Wait);
    let (_, events) = tokio::join!(thread.run("say hi"), events_of_next_turn(&mut deliveries));
    assert!(!events.iter().any(|it| matches!(it, Event::Error { .. })));
}

#[test]
fn a_worktree_has_the_checkouts_rules_and_instructions_and_does_not_commit_them() {
    let bare = "git clone -q --bare . @/bare.git; git -C @/bare.git worktree add -q @/other main";
    let linked = "git worktree add -q -b other @/other";
    for (preparation, checkout) in [("true", "work"), (bare, "other"), (linked, "other")] {
        let mut project = Project::new();
        project.sh(preparation);
        project.checkout = project.rig.folder().join(checkout);
        project.write("home/config.toml", &trust(&format!("@/{checkout}")));
        for (path, text) in [
            (".codex/rules/local.rules", FORBID_TOUCH),
            (
                ".codex/config.toml",
                "developer_instructions = 'OF-THE-CONFIG'",
            ),
            ("AGENTS.md", "OF-THE-ROOT"),
            ("sub/AGENTS.md", "OF-THE-FOLDER"),
            (".gitignore", "/AGENTS.md\n/.codex/rules\n"),
        ] {
            project.write(&format!("{checkout}/{path}"), text);
        }
        project.sh("git commit -qam ignore");

        let task = json!({"prompts": ["run touch forbidden", "run echo >allowed"]});
        let ran = project.run(task, &[WRITE, "--worktree", "--cd=sub"]);
        assert_eq!(
            ran.exits(0, "").result["files-changed"],
            json!(["sub/allowed"])
        );
        for text in ["OF-THE-CONFIG", "OF-THE-ROOT", "OF-THE-FOLDER"] {
            assert!(project.was_sent(text), "{preparation}: {text}");
        }
    }
}

#[tokio::test]
async fn a_fork_gets_the_sandbox_of_a_new_thread_and_not_that_of_its_source() {
    if lacks("`exec fork`", 169) {
        return;
    }
    for (config, expected) in [("", false), ("default_permissions = ':workspace'", true)] {
        let rig = Rig::new();
        rig.write_in_home("config.toml", config);
        let codex = rig.codex();
        let source = rig.thread_options();
        let source = codex.start_thread(source.sandbox_mode(SandboxMode::DangerFullAccess));
        source.run("say hi").await.unwrap();

        let options = ThreadOptions::new().working_directory(rig.work());
        let fork = codex.fork_thread(source.id().unwrap(), options.skip_git_repo_check(true));
        fork.run("run touch inside ../outside").await.unwrap();
        assert_eq!(rig.work().join("inside").exists(), expected);
        assert!(!rig.folder().join("outside").exists());
    }
}
