//! A check has its agent's permissions and environment, whatever has set them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::project::{Project, WRITE};
use crate::rig::{lacks, native_cli, transport_name};

const TRUST: &str = "[projects.'@/work']\ntrust_level = 'trusted'\n";
const PROFILE: &str =
    "[permissions.mine]\nextends = ':workspace'\nfilesystem = {'@/private' = 'deny'}\n";
const WIDE: &str =
    "[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = ['@/outside']\n";

/// Has an agent and its check try the same things, and requires both to manage just those.
#[track_caller]
fn assert_both_may(mut project: Project, files: &[(&str, &str)], flags: &[&str], expected: &str) {
    project.write("private/note", "read ");
    project.write("outside/.keep", "");
    for (path, text) in files {
        project.write(path, text);
    }
    let address = project.rig.model.url().split('/').nth(2).unwrap();
    let probe = project.expand(&format!(
        "exec 2>/dev/null; cat @/private/note; touch file && printf 'inside '
        touch @/outside/file && printf 'outside '
        bash -c ': </dev/tcp/{}' && printf 'network '; true",
        address.replace(':', "/")
    ));
    let task = json!({"prompt": format!("run {probe}"), "check": probe});
    let ran = project.run(task, flags).exits(0, "");
    assert_eq!(project.command_output().trim(), expected, "the agent");
    assert_eq!(ran.check_output().trim(), expected, "the check");
}

#[test]
fn by_the_users_config() {
    let mode = "sandbox_mode = 'workspace-write'\n";
    let wide = format!("{mode}{WIDE}");
    for (config, flags, expected) in [
        ("", &[][..], "read"),
        (mode, &[], "read inside"),
        (mode, &["--sandbox=read-only"], "read"),
        (mode, &["--network"], "read inside network"),
        (&wide, &[], "read inside outside network"),
        (
            &wide,
            &["--add-dir=@/private"],
            "read inside outside network",
        ),
        (
            "sandbox_mode = 'danger-full-access'",
            &[],
            "read inside outside network",
        ),
    ] {
        assert_both_may(
            Project::new(),
            &[("home/config.toml", config)],
            flags,
            expected,
        );
    }
}

#[test]
fn by_a_permission_profile() {
    if lacks("built-in permission profiles", 169) {
        return;
    }
    let mine = format!("default_permissions = 'mine'\n{PROFILE}");
    let built_in = "default_permissions = ':workspace'";
    for (config, flags, expected) in [
        (&mine[..], &[][..], "inside"),
        (&mine, &["--add-dir=@/outside"], "inside outside"),
        (&mine, &[WRITE], "read inside"),
        (PROFILE, &["-cdefault_permissions='mine'"], "inside"),
        (built_in, &["--worktree"], "read inside"),
        (built_in, &["--add-dir=@/outside"], "read inside outside"),
    ] {
        assert_both_may(
            Project::new(),
            &[("home/config.toml", config)],
            flags,
            expected,
        );
    }
}

#[test]
fn by_a_trusted_project() {
    if lacks("way to leave config.toml unwritten", 169) {
        return;
    }
    for (config, flags, expected) in [
        (TRUST, &[][..], "read inside outside network"),
        (TRUST, &["--worktree"], "read inside outside network"),
        (TRUST, &["--cd=sub", WRITE], "read inside outside network"),
        ("", &["--worktree", WRITE], "read inside"),
    ] {
        let files = [
            ("home/config.toml", config),
            ("work/.codex/config.toml", WIDE),
        ];
        assert_both_may(Project::new(), &files, flags, expected);
    }
}

#[test]
fn by_an_administrators_requirements() {
    if lacks("fallback to what an administrator allows", 177) {
        return;
    }
    let listed = format!(
        "default_permissions = 'mine'\nallowed_permission_profiles = {{mine = true}}\n{PROFILE}"
    );
    for (requirements, flags, expected) in [
        (
            "permissions.filesystem.deny_read = ['@/private']",
            &[WRITE][..],
            "inside",
        ),
        (&listed, &[], "inside"),
    ] {
        let files = [("etc/codex/requirements.toml", requirements)];
        assert_both_may(Project::new(), &files, flags, expected);
    }

    // A server refuses a mode that is not allowed, where `codex exec` takes one that is.
    let (path, read_only) = (
        "etc/codex/requirements.toml",
        "allowed_sandbox_modes = ['read-only']",
    );
    let full_access = ["--sandbox=danger-full-access"];
    let mut project = Project::new();
    if transport_name() == "exec" {
        assert_both_may(project, &[(path, read_only)], &full_access, "read");
    } else {
        project.write(path, read_only);
        let ran = project.run(json!({"prompt": "go", "check": "true"}), &full_access);
        ran.exits(1, "is not in the allowed set");
    }
}

