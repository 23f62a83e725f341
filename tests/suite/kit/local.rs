//! A stand-in for Ollama that behaves as the real one was seen to: it loads a model at the size that a request calls
//! for, cuts what does not fit without a word, and has a tokenizer that was made for English.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use plimsoll::config::Config;
use plimsoll::net::{Body, listen};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub struct Local {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub default_window: u64,
    pub trained_window: Option<u64>,
    pub parameters: Option<u64>,
    /// The window and the batch size of the model in memory.
    pub loaded: Option<(u64, Value)>,
    pub loads: usize,
    /// Whether an empty `/api/generate` leaves a loaded model as it is.
    pub ignores_load: bool,
    /// The time for one written token that replies state.
    pub token_ms: u64,
    /// A summary is streamed this far, and then never ends.
    pub hangs_after: Option<String>,
    /// The answer to a schema that offers no choices.
    pub notes: Value,
    /// What `/v1/models` says. A server that has one does not answer as Ollama.
    pub list: Option<Value>,
    pub said: Vec<Said>,
}

/// One chat request.
#[derive(Clone)]
pub struct Said {
    pub body: Value,
    pub is_summary: bool,
    pub tokens: u64,
    pub was_cut: bool,
}

impl Local {
    pub async fn start(window: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { default_window: window, token_ms: 1, ..State::default() }));
        let shared = Arc::clone(&state);
        let handle = move |request| answer(Arc::clone(&shared), request);
        tokio::spawn(listen(listener, Config::default().limits, std::future::pending(), handle));
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn said(&self, is_summary: bool) -> Vec<Said> {
        self.state().said.iter().filter(|said| said.is_summary == is_summary).cloned().collect()
    }
}

async fn answer(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let mut state = state.lock().unwrap();
    let whole = |json: Value| respond("application/json", vec![json.to_string()], false);
    match head.uri.path() {
        "/v1/models" if state.list.is_some() => whole(state.list.clone().unwrap()),
        "/api/ps" if state.list.is_none() => {
            let loaded =
                state.loaded.iter().map(|(window, _)| json!({"name": "tiny:latest", "context_length": window}));
            whole(json!({"models": loaded.collect::<Value>()}))
        }
        "/api/show" => whole(json!({"model_info": {
            "general.architecture": "llama",
            "general.parameter_count": state.parameters,
            "llama.context_length": state.trained_window,
        }})),
        "/api/generate" => {
            if state.loaded.is_none() || !state.ignores_load {
                state.load(&body);
            }
            whole(json!({"done": true, "done_reason": "load"}))
        }
        path @ ("/api/chat" | "/v1/chat/completions") => {
            state.chat(body, path == "/api/chat", head.headers.contains_key("x-plimsoll-purpose"))
        }
        _ => Response::builder().status(404).body(plimsoll::net::whole("{}")).unwrap(),
    }
}

impl State {
    fn load(&mut self, body: &Value) -> u64 {
        let asked = body["options"]["num_ctx"].as_u64().unwrap_or(self.default_window);
        let wanted = (asked.min(self.trained_window.unwrap_or(asked)), body["options"]["num_batch"].clone());
        self.loads += usize::from(self.loaded.replace(wanted.clone()).as_ref() != Some(&wanted));
        wanted.0
    }

    fn chat(&mut self, body: Value, is_native: bool, is_summary: bool) -> Response<Body> {
        let window = self.load(&body);
        let size = |message: &Value| {
            let text = message["content"].as_str().unwrap();
            let other = text.chars().filter(|c| !c.is_ascii()).count() as u64;
            4 + text.split(' ').count() as u64 * 6 / 5 + other * 2 / 5
        };
        let sizes: Vec<u64> = body["messages"].as_array().unwrap().iter().map(size).collect();
        let tails = (0..sizes.len()).map(|first| sizes[first..].iter().sum::<u64>());
        let (tokens, read) = (sizes.iter().sum(), tails.into_iter().find(|tokens| *tokens <= window).unwrap_or(window));
        self.said.push(Said { body: body.clone(), is_summary, tokens, was_cut: read < tokens });

        let hangs = self.hangs_after.clone().filter(|_| is_summary);
        let schema = if is_native { &body["format"] } else { &body["response_format"]["json_schema"]["schema"] };
        let text = match schema["properties"].as_object() {
            _ if hangs.is_some() => hangs.clone().unwrap(),
            Some(keys) if keys.contains_key("user") => self.notes.to_string(),
            Some(quotes) => {
                quotes.iter().map(|(key, quote)| (key.clone(), quote["enum"][0].clone())).collect::<Value>().to_string()
            }
            None if is_summary => "## Goal\nCarry on with the work.\n## Next Steps\nGo on from the last step.".into(),
            None => "Noted.".into(),
        };
        let message = json!({"role": "assistant", "content": text});
        let usage = json!({"prompt_tokens": read, "completion_tokens": 20});
        let end = json!({"done": true, "prompt_eval_count": read, "eval_count": 20, "eval_duration": self.token_ms * 20_000_000});
        let (kind, mut events) = match (is_native, body["stream"] == true) {
            (true, _) => {
                ("application/x-ndjson", vec![format!("{}\n", json!({"message": message})), format!("{end}\n")])
            }
            (false, false) => {
                let reply = json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage});
                ("application/json", vec![reply.to_string()])
            }
            (false, true) => {
                let usage =
                    (body["stream_options"]["include_usage"] == true).then(|| json!({"choices": [], "usage": usage}));
                let events =
                    [json!({"choices": [{"delta": message}]}), json!({"choices": [{"finish_reason": "stop"}]})];
                let events = events.into_iter().chain(usage).map(|event| format!("data: {event}\n\n"));
                ("text/event-stream", events.chain(["data: [DONE]\n\n".into()]).collect())
            }
        };
        if is_native && body["stream"] == false {
            let mut end = end;
            end["message"] = message;
            events = vec![end.to_string()];
        }
        events.truncate(if hangs.is_some() { 1 } else { usize::MAX });
        respond(kind, events, hangs.is_some())
    }
}

fn respond(content_type: &str, pieces: Vec<String>, hangs: bool) -> Response<Body> {
    let frames = stream::iter(pieces).map(|piece| Ok(Frame::data(Bytes::from(piece))));
    let body = StreamBody::new(frames.chain(stream::pending().take(usize::from(hangs))));
    Response::builder().header("content-type", content_type).body(BodyExt::boxed_unsync(body)).unwrap()
}
