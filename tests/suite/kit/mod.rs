//! What the tests share: a real proxy before the strict simulator, in this process or as the real binary.

mod binary;
mod chat;
mod local;
mod socket;
mod story;
mod tls;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

pub use binary::{Server, plimsoll, replay};
pub use chat::Chat;
pub use local::Local;
use plimsoll::config::Config;
pub use plimsoll::sim::*;
pub use serde_json::{Value, json};
pub use socket::{Canned, exchange, read_until};
pub use story::{Story, all_text, tagged};
pub use tls::https_upstream;

/// Ends a test that would otherwise hang. It says nothing about speed.
pub const STUCK: Duration = Duration::from_secs(120);

/// The first event of a Chat stream that has output.
pub const FIRST: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(STUCK, work).await.unwrap()
}

/// Says that the calling test does nothing, or fails it if `PLIMSOLL_REQUIRE_ALL=1`.
pub fn skip(reason: &str) {
    assert!(std::env::var("PLIMSOLL_REQUIRE_ALL").as_deref() != Ok("1"), "{reason}, and PLIMSOLL_REQUIRE_ALL is set");
    // Written past the test harness, which hides what a passing test prints.
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap_or_default()).unwrap();
}

/// A file of the public data, or `None`, with a message, if that is not there.
pub fn corpus(file: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PLIMSOLL_CORPUS").map(|folder| PathBuf::from(folder).join(file));
    if path.is_none() {
        skip("PLIMSOLL_CORPUS is not set");
    }
    path
}

/// How many cases a property test tries. `PLIMSOLL_CASES` asks for more.
pub fn cases(usual: u64) -> u64 {
    std::env::var("PLIMSOLL_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

pub fn real_conversation() -> Option<Conversation> {
    Some(
        Script::of(&plimsoll::import::read(&std::fs::read(corpus("conversations/refactor.json")?).unwrap()).unwrap())
            .conversation,
    )
}

pub fn script(turns: usize) -> Conversation {
    Conversation::generate(11, &Shape { turns, ..Shape::default() })
}

/// Config text that sets the simulated model's window. Keys that follow it belong to the model.
pub fn window(tokens: u64) -> String {
    format!("[models.\"default/sim-model\"]\ncontext_window = {tokens}\n")
}

pub async fn rig(options: Options, config: &str) -> Rig {
    let provider = Provider::start(options).await.unwrap();
    Rig::start(provider, Config::parse(config).unwrap(), Default::default()).await.unwrap()
}

/// A provider with this window, and a proxy that knows it. `more` continues the model's entry.
pub async fn known(tokens: u64, more: &str) -> Rig {
    rig(sized(tokens), &(window(tokens) + more)).await
}

pub fn sized(window: u64) -> Options {
    Options { window, ..Options::default() }
}

pub fn agent(rig: &Rig, api: Api, turns: usize) -> Agent {
    Agent::new(script(turns), api, rig.url(), Style::default())
}

/// An agent with a history of about 20,000 tokens.
pub fn midway(url: String, api: Api, style: Style) -> Agent {
    let mut agent = Agent::new(script(120), api, url, style);
    agent.skip(35);
    agent
}

pub fn streaming() -> Style {
    Style { stream: true, ..Style::default() }
}

/// Everything that makes a rewrite hard: bound thinking, a moving cache marker, streams.
pub fn demanding() -> Style {
    Style { stream: true, thinking: true, cache_marker: true, ..Style::default() }
}

/// Plays one turn, which must succeed.
pub async fn turn(agent: &mut Agent) -> Response {
    let response = soon(agent.step()).await.unwrap();
    assert!(response.is_ok(), "turn {}: {} {}", agent.turn(), response.status, response.text());
    response
}

/// Plays to the end, and returns each turn's action.
pub async fn play(agent: &mut Agent) -> Vec<String> {
    let mut actions = Vec::new();
    while !agent.is_done() {
        actions.push(action(&turn(agent).await).to_owned());
    }
    actions
}

/// Plays through the next compaction.
pub async fn play_to_compaction(agent: &mut Agent) -> Response {
    loop {
        assert!(!agent.is_done(), "the conversation ended without a compaction");
        let response = turn(agent).await;
        if action(&response) == "compact" {
            return response;
        }
    }
}

pub fn action(response: &Response) -> &str {
    response.header("x-plimsoll-action").unwrap()
}

pub fn number(response: &Response, header: &str) -> u64 {
    response.header(&format!("x-plimsoll-{header}")).unwrap().parse().unwrap()
}

pub fn compactions(actions: &[String]) -> usize {
    actions.iter().filter(|action| *action == "compact").count()
}

pub fn requests(provider: &Provider) -> Vec<Call> {
    provider.calls().into_iter().filter(|call| !call.summary && !call.warms).collect()
}

pub fn summaries(provider: &Provider) -> Vec<Call> {
    provider.calls().into_iter().filter(|call| call.summary).collect()
}

pub fn last_request(provider: &Provider) -> Call {
    requests(provider).pop().unwrap()
}

pub fn refusals(provider: &Provider) -> Vec<Outcome> {
    let outcomes = provider.calls().into_iter().map(|call| call.outcome);
    outcomes.filter(|outcome| !matches!(outcome, Outcome::Answered | Outcome::Fault)).collect()
}

pub fn cache_breaks(provider: &Provider) -> usize {
    requests(provider).windows(2).filter(|pair| !extends(&pair[0], &pair[1])).count()
}

/// Whether `call` begins with the request before it, or with all of that but the last turn that had a recall.
pub fn extends(before: &Call, call: &Call) -> bool {
    if call.extends_previous {
        return true;
    }
    let text = |call: &Call| {
        let items = call.json()[call.api.history_key()].to_string();
        let markers = regex::Regex::new(r#","cache_control":\{[^}]*\}|\[\{"type":"text","text":|\}\]"#).unwrap();
        markers.replace_all(&items, "").into_owned()
    };
    let (before, now) = (text(before), text(call));
    let Some((start, _)) = before.rsplit_once("<plimsoll-recall>") else { return false };
    // What stands between the message's own text and its recall differs by dialect.
    now.starts_with(&start[..start.floor_char_boundary(start.len() - 40)])
        && !now.starts_with(&format!("{start}<plimsoll-recall>"))
}

/// The journal's events of one kind.
pub async fn events(rig: &Rig, name: &str) -> Vec<Value> {
    rig.proxy.telemetry().flush().await;
    let memory = rig.proxy.telemetry().recent();
    memory.events_after(0).map(|entry| json!(**entry)).filter(|entry| entry["event"] == name).collect()
}

/// Whether a request holds this text in some string.
pub fn holds(call: &Call, text: &str) -> bool {
    fn search(value: &Value, text: &str) -> bool {
        match value {
            Value::String(string) => string.contains(text),
            Value::Array(values) => values.iter().any(|value| search(value, text)),
            Value::Object(fields) => fields.values().any(|value| search(value, text)),
            _ => false,
        }
    }
    search(&call.json(), text)
}

/// Text of about this many of the simulator's tokens.
pub fn prose(seed: u64, tokens: u64) -> String {
    const WORDS: [&str; 12] =
        ["harbour", "cargo", "the", "keel", "of", "tide", "and", "ballast", "draft", "winter", "load", "line"];
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut words = |count: u64| (0..count).map(|_| rng.choice(WORDS).unwrap()).collect::<Vec<_>>().join(" ");
    let per_thousand = count_text(&words(1_000));
    words(tokens * 1_000 / per_thousand)
}
