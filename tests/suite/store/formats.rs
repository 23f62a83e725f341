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
    assert_eq!(response.header("x-plimsoll-conversation"), Some(&*chain.conversation().unwrap().short()));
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
    assert_eq!(stored["provenance"]["context"]["front"], json!(context));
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

/// The owner's and the key's hash, and the body of each record of a kind.
fn records(rig: &Rig, kind: &str) -> Vec<(String, String, Value)> {
    let db = rusqlite::Connection::open(rig.folder.path().join("plimsoll.db")).unwrap();
    let mut query =
        db.prepare("SELECT owner, key, body FROM records WHERE kind = ?1 ORDER BY step, generation").unwrap();
    let read = |row: &rusqlite::Row<'_>| {
        Ok((row.get(0)?, row.get(1)?, serde_json::from_slice(&row.get::<_, Vec<u8>>(2)?).unwrap()))
    };
    query.query_map([kind], read).unwrap().map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_held_turn_is_stored_as_it_always_has_been() {
    let rig = known(8_000, "").await;
    let mut agent = agent(&rig, Api::Responses, 1);
    agent.key = None;
    let response = agent.send_body(r#"{"model":"sim-model","input":"Hi."}"#).await.unwrap();
    let (reply, shared) = (response.events().remove(0), ChainHash::of(&[b"shared"]));
    let id = reply["id"].as_str().unwrap();
    let key = ChainHash::of(&[b"held id", shared.as_bytes(), rig.provider.url().as_bytes(), id.as_bytes()]);
    let no_credential = ChainHash::of(&[b"credential", b"", b"", b"", b"", b"", b"", b""]);
    let (conversation, _, turn) = records(&rig, "turn").remove(0);
    let expected = json!({
        "response_id": id, "previous": null, "input": [r#"{"role":"user","content":"Hi."}"#],
        "output": [reply["output"][0].to_string()], "holds": {"items": 2, "hash": turn["holds"]["hash"]},
        "credential": ChainHash::of(&[no_credential.as_bytes(), key.as_bytes()]), "time_ms": turn["time_ms"],
    });
    assert_eq!(turn, expected);
    assert!(records(&rig, "turn-id").contains(&(key.to_string(), key.to_string(), json!([conversation, key]))));
}

#[tokio::test]
async fn a_clock_is_left_out_of_the_chain_and_a_branch_is_stored_as_they_always_have_been() {
    let rig = known(8_000, "").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    chat.say("It is Tue 2026-12-29 10:15:07.", "Hi.").await;
    chat.say("Next.", "Yes.").await;
    let plain = chain("/v1/chat/completions", &chat.body.to_string(), &rig.provider.url());
    let link = |before: ChainHash, next: ChainHash| {
        ChainHash::from(blake3::hash(&[*before.as_bytes(), *next.as_bytes()].concat()))
    };
    let reply = blake3::hash(&[b"t".as_slice(), &3_u64.to_le_bytes(), b"Hi.A"].concat());
    let root = link(link(plain.at(0).unwrap(), ChainHash::of(&[b"without clock", b"", b"It is # # #."])), reply.into());
    let (owner, key, branch) = records(&rig, "branch").pop().unwrap();
    assert_eq!((owner, key), (ChainHash::of(&[b"branches", root.as_bytes()]).to_string(), root.to_string()));
    let expected = json!({"conversation": root, "since": 2, "request": branch["request"], "next": null, "is_settled": false,
            "overlooked": branch["overlooked"], "clock_ticks": false});
    assert_eq!(branch, expected);
}

#[tokio::test]
async fn a_stored_journal_and_a_pin_read_as_they_always_have() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let say = |role: &str, text: &str| json!({"role": role, "content": text});
    let turns = ["Hello.", "First.", "On.", "Second.", "On again.", "Third.", "More.", "Fourth.", "Last."];
    let messages: Vec<Value> =
        turns.iter().zip(["user", "assistant"].iter().cycle()).map(|(it, role)| say(role, it)).collect();
    let body = json!({"model": "sim-model", "messages": messages}).to_string();
    let chain = chain("/v1/chat/completions", &body, &provider.url());
    let mut checkpoint = serde_json::from_str::<Value>(FORMAT_1).unwrap()["checkpoint"].clone();
    let (whole, pin) = (4_294_967_295_u32, 4_294_967_294_u32);
    let fields = json!({"key": chain.at(8), "step": 8, "first_kept": 8, "omitted": [], "carried_request": null,
        "clips": [{"step": 2, "bytes": whole}, {"step": 6, "bytes": whole}, {"step": 6, "bytes": pin}]});
    checkpoint.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let totals = json!({"requests": 7, "bypassed": 0, "compactions": 1, "recoveries": 0, "waits": 0, "tokens_received": 90,
        "tokens_sent": 50, "cost_without": 20.0, "cost_with": 10.0, "summary_calls": 1, "summary_tokens": 30,
        "usd_without": 0.5, "usd_with": 0.25, "usd_above_step": null});
    let overview = json!({"step": 1, "title": "Hello.", "upstream": "default", "model": "sim-model", "first_seen_ms": 1_000,
        "last_seen_ms": 2_000, "last_request": {"time_ms": 2_000, "tokens_received": 30, "tokens_sent": 20, "window": 9_000},
        "totals": totals, "events": 1, "sequence": 9});
    let event = json!({"sequence": 9, "time_ms": 2_000, "event": "pins_dropped", "pins": 1});
    let fill = json!({"system": 1, "tools": 2, "checkpoint": 3, "user": 4, "assistant": 5, "results": 5, "media": 0});
    let snapshot = json!({"fill": fill, "largest_results": [], "replies": [[8, chain.at(8)]], "checkpoint": [chain.at(8), 2], "room": 6_000});
    let page = json!({"step": 1, "number": 0, "events": [{"fields": event}], "snapshot": [2_000, snapshot]});
    write_database(home.path(), &chain, &[("checkpoint", checkpoint), ("overview", overview), ("page", page)]);

    let server = Server::start(home.path(), &provider.url(), &(window(9_000) + "[recall]\nauto = false")).await;
    let path = format!("/api/conversations/{}", chain.conversation().unwrap().short());
    let shown = crate::admin::desk::fetch(server.admin.parse().unwrap(), "GET", &path, &[], "").await.json();
    assert_eq!(
        [&shown["title"], &shown["totals"], &shown["fill"], &shown["events"][0]],
        [&json!("Hello."), &totals, &fill, &event]
    );
    assert_eq!(shown["checkpoints"][0]["pinned"], json!([6]));
    Agent::new(script(1), Api::Chat, server.url(), Style::default()).send_body(body).await.unwrap();
    let kept = [
        say("user", "Hello."),
        say("assistant", "First."),
        say("user", "[Turns were removed here.]"),
        say("assistant", "Third."),
    ];
    assert_eq!(last_request(&provider).json()["messages"].as_array().unwrap()[..4], kept);
}

#[tokio::test]
async fn chapters_and_the_second_wording_of_rules_are_spelled_as_they_always_have_been() {
    let (provider, home) = (Provider::with_window(9_000).await.unwrap(), tempfile::tempdir().unwrap());
    let reminded = |text: &str| format!("On.\n<system-reminder>{text}</system-reminder>");
    let turns = ["Hello.", "Hi.", &reminded("Sign commits."), "Yes.", &reminded("Token usage: 5"), "Yes.", "Last."];
    let messages =
        turns.iter().zip(["user", "assistant"].iter().cycle()).map(|(it, role)| json!({"role": role, "content": it}));
    let body = json!({"model": "sim-model", "messages": messages.collect::<Value>()}).to_string();
    let chain = chain("/v1/chat/completions", &body, &provider.url());
    let mut checkpoint = serde_json::from_str::<Value>(FORMAT_1).unwrap()["checkpoint"].clone();
    let chapters = json!([{"first": 1, "last": 2, "text": "Left out. ".repeat(20)}, {"first": 3, "last": 4, "text": "Short. ".repeat(30)},
        {"first": 5, "last": 6, "date": "2026-03-04", "text": "Whole.", "is_beyond_summary": true}]);
    let fields = json!({"key": chain.at(6), "step": 6, "first_kept": 6, "summarized": 6, "omitted": [], "clips": [], "digest": "",
        "carried_request": null, "ledger": "", "summary": "State.", "summary_bytes": null, "rule_bytes": 900, "wording": "second",
        "chapters": chapters, "chapter_bytes": 200});
    checkpoint.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    write_database(home.path(), &chain, &[("checkpoint", checkpoint)]);
    let server = Server::start(home.path(), &provider.url(), &(window(9_000) + "[recall]\nauto = false")).await;
    Agent::new(script(1), Api::Chat, server.url(), Style::default()).send_body(body).await.unwrap();
    let expected = format!(
        "\nEarlier turns were removed to fit the context window. This is the record of them. Carry on from where it ends.\n\
         <plimsoll-summary>\nAs of #4. Later chapters are newer.\nState.\n</plimsoll-summary>\n\
         <plimsoll-chapters>\nWhat happened, oldest first, by message number:\n(The chapters through #2 are left out.)\n\
         [#3 to #4] {}Sh...\n[#5 to #6, 2026-03-04] Whole.\n</plimsoll-chapters>\n\
         <plimsoll-rules>\nWhat the agent program added to the removed turns, oldest first. Later turns may have ended it:\n\
         [#3]\n<system-reminder>Sign commits.</system-reminder>\n</plimsoll-rules>\n",
        "Short. ".repeat(14)
    );
    assert_eq!(tagged(&all_text(&last_request(&provider)), "checkpoint"), [expected]);
}
