//! Where an agent's sandbox may let it write, besides its working directory.

use std::path::{Path, PathBuf};

use toml::Value;

use super::flags::PermissionFlags;
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};
use crate::transport::cli::{ExtraArgs, Layers, Settings, user_home};

/// The folders of every mode and every profile of the config count, whichever is in use. It blocks.
pub(crate) fn writable_folders(
    client: &CodexOptions,
    thread: &ThreadOptions,
) -> Result<Vec<PathBuf>> {
    let Settings { env, layers, .. } = Settings::read_with_extra_args(client, thread)?;
    let mut folders = PermissionFlags::of(thread, &ExtraArgs::of(thread)?)?.added_folders;
    folders.push("/tmp".into());
    folders.extend(env.get("TMPDIR").map(PathBuf::from));

    let home = user_home(&env).unwrap_or_default();
    let in_config = configured_roots(&layers).chain(roots_of_profiles(&layers));
    for path in in_config.map(Path::new) {
        match path.strip_prefix("~") {
            Ok(below_home) => folders.push(home.join(below_home)),
            Err(_) if path.is_absolute() => folders.push(path.to_owned()),
            // The others are names such as `:tmpdir`, or lie in the working directory.
            Err(_) => {}
        }
    }
    Ok(folders)
}

/// Those of the mode `workspace-write`.
pub(super) fn configured_roots(layers: &Layers) -> impl Iterator<Item = &str> {
    let roots = layers.setting(&["sandbox_workspace_write", "writable_roots"]);
    let roots = roots.and_then(Value::as_array).into_iter().flatten();
    roots.filter_map(Value::as_str)
}

fn roots_of_profiles(layers: &Layers) -> impl Iterator<Item = &str> {
    let tables = layers.entries(&["permissions"]).flat_map(|(_, profile)| {
        ["filesystem", "workspace_roots"].map(|key| profile.get(key)?.as_table())
    });
    let entries = tables.flatten().flatten();
    let writable = entries.filter(|(_, access)| allows_writing(access));
    writable.map(|(path, _)| path.as_str())
}

/// A table gives the access to several paths below its own.
fn allows_writing(access: &Value) -> bool {
    match access {
        Value::Table(below) => below.values().any(allows_writing),
        _ => access.as_str() == Some("write") || access.as_bool() == Some(true),
    }
}
