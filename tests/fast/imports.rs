//! The files of `tasks` import in one direction, and reach the client's private parts through `host`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each imports only from those before it.
const LAYERS: [&str; 17] = [
    "error",
    "spec",
    "host",
    "git",
    "list",
    "options",
    "store",
    "workspace",
    "work",
    "plan",
    "control",
    "landing",
    "cleanup",
    "forge",
    "cluster",
    "runner",
    "report",
];

/// The path of a module from `tasks`.
type Module = Vec<String>;

/// The code of each file below `src/tasks`, without its comments and its tests.
fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tasks");
    let mut sources = BTreeMap::new();
    let mut unvisited = vec![root.clone()];
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(
                fs::read_dir(&path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
            let code: Vec<_> = lines
                .filter(|line| !line.trim().starts_with("//"))
                .collect();
            sources.insert(
                module_of(path.strip_prefix(&root).unwrap().into()),
                code.join("\n"),
            );
        }
    }
    assert!(sources.len() > LAYERS.len());
    sources
}

fn module_of(file: PathBuf) -> Module {
    let path = file.with_extension("");
    let parts = path.iter().map(|part| part.to_str().unwrap().to_owned());
    parts.filter(|part| part != "mod").collect()
}

/// The modules of `tasks` that a path in this code leads to.
fn imports_of(module: &Module, sources: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let mut imports = BTreeSet::new();
    // A visibility names a module too, and imports nothing.
    let code = sources[module].replace("pub(in crate::", "");
    for path in code.split(|letter| !is_in_path(letter)) {
        let (mut target, rest) = match path.strip_prefix("crate::tasks::") {
            Some(rest) => (Vec::new(), rest),
            None if path.contains("::") => (module.clone(), path),
            None => continue,
        };
        for part in rest.split("::") {
            match part {
                "super" => drop(target.pop()),
                part => target.push(part.to_owned()),
            }
        }
        while !sources.contains_key(&target) {
            target.pop();
        }
        imports.insert(target);
    }
    imports.remove(module);
    imports
}

#[test]
fn each_folder_imports_only_from_those_before_it() {
    let sources = sources();
    let layer_of = |module: &Module| LAYERS.iter().position(|layer| *layer == module[0]).unwrap();
    for module in sources.keys().filter(|module| !module.is_empty()) {
        for import in imports_of(module, &sources) {
            let is_allowed = !import.is_empty() && layer_of(&import) <= layer_of(module);
            assert!(is_allowed, "{module:?} imports {import:?}");
        }
    }
}

#[test]
fn no_import_runs_in_a_circle() {
    let sources = sources();
    let with_imports = |module: &Module| (module.clone(), imports_of(module, &sources));
    let mut left: BTreeMap<_, _> = sources.keys().map(with_imports).collect();
    // What remains once all that import nothing, or that nothing imports, are taken away is a circle.
    loop {
        let before = left.clone();
        left.retain(|module, imports| {
            imports.iter().any(|import| before.contains_key(import))
                && before.values().any(|imports| imports.contains(module))
        });
        if left.len() == before.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(left.into_keys()), Vec::<Module>::new());
}

#[test]
fn only_host_uses_the_private_parts_of_the_client() {
    for (module, code) in sources() {
        let private = ["crate::transport", "crate::process", "codex.client"];
        let used = private.into_iter().find(|part| code.contains(part));
        assert!(
            used.is_none() || module[0] == "host",
            "{module:?} uses {used:?}"
        );
    }
}
