//! What a release has stored must open in every later one. A failure here calls for a migration, not a new value.

use plimsoll::compact::ParsedRequest;
use plimsoll::dialect::{Endpoint, Reader};
use plimsoll::history::ChainHash;

use crate::kit::*;

const FORMAT_1: &str = include_str!("format-1.json");

fn chain(path: &str, body: &Value) -> String {
    let request = Reader::default().read(&Endpoint::of(path).unwrap(), body.to_string().into()).unwrap();
    let chain =
        ParsedRequest::new(request, ChainHash::of(&[b"shared"]).as_bytes(), "https://llm.example", Default::default())
            .chain;
    chain.at(chain.steps()).unwrap().to_string()
}

#[test]
fn histories_hash_as_they_always_have() {
    let pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    let vectors = pinned["chains"].as_array().unwrap();
    let now: Vec<String> =
        vectors.iter().map(|vector| chain(vector["path"].as_str().unwrap(), &vector["body"])).collect();
    assert_eq!(now, vectors.iter().map(|vector| vector["chain"].as_str().unwrap()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_format_1_database_gives_the_bytes_that_it_always_has() {
    let pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let body = pinned["request"].to_string();
    let request = Reader::default().read(&Endpoint::of("/v1/messages").unwrap(), body.clone().into()).unwrap();
    // The key depends on the upstream's URL, whose port is new in each run.
    let chain =
        ParsedRequest::new(request, ChainHash::of(&[b"shared"]).as_bytes(), &provider.url(), Default::default()).chain;
    let mut checkpoint = pinned["checkpoint"].clone();
    let step = checkpoint["step"].as_i64().unwrap();
    let key = chain.at(step as usize).unwrap().to_string();
    checkpoint["key"] = json!(key);

    std::fs::create_dir(home.path().join("data")).unwrap();
    let db = rusqlite::Connection::open(home.path().join("data/plimsoll.db")).unwrap();
    db.execute_batch(pinned["schema"].as_str().unwrap()).unwrap();
    let row = (chain.conversation().unwrap().to_string(), step, key, i64::MAX, checkpoint.to_string().into_bytes());
    db.execute("INSERT INTO records VALUES (?1, 'checkpoint', ?2, ?3, 2, 0, 0, ?4, ?5)", row).unwrap();
    drop(db);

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
