//! How a run and a worker reach the server and the remote, and what they say if they cannot.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{FULL_ACCESS, Rig, task};
use crate::support::git::sh;
use crate::support::servers::{Daemon, own_port};
use crate::support::{processes, wait_until};

#[test]
fn a_server_or_a_remote_that_is_missing_or_silent_is_named() {
    let mut rig = Rig::new([task("a", &["true"])]);
    let both_say = |rig: &Rig, text: &str| {
        let worker = rig.spawn(&mut rig.worker_command("one"));
        rig.run(&[], 2).says(text);
        worker.exits(2).says(text);
    };
    rig.servers.git = None;
    both_say(&rig, "cannot push to the remote");
    rig.servers.start_git();
    processes::signal(rig.servers.temporal.as_ref().unwrap().0.id(), Signal::STOP);
    both_say(
        &rig,
        &format!(
            "cannot use Temporal at {}: it does not answer",
            rig.servers.address()
        ),
    );
    rig.servers.temporal = None;
    both_say(&rig, "Connection refused");
}

#[test]
fn with_no_worker_the_run_says_so_and_can_be_stopped() {
    let rig = Rig::new([task("a", &["true"])]);
    let run = rig.start(&[]);
    run.wait_until_it_says(r#"no worker takes tasks from the queue "queue""#);
    assert_eq!(rig.status("status"), json!(["pending"]));
    run.signal(Signal::INT);
    run.exits(130);
    rig.assert_nothing_is_left([]);
}

/// The development server has no TLS, so nginx stands before it and asks for a certificate and a key.
#[test]
fn the_namespace_certificates_and_api_key_come_from_the_environment_or_a_profile() {
    let rig = Rig::new([task("a", &["true"])]);
    let folder = rig.path("proxy");
    fs::create_dir(&folder).unwrap();
    let new_key = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509 -days 2";
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:temporal.test";
    sh(
        &folder,
        &format!("{new_key} -subj /CN=ca -keyout ca.key -out ca.pem"),
    );
    sh(
        &folder,
        &format!("{new_key} -subj /CN=leaf -keyout leaf.key -out leaf.pem {leaf}"),
    );
    let address = format!("127.0.0.1:{}", own_port());
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"));
    let config = format!(
        r#"daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; {} server {{
            listen {address} ssl http2;
            ssl_certificate leaf.pem; ssl_certificate_key leaf.key;
            ssl_client_certificate ca.pem; ssl_verify_client on;
            if ($http_authorization != "Bearer the-api-key") {{ return 401; }}
            location / {{ grpc_pass {}; grpc_read_timeout 5m; }}
        }} }}"#,
        temp_paths.join(" "),
        rig.servers.address(),
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut nginx = std::process::Command::new("sh");
    nginx.args([
        "-c",
        "PATH=$PATH:/usr/sbin exec nginx -p $PWD -e error.log -c nginx.conf",
    ]);
    let _nginx = Daemon::spawn(nginx.current_dir(&folder));
    wait_until("nginx listens", || {
        std::net::TcpStream::connect(&address).is_ok()
    });
    let mut create =
        rig.servers
            .temporal_cli(["operator", "namespace", "create", "--namespace=team"]);
    assert!(create.output().unwrap().status.success());

    let flags = [
        format!("--temporal={address}"),
        format!("--remote={}", rig.servers.remote()),
        "--queue=q".into(),
    ];
    let worker = |namespace: &str, key: &str| {
        let mut command = rig.on_machine("one", crate::rig::BINARY);
        command
            .args(["worker", FULL_ACCESS])
            .args(&flags)
            .args(rig.cli_flags());
        command
            .env("TEMPORAL_NAMESPACE", namespace)
            .env("TEMPORAL_API_KEY", key);
        command.env("TEMPORAL_TLS_SERVER_NAME", "temporal.test");
        command.env("TEMPORAL_TLS_SERVER_CA_CERT_PATH", folder.join("ca.pem"));
        command.env("TEMPORAL_TLS_CLIENT_CERT_PATH", folder.join("leaf.pem"));
        command.env("TEMPORAL_TLS_CLIENT_KEY_PATH", folder.join("leaf.key"));
        command
    };
    let refused = rig
        .spawn(&mut worker("team", "wrong-api-key"))
        .exits(2)
        .says("cannot use Temporal");
    assert!(!refused.stderr().contains("wrong-api-key"));
    rig.spawn(&mut worker("other", "the-api-key"))
        .exits(2)
        .says("other is not found");
    let _worker = rig.start_worker(&mut worker("team", "the-api-key"));

    let profile = format!(
        r#"[profile.work]
        namespace = "team"
        api_key = "the-api-key"
        [profile.work.tls]
        server_name = "temporal.test"
        server_ca_cert_path = "{0}/ca.pem"
        client_cert_path = "{0}/leaf.pem"
        client_key_path = "{0}/leaf.key""#,
        folder.display()
    );
    let mut run = rig.command(&["run", "../tasks.jsonl", "--worktree", FULL_ACCESS]);
    fs::create_dir_all(rig.path("user/.config/temporalio")).unwrap();
    fs::write(rig.path("user/.config/temporalio/temporal.toml"), profile).unwrap();
    rig.spawn(run.args(&flags).env("TEMPORAL_PROFILE", "work"))
        .exits(0);
}
