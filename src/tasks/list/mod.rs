//! Reads a list of tasks in any of the forms that people have one in.

mod added;
mod builder;
mod defaults;
mod files;
mod lines;
mod reader;
mod row;
mod shell_words;
mod stored;
mod table;
mod template;
mod text;

pub use reader::ListReader;
pub(super) use stored::StoredReader;
