//! Keeps a program away from the host's terminal.
//!
//! A child has a process group of its own, which is in the terminal's background. If it asked for a
//! password there, the kernel would stop it in silence. In a session of its own it cannot open
//! `/dev/tty`, so it fails at once and says why. Without `unsafe`, only the program `setsid` can give
//! it that session.

use std::path::Path;
use std::process::Command;

/// `PATH` is not searched, because it may lead to a folder that an agent can write to.
const SETSID_PATHS: [&str; 5] = [
    "/usr/bin/setsid",
    "/bin/setsid",
    "/run/current-system/sw/bin/setsid",
    "/opt/homebrew/opt/util-linux/bin/setsid",
    "/usr/local/opt/util-linux/bin/setsid",
];

/// A command for that program, whose path is absolute. The program keeps the child's process id.
#[cfg(feature = "tasks")]
pub(crate) fn command_without_terminal(program: &Path) -> Command {
    // A program that has vanished is started directly, so that it is the spawn that fails.
    if std::fs::File::open("/dev/tty").is_ok()
        && program.exists()
        && let Some(setsid) = SETSID_PATHS.iter().find(|it| Path::new(it).is_file())
    {
        let mut command = Command::new(setsid);
        command.arg(program);
        return command;
    }
    Command::new(program)
}

/// Such a command must not be made the leader of a group, because `setsid` would then fork.
pub(super) fn starts_own_session(command: &Command) -> bool {
    let program = Path::new(command.get_program());
    SETSID_PATHS.iter().any(|path| Path::new(path) == program)
}
