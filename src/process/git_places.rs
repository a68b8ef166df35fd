//! The variables by which Git tells a hook or an alias where its repository is.

use std::process::Command;

const GIT_PLACES: [&str; 15] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// If the host has them, they lead to the user's checkout, wherever the child works.
pub(crate) fn remove_git_places(command: &mut Command) {
    for name in GIT_PLACES {
        if std::env::var_os(name).is_some() {
            command.env_remove(name);
        }
    }
}
