//! Options to a program, its arguments and its environment. Pure, apart from finding the program.

mod args;
mod config;
mod env;
mod program;

pub(crate) use args::{Invocation, ThreadTarget};
pub(crate) use program::find_program;
