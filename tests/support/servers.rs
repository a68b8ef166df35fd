//! A Temporal server and a Git server, on ports of their own.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, process};

use rustix::process::{Pid, Signal, kill_process_group};

use super::git::{NO_USER_CONFIG, sh};
use super::wait_until;

/// A child that leads a process group, which is killed when this is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn spawn(command: &mut Command) -> Self {
        Self(
            command
                .process_group(0)
                .stdin(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

pub struct Servers {
    host: Ipv4Addr,
    temporal_port: u16,
    git_port: u16,
    folder: PathBuf,
    pub temporal: Option<Daemon>,
    pub git: Option<Daemon>,
}

/// A free port below those that the system hands out, so that it is still free after a restart.
pub fn own_port() -> u16 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    loop {
        let number = process::id() * 500 + COUNT.fetch_add(1, Ordering::Relaxed);
        let port = 20_000 + (number % 10_000) as u16;
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return port;
        }
    }
}

impl Servers {
    /// The remote is `remote.git` in that folder. A host other than loopback is only for a network
    /// namespace, since the servers ask for no login.
    pub fn start(folder: &Path, host: Ipv4Addr) -> Self {
        sh(folder, "git init -q --bare remote.git");
        let mut servers = Self {
            host,
            temporal_port: own_port(),
            git_port: own_port(),
            folder: folder.to_owned(),
            temporal: None,
            git: None,
        };
        servers.start_git();
        servers.start_temporal();
        servers
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.temporal_port)
    }

    pub fn remote(&self) -> String {
        format!("git://{}:{}/remote.git", self.host, self.git_port)
    }

    /// The flags that a run and its workers share.
    pub fn flags(&self) -> [String; 3] {
        [
            format!("--temporal={}", self.address()),
            format!("--remote={}", self.remote()),
            "--queue=queue".to_owned(),
        ]
    }

    pub fn start_git(&mut self) {
        self.git = None;
        let mut command = Command::new("git");
        command.args([
            "daemon",
            "--export-all",
            "--enable=receive-pack",
            "--reuseaddr",
        ]);
        command.args(["--base-path=.", "--max-connections=0"]);
        command
            .arg(format!("--listen={}", self.host))
            .arg(format!("--port={}", self.git_port));
        command.current_dir(&self.folder).envs(NO_USER_CONFIG);
        self.git = Some(Daemon::spawn(command.stderr(Stdio::null())));
        wait_until("Git listens", || {
            TcpStream::connect((self.host, self.git_port)).is_ok()
        });
    }

    /// It kills the one that runs, and goes on from the same database.
    pub fn start_temporal(&mut self) {
        self.temporal = None;
        // Its own parts reach each other on loopback, whatever it is told.
        let listen_on = if self.host.is_loopback() {
            self.host
        } else {
            Ipv4Addr::UNSPECIFIED
        };
        let mut command = self.temporal_cli([
            "server",
            "start-dev",
            "--headless",
            "--db-filename=temporal.db",
        ]);
        command
            .arg(format!("--ip={listen_on}"))
            .arg(format!("--port={}", self.temporal_port));
        self.temporal = Some(Daemon::spawn(
            command.stdout(Stdio::null()).stderr(Stdio::null()),
        ));
        wait_until("Temporal answers", || {
            TcpStream::connect((self.host, self.temporal_port)).is_ok()
                && self
                    .temporal_cli(["workflow", "count"])
                    .output()
                    .unwrap()
                    .status
                    .success()
        });
    }

    pub fn temporal_cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let program = env::var_os("TEMPORAL_UNDER_TEST").expect("run `scripts/test cluster`");
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.folder).env_clear();
        command
            .env("HOME", &self.folder)
            .env("TEMPORAL_ADDRESS", self.address());
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command
    }
}
