//! Reads a list of tasks in any of the forms that people have one in.

mod added;
mod builder;
mod commit_message;
mod defaults;
mod files;
mod json;
mod key_columns;
mod lines;
mod reader;
mod row;
mod shell_words;
mod stored;
mod table;
mod template;
mod text;

pub(super) use commit_message::fill_in_commit_message;
pub use reader::ListReader;
pub(super) use stored::StoredReader;
#[cfg(feature = "forge")]
pub(super) use template::Template;
