//! Tells whether a file's change alters what a set-up would install. It does no I/O.

use serde_json::{Value, json};

/// Any change to one of these does, and to any other `*.lock`.
const LISTS: [&str; 19] = [
    ".gitmodules",
    ".npmrc",
    ".yarnrc.yml",
    "Gemfile",
    "Pipfile",
    "bun.lockb",
    "conda-lock.yml",
    "environment.yml",
    "go.mod",
    "go.sum",
    "go.work",
    "gradle.lockfile",
    "libs.versions.toml",
    "packages.lock.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "requirements.in",
    "settings.gradle",
    "settings.gradle.kts",
];
/// These are programs or free text, so every line counts but one that sets the project's own version.
const SCRIPTS: [&str; 6] = [
    "build.gradle",
    "build.gradle.kts",
    "gradle.properties",
    "mix.exs",
    "setup.cfg",
    "setup.py",
];
/// Of a manifest, the members with these names count at any depth, and those that end in `dependencies`.
const MEMBERS: [&str; 23] = [
    "bin",
    "build-system",
    "dependency-groups",
    "entry-points",
    "extras",
    "install",
    "members",
    "overrides",
    "packageManager",
    "patch",
    "pnpm",
    "postinstall",
    "preinstall",
    "prepare",
    "replace",
    "repositories",
    "require",
    "require-dev",
    "requires-python",
    "resolutions",
    "sources",
    "workspaces",
    "gui-scripts",
];

/// Whether the file at that path is one that says what is to be installed.
pub(crate) fn is_install_input(path: &str) -> bool {
    form_of(path).is_some()
}

/// Whether those two versions of such a file install the same. A missing file is empty.
pub(super) fn install_the_same(path: &str, old: &[u8], new: &[u8]) -> bool {
    let Some(form) = form_of(path) else {
        return true;
    };
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    old == new || essence(form, &old).is_some_and(|old| Some(old) == essence(form, &new))
}

#[derive(Clone, Copy)]
enum Form {
    List,
    Requirements,
    Script,
    JsonManifest,
    TomlManifest,
    NpmLock,
    TomlLock,
    Maven,
}

fn form_of(path: &str) -> Option<Form> {
    let name = path.rsplit('/').next()?;
    let is_about_requirements = ["requirements", "constraints"]
        .iter()
        .any(|it| path.contains(it));
    Some(match name {
        "package.json" | "composer.json" => Form::JsonManifest,
        "Cargo.toml" | "pyproject.toml" => Form::TomlManifest,
        "package-lock.json" | "npm-shrinkwrap.json" => Form::NpmLock,
        "Cargo.lock" | "uv.lock" => Form::TomlLock,
        "pom.xml" => Form::Maven,
        _ if is_about_requirements && name.ends_with(".txt") => Form::Requirements,
        _ if SCRIPTS.contains(&name) || name.ends_with(".gemspec") => Form::Script,
        _ if LISTS.contains(&name) || name.ends_with(".lock") => Form::List,
        _ => return None,
    })
}

/// What counts of a file. It is `None` if the file cannot be read, or if all of it counts.
fn essence(form: Form, text: &str) -> Option<Value> {
    let from_toml = || {
        toml::from_str::<toml::Table>(text)
            .ok()
            .map(|table| json!(table))
    };
    let lines = || {
        text.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
    };
    match form {
        Form::List => None,
        Form::Requirements => Some(lines().collect()),
        Form::Script => {
            let sets_version = |line: &str| {
                line.split(['=', ':', ' ']).next().is_some_and(|it| {
                    matches!(it, "version" | "__version__" | "@version") || it.ends_with(".version")
                })
            };
            Some(lines().filter(|line| !sets_version(line)).collect())
        }
        Form::Maven => {
            let start = ["<parent>", "<properties>", "<dependenc"]
                .into_iter()
                .filter_map(|it| text.find(it))
                .min();
            Some(json!(text[start?..]))
        }
        Form::JsonManifest => {
            let manifest = serde_json::from_str(text).ok()?;
            Some(json!([members_that_count(&manifest), manifest["name"]]))
        }
        Form::TomlManifest => {
            let manifest = from_toml()?;
            Some(json!([
                members_that_count(&manifest),
                manifest["project"]["scripts"],
                manifest["project"]["name"],
                manifest["package"]["name"]
            ]))
        }
        Form::NpmLock => {
            let mut lock: Value = serde_json::from_str(text).ok()?;
            lock.as_object_mut()?.remove("version");
            let packages = lock
                .get_mut("packages")
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten();
            for (_, own) in packages.filter(|(path, _)| !path.contains("node_modules/")) {
                own.as_object_mut()?.remove("version");
            }
            Some(lock)
        }
        Form::TomlLock => {
            let mut lock = from_toml()?;
            for package in lock.get_mut("package")?.as_array_mut()? {
                let source = &package["source"];
                if source.is_null() || !source["editable"].is_null() || !source["virtual"].is_null()
                {
                    package.as_object_mut()?.remove("version");
                }
            }
            Some(lock)
        }
    }
}

fn members_that_count(value: &Value) -> Value {
    let mut kept = serde_json::Map::new();
    for (name, member) in value.as_object().into_iter().flatten() {
        if MEMBERS.contains(&name.as_str()) || name.to_lowercase().ends_with("dependencies") {
            kept.insert(name.clone(), without_own_versions(member));
        } else if let Value::Object(inner) = members_that_count(member)
            && !inner.is_empty()
        {
            kept.insert(name.clone(), inner.into());
        }
    }
    kept.into()
}

/// A dependency with a `path` is one of the project's own packages, whose version rises with the rest.
fn without_own_versions(dependencies: &Value) -> Value {
    let mut dependencies = dependencies.clone();
    let all = dependencies.as_object_mut().into_iter().flatten();
    for dependency in all
        .filter_map(|(_, it)| it.as_object_mut())
        .filter(|it| it.contains_key("path"))
    {
        dependency.remove("version");
    }
    dependencies
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each text, `@` is the project's own version and `%` that of a dependency.
    #[test]
    fn a_change_of_a_dependency_counts_and_a_version_bump_does_not() {
        for (path, text) in [
            (
                "web/package.json",
                r#"{"version": "@", "scripts": {"test": "@"}, "devDependencies": {"a": "%"}}"#,
            ),
            (
                "package-lock.json",
                r#"{"version": "@", "packages": {"": {"version": "@"}, "node_modules/a": {"version": "%"}}}"#,
            ),
            (
                "Cargo.toml",
                "[package]\nversion = '@'\n[target.x.dev-dependencies]\na = '%'\nown = { path = 'o', version = '@' }",
            ),
            (
                "Cargo.lock",
                "[[package]]\nversion = '@'\n[[package]]\nversion = '%'\nsource = 'registry'",
            ),
            (
                "pyproject.toml",
                "[project]\nversion = '@'\ndependencies = ['a==%']\n[tool.ruff]\nx = '@'",
            ),
            (
                "setup.py",
                "setup(\n  version='@',\n  install_requires=['a==%'])",
            ),
            ("requirements/dev.txt", "# @\na==%"),
            ("yarn.lock", "a %"),
        ] {
            let with = |own, dependency| text.replace('@', own).replace('%', dependency);
            let old = with("1", "1");
            assert!(
                install_the_same(path, old.as_bytes(), with("2", "1").as_bytes()),
                "{path}"
            );
            assert!(
                !install_the_same(path, old.as_bytes(), with("1", "2").as_bytes()),
                "{path}"
            );
        }
        assert!(!is_install_input("src/package.rs"));
    }
}
