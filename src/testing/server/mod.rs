//! The fake CLI as an app-server. Each turn plays a script on a thread of its own.

mod translate;
mod turn;
mod wire;

use std::collections::HashMap;
use std::io;
use std::process::ExitCode;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::call::Call;
use super::records::{Records, unique_name};
use turn::{Signal, Turn};
use wire::{notify, refuse, reply, text_of, token_usage};

struct Server {
    records: Records,
    threads: HashMap<String, LoadedThread>,
}

struct LoadedThread {
    /// The variables for its commands.
    env: Value,
    /// As in a [`Call`].
    origin: Option<(String, String)>,
    latest_turn: Option<mpsc::Sender<Signal>>,
}

pub(super) fn serve() -> io::Result<ExitCode> {
    let mut server = Server {
        records: Records::open(),
        threads: HashMap::new(),
    };
    for line in io::stdin().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => server.answer(id, method, &message["params"])?,
            // A turn's requests have the id of its thread.
            (None, Some(id)) => {
                server.signal(id, Signal::Reply(message["result"].clone()));
            }
            (_, None) => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Server {
    fn answer(&mut self, id: &Value, method: &str, params: &Value) -> io::Result<()> {
        let thread_id = &params["threadId"];
        match method {
            "initialize" => reply(id, json!({"userAgent": "codex-fake"})),
            "thread/start" | "thread/resume" | "thread/fork" => self.open(id, method, params),
            "turn/start" => self.start_turn(id, params),
            "turn/steer" if !self.signal(thread_id, Signal::Correction(params.clone())) => {
                refuse(id, "no active turn to steer")
            }
            "turn/interrupt" => {
                self.signal(thread_id, Signal::Interrupt);
                reply(id, json!({}))
            }
            "thread/unsubscribe" => {
                self.threads.remove(thread_id.as_str().unwrap_or_default());
                reply(id, json!({"status": "unsubscribed"}))?;
                notify("thread/closed", json!({"threadId": thread_id}))
            }
            _ => reply(id, json!({})),
        }
    }

    fn open(&mut self, id: &Value, method: &str, params: &Value) -> io::Result<()> {
        let how = method.trim_start_matches("thread/");
        let source = params["threadId"].as_str();
        let thread_id = match source {
            Some(source) if how == "resume" => source.to_owned(),
            _ => unique_name(),
        };
        if let ("fork", Some(source)) = (how, source) {
            self.records.fork(source, &thread_id)?;
        }
        let thread = LoadedThread {
            env: params["config"]["shell_environment_policy"]["set"].clone(),
            origin: source.map(|source| (how.to_owned(), source.to_owned())),
            latest_turn: None,
        };
        self.threads.insert(thread_id.clone(), thread);
        reply(id, json!({"thread": {"id": thread_id}}))?;

        let usage = token_usage(self.records.responses_of(&thread_id));
        let baseline = json!({"threadId": thread_id, "turnId": "earlier", "tokenUsage": usage});
        notify("thread/tokenUsage/updated", baseline)
    }

    fn start_turn(&mut self, id: &Value, params: &Value) -> io::Result<()> {
        let thread_id = params["threadId"].as_str().unwrap_or_default();
        let Some(thread) = self.threads.get_mut(thread_id) else {
            return refuse(id, "thread not found");
        };
        let mut call = Call::of_this_process();
        call.prompt = Some(text_of(params));
        call.schema = Some(params["outputSchema"].clone()).filter(Value::is_object);
        call.origin = thread
            .origin
            .replace(("resume".to_owned(), thread_id.to_owned()));

        let (sender, signals) = mpsc::channel();
        thread.latest_turn = Some(sender);
        let turn = Turn::new(thread_id, thread.env.clone(), call, signals);
        reply(id, json!({"turn": {"id": turn.id}}))?;
        turn.start()
    }

    /// Returns whether the thread has a turn that is still playing.
    fn signal(&self, thread_id: &Value, signal: Signal) -> bool {
        let thread = self.threads.get(thread_id.as_str().unwrap_or_default());
        let turn = thread.and_then(|thread| thread.latest_turn.as_ref());
        turn.is_some_and(|turn| turn.send(signal).is_ok())
    }
}
