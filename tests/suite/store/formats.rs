//! What a release has stored must open in every later one. A failure here calls for a migration, not a new value.

use std::path::Path;

use plimsoll::compact::ParsedRequest;
use plimsoll::dialect::{Endpoint, Reader};
use plimsoll::history::{Chain, ChainHash};

use crate::kit::*;

const FORMAT_1: &str = include_str!("format-1.json");
const RECALLS: &str = include_str!("format-1-recalls.json");

fn chain(path: &str, body: &str, upstream: &str) -> Chain {
    let request = Reader::default().read(&Endpoint::of(path).unwrap(), body.to_owned().into()).unwrap();
    ParsedRequest::new(request, ChainHash::of(&[b"shared"]).as_bytes(), upstream, Default::default()).chain
}

/// Each record is of generation 2, and belongs to the step that it names.
fn write_database(home: &Path, chain: &Chain, records: &[(&str, Value)]) {
    std::fs::create_dir(home.join("data")).unwrap();
    let db = rusqlite::Connection::open(home.join("data/plimsoll.db")).unwrap();
    db.execute_batch(serde_json::from_str::<Value>(FORMAT_1).unwrap()["schema"].as_str().unwrap()).unwrap();
    for (kind, record) in records {
        let (owner, step) = (chain.conversation().unwrap().to_string(), record["step"].as_i64().unwrap());
        let key = chain.at(step as usize).unwrap().to_string();
        let row = (owner, kind, step, key, i64::MAX, record.to_string().into_bytes());
        db.execute("INSERT INTO records VALUES (?1, ?2, ?3, ?4, 2, 0, 0, ?5, ?6)", row).unwrap();
    }
}

#[test]
fn histories_hash_as_they_always_have() {
    let pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    let vectors = pinned["chains"].as_array().unwrap();
    let read = |it: &Value| chain(it["path"].as_str().unwrap(), &it["body"].to_string(), "https://llm.example");
    let now: Vec<String> = vectors.iter().map(read).map(|chain| chain.at(chain.steps()).unwrap().to_string()).collect();
    assert_eq!(now, vectors.iter().map(|vector| vector["chain"].as_str().unwrap()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_format_1_database_gives_the_bytes_that_it_always_has() {
    let pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let body = pinned["request"].to_string();
    // The key depends on the upstream's URL, whose port is new in each run.
    let chain = chain("/v1/messages", &body, &provider.url());
    let mut checkpoint = pinned["checkpoint"].clone();
    checkpoint["key"] = json!(chain.at(checkpoint["step"].as_u64().unwrap() as usize));
    write_database(home.path(), &chain, &[("checkpoint", checkpoint)]);

    let server = Server::start(home.path(), &provider.url(), &window(9_000)).await;
    let response = Agent::new(script(1), Api::Anthropic, server.url(), Style::default()).send_body(body).await.unwrap();
    assert_eq!((response.status, action(&response)), (200, "reuse"), "{}", response.text());
    assert_eq!(last_request(&provider).text(), pinned["sent"].to_string());
}

#[tokio::test]
async fn a_plain_chats_checkpoint_names_its_context_and_its_window_as_it_always_has() {
    let rig = known(4_096, "").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({"documents": ["A."], "temperature": 0}));
    chat.add("system", "Be brief.");
    while action(&chat.talk(300).await) != "compact" {}
    let db = rusqlite::Connection::open(rig.folder.path().join("plimsoll.db")).unwrap();
    let body: Vec<u8> =
        db.query_row("SELECT body FROM records WHERE kind = 'checkpoint'", [], |row| row.get(0)).unwrap();
    let stored: Value = serde_json::from_slice(&body).unwrap();
    let context = ChainHash::of(&[b"documents", br#"["A."]"#, br#"{"role":"system","content":"Be brief."}"#]);
    let model = ChainHash::of(&[b"model", rig.provider.url().as_bytes(), b"sim-model"]);
    assert_eq!(stored["task"], json!(context));
    assert_eq!(stored["made_for"], json!({"model": model, "window": 4_096, "base": null}));
}

#[tokio::test]
async fn stored_recalls_and_retained_steps_give_the_bytes_that_they_always_have() {
    let pinned: Value = serde_json::from_str(RECALLS).unwrap();
    let story = Story::with_tools(&["recall_history"]).say("Task.", "Example.").say("Old.", "Older.").say("A.", "B.");
    let story =
        story.call("Ask.", "recall_history", json!({"query": "old"}), "Stub.").say("", "Found.").say("Next?", "");
    for api in Api::ALL {
        let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
        let mut agent = Agent::new(story.0.clone(), api, "", Style::default());
        agent.skip(story.turns() - 1);
        let chain = chain(&api.path("sim-model", false), str::from_utf8(&agent.body()).unwrap(), &provider.url());
        let (mut checkpoint, mut recalls) = (pinned["checkpoint"].clone(), pinned["recalls"].clone());
        checkpoint["key"] = json!(chain.at(checkpoint["step"].as_u64().unwrap() as usize));
        recalls["basis"]["checkpoint"][0] = checkpoint["key"].clone();
        write_database(home.path(), &chain, &[("checkpoint", checkpoint), ("recall", recalls)]);

        let server = Server::start(home.path(), &provider.url(), &window(9_000)).await;
        agent.base_url = server.url();
        turn(&mut agent).await;
        let sent = &last_request(&provider).json()[api.history_key()];
        assert_eq!(sent.to_string(), pinned["sent"][api.to_string()].to_string(), "{api}");
    }
}
