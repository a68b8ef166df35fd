//! An independent look at `/proc`. Tests tag what they start with a variable of their own.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

pub const TAG: &str = "TEST_TAG";

pub fn all() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Reads a file of a process. It reads as empty if the process is gone or closed to this user.
fn read(pid: u32, file: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Returns a field of `stat`, counted from the one after the name: 0 is the state, 1 the parent.
fn stat_field(pid: u32, index: usize) -> Option<String> {
    let stat = read(pid, "stat");
    // The name is in parentheses, and may itself hold spaces and parentheses.
    let (_, after_name) = stat.rsplit_once(") ")?;
    let field = after_name.split(' ').nth(index)?;
    Some(field.to_owned())
}

pub fn command_line(pid: u32) -> String {
    read(pid, "cmdline")
        .replace('\0', " ")
        .trim_end()
        .to_owned()
}

pub fn is_alive(pid: u32) -> bool {
    stat_field(pid, 0).is_some_and(|state| state != "Z" && state != "X")
}

pub fn is_stopped(pid: u32) -> bool {
    stat_field(pid, 0).is_some_and(|state| state == "T")
}

/// Live processes with this tag.
pub fn tagged(tag: &Path) -> Vec<u32> {
    let entry = format!("{TAG}={}\0", tag.display());
    all()
        .filter(|&pid| read(pid, "environ").contains(&entry))
        .collect()
}

/// The children of a process, including zombies.
pub fn children_of(parent: u32) -> Vec<u32> {
    all()
        .filter(|&pid| stat_field(pid, 1) == Some(parent.to_string()))
        .collect()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn os_threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}
