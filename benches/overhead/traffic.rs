//! Generated coding conversations. Each request adds a turn to the one before, and no conversation is used twice.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use plimsoll::import;
use plimsoll::sim::{Agent, Api, Conversation, Script, Shape, Style, Turn};
use serde_json::json;

pub const CHAT_MODEL: &str = "gpt-4.1";
pub const CLAUDE_MODEL: &str = "claude-sonnet-4-5";

static SEED: AtomicU64 = AtomicU64::new(0);

/// The requests of a new conversation while it grows from `least` to `most` bytes.
///
/// A turn adds about 2 KB, or 0.6 KB in a conversation too small for that. Anthropic's cache marker moves.
pub fn growing(api: Api, stream: bool, least: usize, most: usize) -> impl Iterator<Item = Bytes> {
    let (result_bytes, per_turn) = if most < 10_000 { (100..=400, 200) } else { (200..=6_000, 1_500) };
    let shape = Shape { turns: most / per_turn + 10, result_bytes, max_calls: 1 };
    requests(Conversation::generate(SEED.fetch_add(1, Ordering::Relaxed), &shape), api, stream, least, most)
}

fn requests(
    conversation: Conversation,
    api: Api,
    stream: bool,
    least: usize,
    most: usize,
) -> impl Iterator<Item = Bytes> {
    let model = if api == Api::Chat { CHAT_MODEL } else { CLAUDE_MODEL }.into();
    let mut agent = Agent::new(conversation, api, "", Style { model, stream, cache_marker: true, ..Style::default() });
    while let Some(missing) = least.checked_sub(agent.body().len()) {
        agent.skip(1 + missing / 20_000);
    }
    let mut first = true;
    std::iter::from_fn(move || {
        let body = Some(agent.body()).filter(|body| std::mem::take(&mut first) || body.len() <= most);
        agent.skip(1);
        body
    })
}

/// The same, around `size` bytes.
pub fn around(api: Api, stream: bool, size: usize) -> impl Iterator<Item = Bytes> {
    let spread = (size / 20).max(1_000);
    growing(api, stream, size - spread, size + spread)
}

/// One request of `size` bytes, of which no proxy has seen anything.
pub fn unseen(api: Api, size: usize) -> Bytes {
    growing(api, false, size, size).next().unwrap()
}

/// The id of the last tool call that a Chat request answers.
pub fn last_call(body: &[u8]) -> Option<&str> {
    let key = br#""tool_call_id":""#;
    str::from_utf8(body[memchr::memmem::rfind(body, key)? + key.len()..].split(|byte| *byte == b'"').next()?).ok()
}

/// The real conversation, if `benches/run.sh` has been told where it is.
pub fn real() -> Option<Conversation> {
    let file = std::env::var("CONVERSATION").ok().and_then(|path| std::fs::read(path).ok());
    if file.is_none() {
        println!("skipped real text: PLIMSOLL_CORPUS is not set");
    }
    Some(Script::of(&import::read(&file?).unwrap()).conversation)
}

/// Chat requests of about `size` bytes, from `real` under an opening of its own and repeated if need be.
pub fn copy_of(real: &Conversation, size: usize) -> impl Iterator<Item = Bytes> + use<> {
    let user = vec![format!("Copy {}.", SEED.fetch_add(1, Ordering::Relaxed))];
    let opening = Turn { user, text: "Yes.".into(), calls: Vec::new() };
    let turns = [opening].into_iter().chain(real.turns.iter().cycle().take(2 * real.turns.len()).cloned()).collect();
    requests(Conversation { turns, ..real.clone() }, Api::Chat, false, size, size + size / 5)
}

/// A Chat request of so many one-line messages. It extends the shorter ones of the same `name`.
pub fn lines(name: usize, count: usize) -> Bytes {
    let line =
        |at: usize| json!({"role": (["user", "assistant"][at % 2]), "content": format!("Line {at} of chat {name}.")});
    json!({"model": CHAT_MODEL, "messages": (0..count).map(line).collect::<Vec<_>>()}).to_string().into()
}
