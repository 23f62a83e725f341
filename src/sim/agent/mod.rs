//! A scripted agent that resends its whole history on every turn.

mod items;
mod response;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use self::items::Writer;
pub use self::response::Response;
use super::api::Route;
use super::wire::{self, Usage};
use super::{Api, Conversation, Reply, Request};

/// Plays a [`Conversation`] over plain HTTP. Clones are cheap, and go their own way from where they were made.
#[derive(Clone)]
pub struct Agent {
    /// Where requests go: the part of the URL before `/v1`, `/v1beta` or `/api`.
    pub base_url: String,
    /// Sent in the header that the API uses for keys.
    pub key: Option<String>,
    /// Sent with every request.
    pub headers: Vec<(String, String)>,
    /// How requests are written. A change leaves the turns already played as they were written.
    pub style: Style,
    api: Api,
    conversation: Arc<Conversation>,
    /// The serialized items of each turn played, every item followed by a comma.
    history: Vec<Bytes>,
    client: Client<HttpConnector, Full<Bytes>>,
}

/// How an agent writes its requests.
#[derive(Clone, Debug)]
pub struct Style {
    /// `sim-model` by default.
    pub model: String,
    /// Ask for a stream, and in the Chat API for its usage.
    pub stream: bool,
    /// Turn thinking on, and replay the signed thinking of each reply.
    pub thinking: bool,
    /// The output limit: 1,024 by default.
    pub max_output: u64,
    /// Keep an Anthropic cache marker on the last block, as Claude Code does.
    pub cache_marker: bool,
    /// Write calls as assistant text and their results as user messages, and define no tools.
    pub results_as_user: bool,
    /// Further top-level fields, which replace the agent's own.
    pub extra: serde_json::Map<String, Value>,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            model: "sim-model".into(),
            stream: false,
            thinking: false,
            max_output: 1_024,
            cache_marker: false,
            results_as_user: false,
            extra: serde_json::Map::new(),
        }
    }
}

