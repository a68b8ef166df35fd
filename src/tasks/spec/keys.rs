//! The keys of a task. Each is declared here, once: lists, previews and workers all go by this.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::{SandboxName, SchemaText, Timeout};

/// How a key's value is written in a cell of a table.
#[derive(Clone, Copy)]
pub(crate) enum Cell {
    Text,
    Switch,
    Count,
    Time,
    List,
    Json,
    /// A column of that name is data, as tables often have one that means something else.
    NoColumn,
}

/// Declares [`Keys`], [`RowKeys`] and [`CELLS`] from one table, so that they cannot differ.
macro_rules! declare_keys {
    (
        resolved_by_the_list { $($list_key:ident: $list_type:ty, in $list_cell:ident;)* }
        kept_by_the_task { $($key:ident: $type:ty, in $cell:ident;)* }
    ) => {
        /// The keys that a task keeps. A worker is sent this very struct.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct Keys {
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub(crate) $key: Option<$type>,
            )*
        }

        /// All keys of a row, as the user wrote them.
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct RowKeys {
            $(pub(crate) $list_key: Option<$list_type>,)*
            $(pub(crate) $key: Option<$type>,)*
        }

        impl RowKeys {
            pub(crate) fn into_kept(self) -> Keys {
                Keys { $($key: self.$key,)* }
            }
        }

        /// The name of each key, with `_` where a list has `-`, and how a table writes its value.
        pub(crate) const CELLS: &[(&str, Cell)] = &[
            $((stringify!($list_key), Cell::$list_cell),)*
            $((stringify!($key), Cell::$cell),)*
        ];
    };
}

declare_keys! {
    // These become the task's name, its inputs and its overrides.
    resolved_by_the_list {
        name: String, in Text;
        prompt: String, in Text;
        prompts: Vec<String>, in Json;
        prompt_file: PathBuf, in Text;
        images: Vec<PathBuf>, in List;
        // The list checks these two itself, because serde would quote a secret of the wrong type.
        env: Value, in Json;
        config: Value, in Json;
    }
    kept_by_the_task {
        working_directory: PathBuf, in Text;
        model: String, in Text;
        timeout: Timeout, in Time;
        output_schema: SchemaText, in Json;
        sandbox: SandboxName, in Text;
        worktree: bool, in Switch;
        base: String, in Text;
        branch: String, in Text;
        commit_message: String, in Text;
        r#if: String, in Text;
        setup: String, in Text;
        check: String, in Text;
        check_rounds: u32, in Count;
        check_timeout: Timeout, in Time;
        require_change: bool, in Switch;
        protect: Vec<String>, in List;
        scope: Vec<String>, in List;
        unprotect: Vec<String>, in List;
        fix: String, in NoColumn;
        cache: Vec<String>, in NoColumn;
        setup_input: Vec<String>, in List;
        max_file_mib: u64, in Count;
        max_new_files: usize, in Count;
        after: Vec<String>, in List;
        use_answers: bool, in Switch;
        candidates: usize, in Count;
        priority: i32, in Count;
    }
}