#[test]
fn by_a_launcher_that_gives_the_cli_another_home() {
    if lacks("server that can be asked", 169) {
        return;
    }
    let mut project = Project::new();
    let home = project.expand("@/other");
    let launcher = format!(
        "#!/bin/sh\nCODEX_HOME={home} exec {:?} \"$@\"",
        native_cli()
    );
    project.codex = project.rig.folder().join("launcher");
    fs::write(&project.codex, launcher).unwrap();
    fs::set_permissions(&project.codex, fs::Permissions::from_mode(0o755)).unwrap();
    let files = [("other/config.toml", "sandbox_mode = 'workspace-write'")];
    assert_both_may(project, &files, &[], "read inside");
}

#[test]
fn by_the_flags_of_exec() {
    if transport_name() != "exec" || lacks("profiles in files", 169) {
        return;
    }
    let profile = format!("sandbox_mode = 'workspace-write'\n{WIDE}");
    let files = [("home/config.toml", WIDE), ("home/p.config.toml", &profile)];
    for (flags, expected) in [
        (&["--profile=p"][..], "read inside outside network"),
        (&["--ignore-user-config", WRITE], "read inside"),
        (&["--", "--yolo"], "read inside outside network"),
        (
            &[
                "--ignore-user-config",
                "--",
                "-s",
                "workspace-write",
                "--add-dir",
                "../outside",
            ],
            "read inside outside",
        ),
    ] {
        assert_both_may(Project::new(), &files, flags, expected);
    }

    let project = Project::new();
    let task = json!({"prompt": "go", "check": "true"});
    let ran = project.run(task, &["--", "--cd", "sub"]);
    ran.exits(2, "could not have the agent's permissions");
    assert!(project.rig.model.requests().is_empty());
}

#[test]
fn a_resumed_task_does_not_keep_the_full_access_of_an_earlier_run() {
    for flag in [
        "--sandbox=danger-full-access",
        "-csandbox_mode='danger-full-access'",
    ] {
        let project = Project::new();
        project
            .run(json!({"prompts": ["say hi"]}), &[flag])
            .exits(0, "");
        let task = json!({"prompts": ["say hi", "run touch ../outside 2>/dev/null"]});
        project.run(task, &[]).exits(0, "");
        assert!(!project.rig.folder().join("outside").exists(), "{flag}");
    }
}

#[test]
fn the_variables_are_the_same_but_for_those_that_name_the_thread_or_the_process() {
    let mut project = Project::new();
    project.env = vec![("LANG", "de_DE".into()), ("GITHUB_TOKEN", "secret".into())];
    let ran = project.run(json!({"prompt": "run env", "check": "env"}), &[WRITE]);
    let variables = |output: &str| -> BTreeSet<String> {
        // The CLI adds a folder of each process's own to PATH, and the shells set the last two.
        let varying = ["CODEX_", "PATH=", "OPENAI_BASE_URL=", "SHLVL=", "_="];
        let lines = output.lines().map(str::to_owned);
        lines
            .filter(|line| !varying.iter().any(|it| line.starts_with(it)))
            .collect()
    };
    let of_check = variables(ran.exits(0, "").check_output());
    assert_eq!(of_check, variables(&project.command_output()));
    assert!(of_check.contains("GITHUB_TOKEN="));
}

#[test]
fn a_check_that_fails_for_want_of_sockets_names_the_flag_that_allows_them() {
    let project = Project::new();
    let address = project.rig.model.url().split('/').nth(2).unwrap();
    let check = format!("bash -c ': </dev/tcp/{}'", address.replace(':', "/"));
    let task = json!({"prompt": "say hi", "check": check});

    project.run(task.clone(), &[WRITE]).exits(1, "--network");
    let ran = project.run(task, &[WRITE, "--network", "--retry-failed"]);
    assert_eq!(ran.exits(0, "").result["warnings"], json!([]));
}

#[test]
fn a_task_whose_every_edit_is_refused_fails_unless_its_sandbox_was_named() {
    for edit in [
        "patch *** Add File: new\n+x",
        "run echo x >new",
        "run echo x >new; ls",
    ] {
        for flags in [&[][..], &["--worktree"]] {
            let project = Project::new();
            let task = json!({"prompt": edit});
            let ran = project.run(task.clone(), flags).exits(1, "--sandbox");
            assert_eq!(ran.result["error-reason"], "edits-refused", "{edit}");

            let retry = [flags, &[WRITE, "--retry-failed"]].concat();
            let ran = project.run(task, &retry).exits(0, "");
            assert_eq!(ran.result["warnings"], json!([]));
            project.sh("test -e new || git cat-file -e codex/t:new");
        }
        let named = ["--sandbox=read-only"];
        Project::new()
            .run(json!({"prompt": edit}), &named)
            .exits(0, "was refused");
    }
}
