//! Where the CLI looks for a project's instructions.

use std::path::PathBuf;

use toml::Value;

use super::cli::{Settings, codex_home};
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};

const FILE_NAMES: [&str; 2] = ["AGENTS.md", "AGENTS.override.md"];

pub(crate) struct InstructionSources {
    /// The usual names, and those that the config adds.
    pub(crate) file_names: Vec<String>,
    pub(crate) codex_home: PathBuf,
    /// The `.codex` folders of the project that the CLI would heed, which it does only if the project is trusted.
    #[cfg(feature = "cluster")]
    pub(crate) project_folders: Vec<PathBuf>,
}

impl InstructionSources {
    /// It blocks.
    pub(crate) fn of(client: &CodexOptions, thread: &ThreadOptions) -> Result<Self> {
        let settings = Settings::read_with_extra_args(client, thread)?;
        let added = settings.layers.setting(&["project_doc_fallback_filenames"]);
        let added = added.and_then(Value::as_array).into_iter().flatten();
        let names = FILE_NAMES
            .into_iter()
            .chain(added.filter_map(Value::as_str));
        Ok(Self {
            file_names: names.map(str::to_owned).collect(),
            #[cfg(feature = "cluster")]
            project_folders: settings
                .layers
                .project_folders(thread.working_directory.as_deref().unwrap_or(".".as_ref())),
            codex_home: codex_home(&settings.env).unwrap_or_default(),
        })
    }
}
