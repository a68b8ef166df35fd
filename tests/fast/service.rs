//! `examples/service.rs`, over real connections.

#[allow(dead_code)]
#[path = "../../examples/service.rs"]
mod example;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::rig::{Rig, hanging, started};
use crate::support::wait_until;

struct Response {
    status: u16,
    rest: BufReader<TcpStream>,
}

fn request(address: SocketAddr, method_and_path: &str, body: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    let length = body.len();
    write!(
        stream,
        "{method_and_path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let mut rest = BufReader::new(stream);
    let mut first_line = String::new();
    rest.read_line(&mut first_line).unwrap();
    let status = first_line.split(' ').nth(1).unwrap().parse().unwrap();
    Response { status, rest }
}

impl Response {
    /// Reads up to the next message that has this key, and returns its value.
    fn next(&mut self, key: &str) -> Value {
        let lines = self.rest.by_ref().lines().map(Result::unwrap);
        let mut messages = lines.filter_map(|line| {
            serde_json::from_str::<Value>(line.trim_start_matches("data: ")).ok()
        });
        messages
            .find_map(|message| message.get(key).cloned())
            .unwrap()
    }
}

#[test]
fn the_service_streams_cancels_keeps_budgets_and_stops_gracefully() {
    let rig = Rig::new();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let (stop, stopped) = oneshot::channel();
    let stopped = async { stopped.await.unwrap() };
    let served = runtime.spawn(example::serve(
        rig.codex.clone(),
        &[("a", 100), ("b", 1000)],
        listener,
        stopped,
    ));
    let ask = |what: &str, body: &str| request(address, what, body);

    assert_eq!(ask("POST /a/turns", "hello").next("answer"), "hello");
    assert_eq!(ask("GET /a/spend", "").next("usage")["input-tokens"], 100);
    assert_eq!(ask("POST /a/turns", "more").status, 402);
    assert_eq!(ask("POST /c/turns", "who").status, 404);

    let mut cancelled = ask("POST /b/turns", &hanging().to_prompt());
    let id = cancelled.next("turn");
    assert_eq!(cancelled.next("item")["text"], "ready");
    assert_eq!(ask(&format!("DELETE /a/turns/{id}"), "").status, 404);
    assert_eq!(ask(&format!("DELETE /b/turns/{id}"), "").status, 204);
    assert_eq!(
        cancelled.next("error"),
        json!("the turn was cancelled by the caller")
    );

    ask("POST /b/turns", &hanging().to_prompt()).next("item");
    wait_until("the hang-up has ended the turn", || {
        rig.codex.snapshot().running.is_empty()
    });

    let script = started().say("last").wait_for(rig.path("go")).complete();
    let mut last = ask("POST /b/turns", &script.to_prompt());
    last.next("item");
    stop.send(()).unwrap();
    wait_until("new turns are refused", || {
        ask("POST /b/turns", " ").status == 503
    });
    rig.open("go");
    assert_eq!(last.next("answer"), "last");
    runtime.block_on(served).unwrap().unwrap();
    assert_eq!(rig.processes(), [0; 0]);
}
