//! Inherited variables that would lead a worktree's commands to the user's checkout.

use std::collections::BTreeMap;

use serde_json::json;

use crate::cli::Ran;
use crate::project::Project;

type Variables = BTreeMap<String, String>;

/// Runs a task with these inherited variables, and returns those that its set-up, its agent and its check
/// have alike. In the values, `{outside}` and `{worktree}` stand for those folders.
fn seen_with(project: &Project, inherited: &[(&str, &str)]) -> Variables {
    let outside = project.rig.folder().canonicalize().unwrap();
    let outside = outside.to_str().unwrap();
    let setup = "pwd -P >$OUTSIDE/worktree; env >$OUTSIDE/setup";
    let mut command = project.command(&["--setup", setup, "--check", "env >$OUTSIDE/check"]);
    command.env("CARGO_HOME", project.rig.path("cargo"));
    command.env_remove("CARGO_TARGET_DIR");
    for (name, value) in inherited {
        command.env(name, value.replace("{outside}", outside));
    }
    Ran::from(command.output().unwrap()).exits(0, "");

    let read = |file: &str| -> Variables {
        let text = project.sh(&format!("cat ../{file}"));
        let entries = text.lines().filter_map(|line| line.split_once('='));
        entries
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    };
    let calls = project.rig.calls();
    let call = calls.iter().find(|call| call.prompt.is_some()).unwrap();
    let mut agents = call.env.clone();
    for argument in &call.args {
        if let Some((_, entry)) = argument.split_once("shell_environment_policy.set.") {
            let entry: BTreeMap<String, String> = toml::from_str(entry).unwrap();
            agents.extend(entry);
        }
    }

    let worktree = project.sh("cat ../worktree");
    let (mut seen, checks) = (read("setup"), read("check"));
    // The CLI would look there for the sandbox's own program, so the agent's `PATH` lacks the worktree.
    let entries = seen["PATH"]
        .split(':')
        .filter(|it| !it.starts_with(&worktree));
    assert_eq!(agents["PATH"], Vec::from_iter(entries).join(":"));
    agents.insert("PATH".to_owned(), seen["PATH"].clone());
    for name in inherited.iter().map(|it| it.0).chain(["CARGO_TARGET_DIR"]) {
        assert_eq!(
            (agents.get(name), checks.get(name)),
            (seen.get(name), seen.get(name)),
            "{name}"
        );
    }
    for value in seen.values_mut() {
        *value = value
            .replace(&worktree, "{worktree}")
            .replace(outside, "{outside}");
    }
    seen
}

fn project() -> Project {
    Project::with_tasks([json!({"name": "t", "prompt": "p"})])
}

#[test]
fn paths_into_the_checkout_lead_to_the_same_place_in_the_worktree() {
    let project = project();
    project.sh("ln -s repository ../link; mkdir ../repository-2");
    let cases = [
        (
            "VIRTUAL_ENV",
            "{outside}/repository/.venv",
            "{worktree}/.venv",
        ),
        (
            "PATH",
            "{outside}/link/.venv/bin:/usr/bin:/bin",
            "{worktree}/.venv/bin:/usr/bin:/bin",
        ),
        ("PYTHONPATH", "{outside}/repository::src", "{worktree}::src"),
        (
            "NODE_PATH",
            "{outside}/repository/../link/sub",
            "{worktree}/sub",
        ),
        (
            "CARGO_TARGET_DIR",
            "{outside}/link/target",
            "{worktree}/target",
        ),
        (
            "LDFLAGS",
            "-s -L{outside}/repository/lib",
            "-s -L{worktree}/lib",
        ),
        (
            "NEIGHBOUR",
            "{outside}/repository-2",
            "{outside}/repository-2",
        ),
        (
            "CODEX_HOME",
            "{outside}/repository/home",
            "{outside}/repository/home",
        ),
    ];
    let seen = seen_with(&project, &cases.map(|(name, value, _)| (name, value)));
    for (name, _, expected) in cases {
        assert_eq!(seen[name], expected, "{name}");
    }
}

#[test]
fn what_is_given_on_purpose_stays() {
    let project = project();
    let env = json!({"DATA": project.root.canonicalize().unwrap(), "CARGO_TARGET_DIR": "/shared"});
    project.set_tasks([json!({"name": "t", "prompt": "p", "env": env})]);
    let seen = seen_with(&project, &[("DATA", "other")]);
    assert_eq!(
        (&*seen["DATA"], &*seen["CARGO_TARGET_DIR"]),
        ("{outside}/repository", "/shared")
    );
}

#[test]
fn an_environment_elsewhere_is_dropped_only_if_it_imports_the_checkout() {
    for (file, text, is_dropped) in [
        ("shop.pth", "$PWD/sub", true),
        (
            "__editable___shop_finder.py",
            "MAPPING = {'shop': '$PWD/shop'}",
            true,
        ),
        ("other.pth", "/opt/other", false),
    ] {
        let project = project();
        let packages = "../venv/lib/python3.12/site-packages";
        project.sh(&format!(
            r#"mkdir -p {packages}; touch ../venv/pyvenv.cfg; echo "{text}" >{packages}/{file}"#
        ));
        let inherited = [
            ("VIRTUAL_ENV", "{outside}/venv"),
            ("PATH", "{outside}/venv/bin:/usr/bin:/bin"),
        ];
        let seen = seen_with(&project, &inherited);
        assert_eq!(!seen.contains_key("VIRTUAL_ENV"), is_dropped, "{file}");
        assert_eq!(seen["PATH"] == "/usr/bin:/bin", is_dropped, "{file}");
    }
}

#[test]
fn no_cargo_target_folder_is_shared() {
    let shared = [
        ("CARGO_TARGET_DIR", "{outside}/cache"),
        ("CARGO_BUILD_TARGET_DIR", "../cache"),
    ];
    let seen = seen_with(&project(), &shared);
    assert!(shared.iter().all(|(name, _)| !seen.contains_key(*name)));

    let project = project();
    project.sh(r#"mkdir ../cargo; echo 'build.target-dir = "cache"' >../cargo/config.toml"#);
    assert_eq!(
        seen_with(&project, &shared)["CARGO_TARGET_DIR"],
        "{worktree}/target"
    );
}
