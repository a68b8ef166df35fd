//! A worker in a network namespace of its own, whose link goes down.

use std::env;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::rig::{BINARY, FULL_ACCESS, PAUSE_ONCE, Rig, SHORT_LEASE, obey, task};
use crate::support::git::sh;
use crate::support::servers::Daemon;
use crate::support::{processes, wait_until};

const INSIDE: &str = "TEST_HAS_OWN_NETWORK";
const TEST: &str = "network::a_worker_that_is_cut_off_stops_its_agent_before_another_begins";
/// The scripted model listens only on loopback, which the worker does not share.
const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/shell-agent.sh");

#[test]
fn a_worker_that_is_cut_off_stops_its_agent_before_another_begins() {
    // In a user namespace the test may make links, and the machine's own network is left alone.
    if env::var_os(INSIDE).is_none() {
        let mut test = Command::new("unshare");
        test.args(["--map-root-user", "--net"])
            .arg(env::current_exe().unwrap());
        let output = test
            .args(["--exact", TEST])
            .env(INSIDE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            report.contains("1 passed"),
            "{report}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        return;
    }
    let far_side = Daemon::spawn(Command::new("unshare").args(["--net", "sleep", "600"]));
    let pid = far_side.0.id();
    wait_until("the namespace is made", || {
        processes::command_line(pid) == "sleep 600"
    });
    let ip = |commands: &str| {
        sh(
            Path::new("/"),
            &format!("PATH=$PATH:/usr/sbin:/sbin; {commands}"),
        )
    };
    ip(&format!(
        "ip link set lo up; ip link add near type veth peer name far netns {pid}
         ip address add 10.0.0.1/24 dev near; ip link set near up
         nsenter -t {pid} -n sh -ec 'ip address add 10.0.0.2/24 dev far; ip link set far up'"
    ));

    // The second turn fails if the same turn's command is still alive on the other worker.
    let second_turn = format!("echo 2 >>turns; exec 9>$OUTSIDE/lock; flock -n 9; {PAUSE_ONCE}");
    let rig = Rig::on_host(
        Ipv4Addr::new(10, 0, 0, 1),
        [task("a", &["echo 1 >>turns", &second_turn])],
        obey,
    );
    let start_worker = |name, namespace: u32| {
        let mut command = rig.on_machine(name, "nsenter");
        command.arg(format!("--net=/proc/{namespace}/ns/net"));
        command.args([
            BINARY,
            "worker",
            "--name",
            name,
            "--codex",
            AGENT,
            FULL_ACCESS,
        ]);
        command.env("FAKE", env!("CARGO_BIN_EXE_codex-supervisor-fake"));
        rig.start_worker(command.args(rig.servers.flags()))
    };
    let far = start_worker("far", pid);
    let run = rig.start(&[SHORT_LEASE]);
    assert_eq!(rig.wait_until_reached(), "far");
    let near = start_worker("near", std::process::id());

    ip(&format!("nsenter -t {pid} -n ip link set far down"));
    assert_eq!(run.exits(0).column("worker"), json!(["near"]));
    assert_eq!(rig.sh("git show codex/a:turns"), "1\n2");
    far.wait_until_it_says("has lost its lease");
    assert!(!rig.runs_on("far", "sleep 300"));

    ip(&format!("nsenter -t {pid} -n ip link set far up"));
    rig.assert_nothing_is_left([far, near]);
}
