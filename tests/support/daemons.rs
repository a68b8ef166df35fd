//! Daemons that leave their turn's session and parent, and show no environment. Each is a shell
//! command that returns once the daemon runs, with its pid in the file `pid`.

use std::fs;
use std::path::Path;

/// These need only coreutils and util-linux. They sleep for longer than a soak, whose bystanders they also are.
pub const IMITATIONS: [&str; 3] = [
    // It has no environment.
    "(env -i setsid sleep 7200 & until_sleeping $!)",
    // Only root may read the environment of a program that its user may run but not read.
    "install -m 111 /bin/sleep . && (setsid ./sleep 7200 & until_sleeping $!)",
    // It has the environment, but not the limits, that it was given.
    "(setsid prlimit --locks=unlimited sleep 7200 & until_sleeping $!)",
];

/// The first two overwrite their environment with a title. The last makes it unreadable.
pub const REAL: [&str; 3] = [
    "redis-server --port 0 --unixsocket socket --pidfile pid --save '' --daemonize yes",
    "echo 'pid pid; events {}' >conf && PATH=$PATH:/usr/sbin nginx -p . -e log -c conf",
    "eval \"$(ssh-agent -s -a \"$PWD/socket\")\" && echo \"$SSH_AGENT_PID\" >pid",
];

const HELPERS: &str = r#"
    until_sleeping() { until [ "$(cat "/proc/$1/comm")" = sleep ]; do sleep 0.01; done; echo "$1" >pid; }
    until_started() { until [ -s pid ]; do sleep 0.01; done; }
"#;

/// A shell command that starts the daemon in a new folder under `parent`. It prints only errors.
pub fn start(daemon: &str, parent: &Path) -> String {
    format!(
        "{HELPERS} cd \"$(mktemp -d -p {parent:?} daemon.XXXXXXXX)\" && {{ {daemon}; }} >/dev/null && until_started"
    )
}

/// The pids of the daemons that have been started under `parent`.
pub fn pids(parent: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    for folder in fs::read_dir(parent).unwrap().flatten() {
        if let Ok(text) = fs::read_to_string(folder.path().join("pid"))
            && let Ok(pid) = text.trim().parse()
        {
            pids.push(pid);
        }
    }
    pids
}
