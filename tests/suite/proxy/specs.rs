//! Fields and shapes that the providers' own packages describe, and requests of unusual size.

use plimsoll::budget::table;
use plimsoll::dialect::{Dialect, ReplyReader};
use plimsoll::recover::{Class, Classifier};

use crate::admin::desk::fetch;
use crate::kit::*;

async fn talk_to_compaction(rig: &Rig, chat: &mut Chat) {
    while action(&chat.talk(500).await) != "compact" {
        soon(rig.settled()).await;
    }
}

#[tokio::test]
async fn converse_keeps_a_system_message_apart_and_its_summary_calls_keep_the_effort() {
    let rig = known(8_000, "[summarizer]\nmode = 'transcript'").await;
    let said = |role: &str, text: String| json!({"role": role, "content": [{"text": text}]});
    let image = json!({"guardContent": {"image": {"format": "png", "source": {"bytes": "iVBO".repeat(50_000)}}}});
    let mut messages = Vec::new();
    let (address, key) = (rig.url()[7..].parse().unwrap(), [("authorization", "Bearer made-up")]);
    for turn in 0..30 {
        messages.push(said("user", prose(turn, 300)));
        if turn % 4 == 1 {
            messages
                .push(json!({"role": "system", "content": [{"toolRemoval": {"tool": {"name": format!("t{turn}")}}}]}));
        }
        let body = json!({"messages": messages, "outputConfig": {"effort": "low"}}).to_string();
        let answer = fetch(address, "POST", "/model/sim-model/converse", &key, &body).await;
        assert_eq!(answer.status, 200, "{}", answer.text);
        messages.push(said("assistant", "Noted.".into()));
        rig.settled().await;
    }
    assert!(refusals(&rig.provider).is_empty() && last_request(&rig.provider).text().contains(r#"{"name":"t1"}"#));
    assert_eq!(summaries(&rig.provider)[0].json()["outputConfig"], json!({"effort": "low"}));

    let body = json!({"messages": [{"role": "user", "content": [image]}]}).to_string();
    fetch(address, "POST", "/model/sim-model/converse", &key, &body).await;
    assert!(events(&rig, "request").await.last().unwrap()["tokens_sent"].as_u64().unwrap() < 3_000);
}

#[test]
fn a_cited_sentence_is_part_of_a_reply() {
    let content = json!([{"text": "The ferry "}, {"citationsContent": {"content": [{"text": "leaves at noon."}]}}]);
    let mut reader = ReplyReader::new(Dialect::Converse, "application/json").keeping_text();
    reader.push(json!({"output": {"message": {"content": content}}}).to_string().as_bytes());
    reader.finish();
    assert_eq!(reader.reply.text.unwrap(), "The ferry leaves at noon.");
}

#[tokio::test]
async fn the_hops_of_a_long_gemini_reply_change_nothing_and_teach_nothing() {
    let rig = known(32_000, "").await;
    let mut agent = midway(rig.url(), Api::Gemini, Style::default());
    let usual = number(&agent.send().await.unwrap(), "tokens");
    let mut hop: Value = serde_json::from_slice(&agent.body()).unwrap();
    hop["continuationToken"] = json!("b3BhcXVl");
    agent.headers.push(("x-plimsoll-compact".into(), String::new()));
    rig.provider.push_fault(Fault::Usage(usual + 9_000));
    assert_eq!(action(&agent.send_body(hop.to_string()).await.unwrap()), "pass");
    agent.headers.clear();
    assert!(number(&agent.send().await.unwrap(), "tokens") < usual + 3_000);
    rig.settled().await;
    assert!(summaries(&rig.provider).iter().all(|call| !holds(call, "b3BhcXVl")));
}

#[tokio::test]
async fn automatic_truncation_is_left_to_the_provider_only_where_nothing_else_helps() {
    let rig = rig(sized(8_000), &window(32_000)).await;
    let mut chat = Chat::new(&rig.url(), Api::Responses, "sim-model", json!({"truncation": "auto"}));
    for _ in 0..40 {
        chat.talk(500).await;
    }
    assert!(rig.provider.calls().iter().all(|call| !matches!(call.outcome, Outcome::Truncated { .. })));
    let mut chat = Chat::new(&rig.url(), Api::Responses, "sim-model", json!({"truncation": "auto"}));
    assert_eq!(action(&chat.talk(9_000).await), "bypass");
}

#[tokio::test]
async fn no_summary_call_has_a_field_that_shapes_or_suppresses_its_reply() {
    for (field, value, mark) in [
        ("structured_outputs", json!({"choice": ["aye", "nay"]}), "structured_outputs"),
        ("guided_regex", json!("[a-z]+"), "guided_regex"),
        ("prompt_cache_options", json!({"prewarm": true, "ttl": "30m"}), "prewarm"),
    ] {
        let rig = known(8_000, "").await;
        talk_to_compaction(&rig, &mut Chat::new(&rig.url(), Api::Chat, "sim-model", json!({field: value}))).await;
        let calls = summaries(&rig.provider);
        assert!(!calls.is_empty() && calls.iter().all(|call| !call.text().contains(mark)), "{field}");
    }
}

#[tokio::test]
async fn an_error_about_an_items_shape_compacts_nothing() {
    let rig = known(64_000, "").await;
    let message = "Invalid 'input[5].content': array too long. Expected an array with maximum length 0, but got an array \
        with length 1 instead.";
    rig.provider.push_fault(Fault::Error(400, message.into()));
    let response = midway(rig.url(), Api::Responses, Style::default()).send().await.unwrap();
    assert_eq!((response.status, rig.provider.calls().len()), (400, 1));
}

#[test]
fn openrouters_error_type_and_bedrocks_newer_names_are_known() {
    let error =
        json!({"error": {"message": "Provider returned error", "metadata": {"error_type": "context_length_exceeded"}}});
    assert_eq!(Classifier::default().classify(400, error.to_string().as_bytes()).class, Class::Overflow);
    let window = |model| table::lookup("bedrock-runtime.ca-central-1.amazonaws.com", model).map(|it| it.tokens);
    let models =
        ["ca.amazon.nova-lite-v1:0", "in.anthropic.claude-haiku-4-5-20251001-v1:0", "us.amazon.nova-2-lite-v1:0"];
    assert_eq!(models.map(window), [300_000, 200_000, 1_000_000].map(Some));
}

#[tokio::test]
async fn a_blob_is_named_and_neither_summarized_nor_recalled() {
    let mut random = fastrand::Rng::with_seed(1);
    let blob: String = (0..1 << 20).map(|_| random.alphanumeric()).collect();
    let rig = known(16_000, "[summarizer]\nmode = 'transcript'").await;
    let mut chat = Chat::new(&rig.url(), Api::Chat, "sim-model", json!({}));
    for (role, text) in
        [("user", "Hello."), ("assistant", "Hi."), ("user", &format!("The chart: {blob}")), ("assistant", "Got it.")]
    {
        chat.add(role, text);
    }
    chat.say("Where is the chart?", "There.").await;
    rig.settled().await;
    assert!(summaries(&rig.provider).len() <= 2);
    assert!(rig.provider.calls().iter().all(|call| !holds(call, &blob[500_000..500_040])));
}
