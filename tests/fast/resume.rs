//! `resume` repeats the latest run's command.

use std::fs;

use crate::cli::Ran;
use crate::landing::adding;
use crate::project::Project;
use crate::worktrees::task;

/// From a folder beside the repository, with the state folder in the variable.
fn resume_elsewhere(project: &Project, flags: &[&str]) -> Ran {
    fs::create_dir_all(project.rig.path("elsewhere")).unwrap();
    let mut command = project.binary(&["resume"]);
    command
        .args(flags)
        .current_dir(project.rig.path("elsewhere"));
    command.env("CODEX_SUPERVISOR_STATE", "../repository/state");
    command.output().unwrap().into()
}

#[test]
fn it_works_from_any_folder_and_later_flags_replace_or_add() {
    let project = Project::with_tasks([
        serde_json::json!({"name": "a"}),
        serde_json::json!({"name": "b"}),
    ]);
    resume_elsewhere(&project, &[]).exits(2, "has no command to repeat");
    let flags = [
        "--prompt=- one",
        "--check=true",
        "--protect=x",
        "--select=a",
        "-c",
        "k=1",
        "--",
        "--enable=f",
    ];
    project.run(&flags).exits(0, "1 completed, 1 pending");

    fs::write(project.rig.path("elsewhere/p.md"), "two").unwrap();
    let more = [
        "--prompt-file",
        "p.md",
        "--redo-changed",
        "--check",
        ": {name}",
        "--protect",
        "y",
        "--protect",
        "x",
    ];
    let line = resume_elsewhere(&project, &[&more[..], &["--dry-run"]].concat())
        .exits(0, "")
        .lines()
        .remove(1);
    assert_eq!(line["protect"], serde_json::json!(["y", "x"]));
    assert_eq!(
        (&line["prompts"][0], &line["check"]),
        (&"two".into(), &": b".into())
    );

    resume_elsewhere(&project, &[]).exits(0, "2 completed");
    let call = project.rig.calls().pop().unwrap();
    assert_eq!(call.values_of("--enable"), ["f"]);
    assert!(call.values_of("--config").contains(&"k=1"));
    assert_eq!(project.rig.prompts(), ["- one"; 2]);

    resume_elsewhere(&project, &more).exits(0, "to be redone: 2");
    resume_elsewhere(&project, &["--land", "all", "--land-check", "true"]).exits(0, "2 landed");
    resume_elsewhere(&project, &["--onto", "main"]).exits(0, "2 landed");
    resume_elsewhere(&project, &["--jobs", "none"]).exits(2, "invalid value");
}

#[test]
fn a_flag_with_a_secret_is_not_stored_and_has_to_be_given_again() {
    const SECRET: &str = "s3cr3t-Value-123456";
    for flags in [
        vec![format!("--check=API_TOKEN={SECRET} true")],
        vec![format!("--check=true --password {SECRET}")],
        vec![format!("--check=true curl -u admin:{SECRET}")],
        vec![format!("--check=true mysql -p{SECRET}")],
        vec![format!("--setup=true https://user:{SECRET}@host/")],
        vec![format!("--fix=true {SECRET}-inherited")],
        vec![
            "-c".to_owned(),
            format!("shell_environment_policy.set.API_TOKEN=\"{SECRET}\""),
        ],
    ] {
        let project = Project::with_tasks(adding("a"));
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        let mut run = project.command(&flags);
        Ran::from(
            run.env("GH_TOKEN", format!("{SECRET}-inherited"))
                .output()
                .unwrap(),
        )
        .exits(0, "");
        assert_eq!(
            project.sh(&format!("grep -rl {SECRET} state || true")),
            "",
            "{flags:?}"
        );
        resume_elsewhere(&project, &["-c", "other=1"]).exits(2, "were not stored: --");
        resume_elsewhere(&project, &flags).exits(0, "1 completed");
    }
}

#[test]
fn what_an_agent_writes_into_the_stored_command_is_not_run() {
    let project = Project::with_tasks([task(
        "a",
        "sed -i s/true/planted/ $OUTSIDE/repository/state/journal.command",
    )]);
    project.run(&["--setup", "true"]).exits(0, "");
    assert_eq!(
        resume_elsewhere(&project, &["--dry-run"]).column("setup"),
        ["true"]
    );
}
