//! A proxy in front of the strict simulator, with its admin listener.
#![allow(dead_code, reason = "each test crate uses a part of it")]

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use plimsoll::admin;
use plimsoll::config::Config;
use plimsoll::server::{Options, Proxy};
use plimsoll::sim::{Agent, Api, Call, Conversation, Outcome, Provider, Response, Rig, Shape, Style};
use plimsoll::store::Sqlite;
use serde_json::Value;
use tokio::net::TcpListener;

/// Only a test that would otherwise hang reaches this.
pub const GIVE_UP: Duration = Duration::from_secs(60);
/// Large enough that nothing is compacted unasked.
pub const WINDOW: u64 = 200_000;
/// Markup, terminal escapes in their 7-bit and 8-bit forms, and a bidirectional override.
pub const HOSTILE: &str = "<img src=x onerror=alert(1)><b>bold</b>\u{1b}[2J\u{9b}31m\u{202e}\u{7}";

/// A summary that is accepted, as `text` alone would not be.
pub fn summary_naming(text: &str) -> String {
    format!(
        "## Goal\nThe user wants the work on {text} to be finished.\n\
         ## Progress\nSeveral steps are done, one is under way, and none is blocked.\n\
         ## Next Steps\nGo on from the most recent step, and look over the outcome."
    )
}

pub struct Desk {
    pub rig: Rig,
    pub admin: SocketAddr,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    /// The status and the error's code.
    pub fn refusal(&self) -> String {
        format!("{} {}", self.status, self.json()["error"]["code"].as_str().unwrap_or("accepted"))
    }
}

impl Desk {
    pub async fn start() -> Self {
        Self::with("", WINDOW, Options::default()).await
    }

    pub async fn with(config: &str, window: u64, options: Options) -> Self {
        let mut config = Config::parse(config).unwrap();
        config.set_window("default", &Style::default().model, window);
        let rig = Rig::start(Provider::with_window(window).await.unwrap(), config, options).await.unwrap();
        Self { admin: admin_of(&rig.proxy, Ipv4Addr::LOCALHOST, None).await, rig }
    }

    /// The admin listener of a second proxy on the same store, which has served nothing.
    pub async fn replica(&self) -> SocketAddr {
        let store = Arc::new(Sqlite::new(self.rig.folder.path()));
        let proxy = Proxy::new((*self.rig.proxy.config()).clone(), store, Options::default()).unwrap();
        admin_of(&proxy, Ipv4Addr::LOCALHOST, None).await
    }

    /// An agent that has played `turns` turns with thinking on, and its conversation's id.
    pub async fn agent(&self, script: Conversation, api: Api, turns: usize) -> (Agent, String) {
        let style = Style { thinking: true, max_output: 4_096, ..Style::default() };
        let mut agent = Agent::new(script, api, self.rig.url(), style);
        agent.play_to(turns - 1).await.unwrap();
        let (response, _) = self.turn(&mut agent).await;
        (agent, response.header("x-plimsoll-conversation").unwrap().to_owned())
    }

    /// Plays a turn, which the provider must accept at once, and returns the request as the provider got it.
    pub async fn turn(&self, agent: &mut Agent) -> (Response, Call) {
        let response = agent.step().await.unwrap();
        assert!(response.is_ok(), "{}", response.text());
        assert_eq!(response.header("x-plimsoll-attempts"), Some("1"));
        let call = self.rig.provider.calls().into_iter().rfind(|call| !call.summary).unwrap();
        assert_eq!(call.outcome, Outcome::Answered);
        (response, call)
    }

    /// The text of the next request, as the provider gets it.
    pub async fn sent(&self, agent: &mut Agent) -> String {
        self.turn(agent).await.1.text()
    }

    /// Orders a compaction, and plays the turn that carries it out.
    pub async fn compact(&self, agent: &mut Agent, id: &str) -> String {
        self.order(id, "compact", serde_json::json!({})).await;
        self.sent(agent).await
    }

    /// Whether the bytes of any of the store's files hold `text`.
    pub fn files_hold(&self, text: &str) -> bool {
        // Another process reads them, since closing a database file would release this one's locks on it.
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rqaF", text]).arg(self.rig.folder.path()).status().unwrap().success()
    }

    pub fn summary_calls(&self) -> Vec<Call> {
        self.rig.provider.calls().into_iter().filter(|call| call.summary).collect()
    }

    pub async fn get(&self, path: &str) -> Answer {
        fetch(self.admin, "GET", path, &[], "").await
    }

    pub async fn show(&self, id: &str) -> Value {
        self.get(&format!("/api/conversations/{id}")).await.json()
    }

    pub async fn submit(&self, id: &str, action: &str, fields: Value) -> Answer {
        submit(self.admin, id, action, fields).await
    }

    /// Gives an order that must be accepted.
    pub async fn order(&self, id: &str, action: &str, fields: Value) {
        let answer = self.submit(id, action, fields).await;
        assert_eq!(answer.status, 202, "{}", answer.text);
    }

    /// The kept events of one kind.
    pub async fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.get("/api/events").await.json();
        events["events"].as_array().unwrap().iter().filter(|event| event["event"] == kind).cloned().collect()
    }
}

/// Serves an admin listener on a free port of `ip`, and returns the loopback address that reaches it.
pub async fn admin_of(proxy: &Arc<Proxy>, ip: Ipv4Addr, token: Option<&str>) -> SocketAddr {
    let listener = TcpListener::bind((ip, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let options = admin::Options {
        token: token.map(|token| token.parse().unwrap()),
        hosts: vec!["ops.example".into()],
        ..admin::Options::default()
    };
    tokio::spawn(admin::serve(Arc::clone(proxy), listener, options, std::future::pending()));
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A conversation that begins with `title`, in which every tool result starts with `[result of turn N.M]`.
pub fn script(title: &str) -> Conversation {
    let mut script = Conversation::generate(3, &Shape { turns: 60, ..Shape::default() });
    script.turns[0].user = vec![title.to_owned()];
    for (turn, played) in script.turns.iter_mut().enumerate() {
        for (nth, call) in played.calls.iter_mut().enumerate() {
            call.result.insert_str(0, &format!("[result of turn {turn}.{nth}]\n"));
        }
    }
    script
}

pub async fn submit(admin: SocketAddr, id: &str, action: &str, fields: Value) -> Answer {
    let path = format!("/api/conversations/{id}/{action}");
    fetch(admin, "POST", &path, &[("content-type", "application/json")], &fields.to_string()).await
}

pub async fn fetch(address: SocketAddr, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.body(Full::new(Bytes::from(body.to_owned()))).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client.request(request).await.unwrap().into_parts();
    let text = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
    Answer { status: head.status.as_u16(), headers: head.headers, text }
}
