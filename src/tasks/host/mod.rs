//! The programs that the host runs by itself, and their sandbox.

mod probe;
mod programs;
mod script_end;
mod scripts;

pub(super) use programs::{Program, Programs, stopped};
pub(super) use script_end::{ScriptEnd, shows_want_of_network};
pub(super) use scripts::{Script, Scripts, TaskFolder};