/// Why an agent stopped.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The base URL or a header is malformed.
    #[error("cannot build the request: {0}")]
    Request(#[from] http::Error),
    #[error("cannot send the request: {0}")]
    Send(#[from] hyper_util::client::legacy::Error),
    /// The reply broke off, or was over 64 MiB.
    #[error("cannot read the reply: {0}")]
    Read(Box<dyn std::error::Error + Send + Sync>),
    #[error("turn {turn} failed with status {}: {}", .response.status, .response.text())]
    Refused {
        /// Counted from 0.
        turn: usize,
        response: Box<Response>,
    },
}

/// The request that follows the first `turns` turns, or the script's last. With thinking on, signatures are valid.
pub fn render(conversation: &Conversation, api: Api, turns: usize, style: &Style) -> Bytes {
    let writer = Writer { api, conversation, style };
    let mut history = Vec::new();
    for _ in 0..turns.min(conversation.turns.len().saturating_sub(1)) {
        history.push(writer.turn(history.len(), simulated_thinking(&writer, &history).as_ref()));
    }
    writer.body(&history)
}

impl Agent {
    /// An agent at the first turn.
    pub fn new(
        conversation: impl Into<Arc<Conversation>>,
        api: Api,
        base_url: impl Into<String>,
        style: Style,
    ) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            base_url: base_url.into(),
            key: Some("sim-key".into()),
            headers: Vec::new(),
            style,
            api,
            conversation: conversation.into(),
            history: Vec::new(),
            client: Client::builder(TokioExecutor::new()).build(connector),
        }
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// The script, to make a branch. Only edits to turns not yet played, the system prompt and the tools are sent.
    pub fn conversation_mut(&mut self) -> &mut Conversation {
        Arc::make_mut(&mut self.conversation)
    }

    /// The number of turns played, which is the index of the next.
    pub fn turn(&self) -> usize {
        self.history.len()
    }

    pub fn is_done(&self) -> bool {
        self.turn() >= self.conversation.turns.len()
    }

    /// Goes back, so that `turn` is played next.
    pub fn rewind(&mut self, turn: usize) {
        self.history.truncate(turn);
    }

    /// The body of the next request.
    pub fn body(&self) -> Bytes {
        self.writer().body(&self.history)
    }

    /// Sends the next request and reads the whole reply, without advancing.
    pub async fn send(&self) -> Result<Response, AgentError> {
        self.send_body(self.body()).await
    }

    /// Sends any body with this agent's path and headers, and reads the whole reply.
    pub async fn send_body(&self, body: impl Into<Bytes>) -> Result<Response, AgentError> {
        let (head, body) = self.open(body).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(AgentError::Read)?.to_bytes();
        Ok(Response { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Sends any body and returns at the reply's headers. Dropping the reply hangs up.
    pub async fn open(&self, body: impl Into<Bytes>) -> Result<http::Response<Incoming>, AgentError> {
        let path = self.api.path(&self.style.model, self.style.stream);
        let mut request = http::Request::post(format!("{}{path}", self.base_url.trim_end_matches('/')))
            .header("content-type", "application/json");
        if self.api == Api::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (&self.key, self.api) {
            (None, _) => request,
            (Some(key), Api::Anthropic) => request.header("x-api-key", key),
            (Some(key), Api::Gemini) => request.header("x-goog-api-key", key),
            (Some(key), _) => request.header("authorization", format!("Bearer {key}")),
        };
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        Ok(self.client.request(request.body(Full::new(body.into()))?).await?)
    }

    /// Adds the scripted turn to the history, with the thinking of `reply` if thinking is on.
    pub fn advance(&mut self, reply: &Response) {
        let thinking = if self.style.thinking { reply.thinking(self.api) } else { None };
        self.push(thinking);
    }

    /// Plays `turns` turns without sending them, as if a provider had answered each directly.
    pub fn skip(&mut self, turns: usize) {
        for _ in 0..turns.min(self.conversation.turns.len().saturating_sub(self.turn())) {
            self.push(simulated_thinking(&self.writer(), &self.history));
        }
    }

    /// Sends the next request, and advances if the reply is no error.
    pub async fn step(&mut self) -> Result<Response, AgentError> {
        let response = self.send().await?;
        if response.is_ok() {
            self.advance(&response);
        }
        Ok(response)
    }

    /// Plays to the end, or to the first error.
    pub async fn play(&mut self) -> Result<(), AgentError> {
        self.play_to(usize::MAX).await
    }

    /// Plays until `turn` is next, or to the end, or to the first error.
    pub async fn play_to(&mut self, turn: usize) -> Result<(), AgentError> {
        while self.turn() < turn && !self.is_done() {
            let response = self.send().await?;
            if !response.is_ok() {
                return Err(AgentError::Refused { turn: self.turn(), response: Box::new(response) });
            }
            self.advance(&response);
        }
        Ok(())
    }

    fn push(&mut self, thinking: Option<Value>) {
        if !self.is_done() {
            self.history.push(self.writer().turn(self.turn(), thinking.as_ref()));
        }
    }

    fn writer(&self) -> Writer<'_> {
        Writer { api: self.api, conversation: &self.conversation, style: &self.style }
    }
}

/// The thinking that a provider would return for the next request.
fn simulated_thinking(writer: &Writer<'_>, history: &[Bytes]) -> Option<Value> {
    if !writer.style.thinking {
        return None;
    }
    let request = Request::read(&Route::plain(writer.api), &writer.body(history)).ok()?;
    let reply = Reply::text("Done.").with_thinking("Let me consider what is next.");
    let wire = wire::answer(&request, &reply, Usage { input: 0, cached: 0, output: 0 });
    Response { status: 200, headers: http::HeaderMap::new(), body: wire.chunks.concat().into() }.thinking(writer.api)
}

const MAX_REPLY_BYTES: usize = 64 << 20;
