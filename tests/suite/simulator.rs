//! The simulator's promises.

use std::io::Write;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use plimsoll::sim::*;
use serde_json::{Value, json};

fn script(turns: usize) -> Conversation {
    Conversation::generate(7, &Shape { turns, ..Shape::default() })
}

async fn pair(api: Api, options: Options, style: Style) -> (Provider, Agent) {
    let provider = Provider::start(options).await.unwrap();
    let agent = Agent::new(script(30), api, provider.url(), style);
    (provider, agent)
}

/// The rule that a body breaks, or `ok`.
fn verdict(api: Api, body: &Value) -> &'static str {
    check(api, body.to_string().as_bytes(), Rules::default()).map_or_else(|invalid| invalid.rule, |_| "ok")
}

fn assert_verdicts(api: Api, cases: &[(&str, Value)]) {
    for (rule, items) in cases {
        let body = json!({"max_tokens": 9, "store": false, api.history_key(): items});
        assert_eq!(verdict(api, &body), *rule, "{items}");
    }
}

fn say(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

/// Makes one request over h2c.
async fn fetch(provider: &Provider, method: &str, path: &str, body: impl Into<Bytes>) -> (u16, Value) {
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let request = http::Request::builder().method(method).uri(provider.url() + path);
    let (head, body) = client.request(request.body(Full::new(body.into())).unwrap()).await.unwrap().into_parts();
    (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
}

#[test]
fn chat_refuses_each_invalid_history() {
    let (u, a, s) = (say("user", "u"), say("assistant", "a"), say("system", "s"));
    let call = json!({"role": "assistant", "tool_calls": [{"id": "c"}]});
    let result = json!({"role": "tool", "tool_call_id": "c", "content": "r"});
    let cases = [
        ("ok", json!([s, u, call, result, a, s, u])),
        ("empty_history", json!([])),
        ("missing_result", json!([u, call, u])),
        ("orphan_result", json!([u, a, result])),
        ("orphan_result", json!([u, call, result, result])),
        ("first_role", json!([s, a, u])),
        ("alternation", json!([u, s, u])),
        ("user_after_tool", json!([u, call, result, u])),
        ("trailing_assistant", json!([u, a])),
    ];
    assert_verdicts(Api::Chat, &cases);
    assert_verdicts(Api::Ollama, &cases[..5]);
    let loose = json!({"messages": [a, u, u, call, result, u]}).to_string();
    assert!(check(Api::Chat, loose.as_bytes(), Rules { strict_chat: false, ..Rules::default() }).is_ok());
}

#[test]
fn responses_refuses_each_invalid_history() {
    let (u, a, trigger) = (say("user", "u"), say("assistant", "a"), json!({"type": "compaction_trigger"}));
    let item = |kind: &str| json!({"type": kind, "call_id": "c"});
    let calls = ["function", "custom_tool", "computer", "shell", "local_shell", "apply_patch"];
    let kinds = calls.map(|kind| (item(&format!("{kind}_call")), item(&format!("{kind}_call_output"))));
    let others = [(item("tool_search_call"), item("tool_search_output")), (item("program"), item("program_output"))];
    for (call, output) in kinds.into_iter().chain(others) {
        let cases = [
            ("ok", json!([u, call, output])),
            ("missing_result", json!([u, call])),
            ("orphan_result", json!([output])),
        ];
        assert_verdicts(Api::Responses, &cases);
    }
    let cases = [
        ("ok", json!([u, trigger])),
        ("trigger_not_last", json!([trigger, u])),
        ("reasoning_alone", json!([u, {"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}, u])),
        ("reasoning_not_stored", json!([u, {"type": "reasoning", "id": "rs_1"}, a, u])),
        ("call_id_length", json!([{"type": "function_call", "call_id": "c".repeat(65)}])),
    ];
    assert_verdicts(Api::Responses, &cases);
    let body = render(&script(9), Api::Responses, 3, &Style { thinking: true, ..Style::default() });
    let mut body: Value = serde_json::from_slice(&body).unwrap();
    body["input"].as_array_mut().unwrap().remove(1);
    assert_eq!(verdict(Api::Responses, &body), "reasoning_missing");
}

#[test]
fn anthropic_refuses_each_invalid_history() {
    let (u, a, s) = (say("user", "u"), say("assistant", "a"), say("system", "s"));
    let call = say("assistant", json!([{"type": "tool_use", "id": "c"}]));
    let result = say("user", json!([{"type": "tool_result", "tool_use_id": "c"}]));
    let marked = say("user", json!([{"type": "text", "text": "u", "cache_control": {"type": "ephemeral"}}]));
    let compaction = say("assistant", json!([{"type": "compaction", "content": "c", "signature": "x"}]));
    let cases = [
        ("ok", json!([u, s, call, result, u, s])),
        ("ok", json!([compaction, marked, marked, marked, marked])),
        ("missing_result", json!([u, call, u])),
        ("missing_result", json!([u, say("assistant", json!([{"type": "server_tool_use", "id": "c"}])), u])),
        ("orphan_result", json!([u, a, result])),
        ("results_first", json!([u, call, u, result])),
        ("duplicate_call", json!([u, call, result, call, result])),
        ("empty_text", json!([say("user", json!([{"type": "text", "text": ""}]))])),
        ("empty_content", json!([say("user", json!([]))])),
        ("first_role", json!([a, u])),
        ("trailing_assistant", json!([u, a])),
        ("system_placement", json!([s, u])),
        ("system_placement", json!([u, s, u])),
        ("system_placement", json!([u, a, s])),
        ("cache_markers", json!([marked, marked, marked, marked, marked])),
        ("compaction_misplaced", json!([u, compaction, u])),
        ("signature", json!([u, say("assistant", json!([{"type": "thinking", "signature": "x"}])), u])),
    ];
    assert_verdicts(Api::Anthropic, &cases);
}

#[test]
fn gemini_refuses_each_invalid_history() {
    let turn = |role: &str, parts: Value| json!({"role": role, "parts": parts});
    let (u, a) = (turn("user", json!([{"text": "u"}])), turn("model", json!([{"text": "a"}])));
    let call = turn("model", json!([{"functionCall": {}, "thoughtSignature": "x"}]));
    let unsigned = turn("model", json!([{"function_call": {}}]));
    let result = turn("user", json!([{"functionResponse": {}}]));
    let cases = [
        ("ok", json!([u, unsigned, result, a, u, call, result])),
        ("signature", json!([u, unsigned, result, call, result])),
        ("turn_order", json!([u, a, call, result])),
        ("missing_result", json!([u, call, u])),
        ("missing_result", json!([u, call, turn("user", json!([{"functionResponse": {}}, {"functionResponse": {}}]))])),
        ("orphan_result", json!([u, a, result])),
        ("first_role", json!([a, u])),
        ("trailing_assistant", json!([u, a])),
    ];
    assert_verdicts(Api::Gemini, &cases);
}

#[tokio::test]
async fn thinking_is_bound_to_its_prefix() {
    let style = Style { thinking: true, cache_marker: true, ..Style::default() };
    let (_provider, mut agent) = pair(Api::Anthropic, Options::default(), style).await;
    agent.skip(3);
    let without = |agent: &Agent, turns: &[usize]| {
        let mut body: Value = serde_json::from_slice(&agent.body()).unwrap();
        for turn in turns {
            body["messages"][2 * turn + 1]["content"].as_array_mut().unwrap().remove(0);
        }
        body
    };
    for legal in [&[][..], &[0], &[2], &[0, 1, 2]] {
        assert_eq!(verdict(Api::Anthropic, &without(&agent, legal)), "ok");
    }
    assert_eq!(verdict(Api::Anthropic, &without(&agent, &[1])), "thinking_binding");
    let mut edited = without(&agent, &[]);
    edited["system"] = json!("Another prompt.");
    assert_eq!(verdict(Api::Anthropic, &edited), "thinking_binding");
    let unbound = Rules { bind_thinking: false, ..Rules::default() };
    assert!(check(Api::Anthropic, edited.to_string().as_bytes(), unbound).is_ok());
    edited["messages"][1]["content"][0]["thinking"] = json!("Other thoughts.");
    assert_eq!(verdict(Api::Anthropic, &edited), "thinking_modified");

    let reply = agent.send_body(without(&agent, &[0]).to_string()).await.unwrap();
    agent.advance(&reply);
    assert_eq!(verdict(Api::Anthropic, &without(&agent, &[0])), "ok");
    assert_eq!(verdict(Api::Anthropic, &without(&agent, &[])), "thinking_binding", "a restored block");
}

#[test]
fn media_is_priced_flat_and_lone_surrogates_are_read() {
    let image = json!([{"type": "image_url", "image_url": {"url": "Ab1+".repeat(100_000)}}]);
    let body = json!({"messages": [say("user", image)]}).to_string();
    assert!((MEDIA_TOKENS..MEDIA_TOKENS + 9).contains(&check(Api::Chat, body.as_bytes(), Rules::default()).unwrap()));
    let cut = br#"{"messages":[{"role":"user","content":"\\ud83d \ud83d\ude00 \ud83d"}]}"#;
    assert!(check(Api::Chat, cut, Rules::default()).is_ok());
}

fn assert_denser_than_o200k(name: &str, text: &str) {
    let ratio = count_text(text) as f64 / tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len() as f64;
    println!("{name}: {ratio:.3} times o200k");
    assert!((1.1..1.3).contains(&ratio), "{name}: {ratio}");
}

#[test]
fn the_tokenizer_counts_somewhat_more_than_o200k() {
    let results: String = script(30).turns.into_iter().flat_map(|turn| turn.calls).map(|step| step.result).collect();
    assert_denser_than_o200k("generated", &results);
    assert_denser_than_o200k("code", include_str!("../../src/sim/provider/server.rs"));
    assert_denser_than_o200k("prose", include_str!("../../LICENSE"));
}

#[tokio::test]
async fn a_generated_conversation_plays_in_every_api_with_no_cache_break() {
    for (api, variant) in Api::ALL.into_iter().flat_map(|api| (0..5).map(move |variant| (api, variant))) {
        let (stream, thinking, results_as_user) = (variant & 1 != 0, variant & 2 != 0, variant == 4);
        let style = Style { stream, thinking, results_as_user, cache_marker: true, ..Style::default() };
        let (provider, mut agent) = pair(api, Options::default(), style).await;
        agent.play().await.unwrap();
        let calls = provider.calls();
        assert_eq!(calls.len(), 30);
        for pair in calls.windows(2) {
            assert!(pair[1].extends_previous && pair[1].finished && !pair[1].hung_up, "{api} {variant}");
            assert_eq!(pair[1].cached_tokens, pair[0].input_tokens);
        }
        let replayed =
            ["\"signature\"", "\"encrypted_content\"", "\"CiQB"].iter().any(|key| calls[29].text().contains(key));
        assert_eq!(replayed, thinking && !matches!(api, Api::Chat | Api::Ollama), "{api} {variant}");

        agent.rewind(5);
        let reply = agent.step().await.unwrap();
        let call = provider.last_call().unwrap();
        assert!(!call.extends_previous && call.cached_tokens == call.input_tokens);
        assert_eq!((call.body, call.reply), (calls[5].body.clone(), reply.body));
    }
}

#[tokio::test]
async fn overflow_comes_in_each_apis_wording() {
    let wordings = [
        (Api::Chat, 400, "maximum context length is 3000 tokens"),
        (Api::Responses, 200, "response.failed"),
        (Api::Anthropic, 400, "tokens > 3000 maximum"),
        (Api::Gemini, 400, "maximum number of tokens allowed (3000)"),
    ];
    for (api, status, wording) in wordings {
        let options = Options { window: 3_000, ..Options::default() };
        let (provider, mut agent) = pair(api, options, Style { stream: true, ..Style::default() }).await;
        let Err(AgentError::Refused { response, .. }) = agent.play().await else { panic!("{api} did not overflow") };
        assert!(response.status == status && response.text().contains(wording), "{}", response.text());
        assert_eq!(provider.last_call().unwrap().outcome, Outcome::Overflow);
        provider.configure(|options| options.error_numbers = false);
        assert!(!agent.send().await.unwrap().text().contains("3000"));
        provider.set_window(200_000);
        agent.play().await.unwrap();
    }
}

#[tokio::test]
async fn output_and_bytes_can_be_limited_too() {
    let options = Options { window: 1_100, count_output: true, ..Options::default() };
    let (provider, agent) = pair(Api::Anthropic, options, Style::default()).await;
    assert!(agent.send().await.unwrap().text().contains("+ 1024 > 1100"));
    provider.configure(|options| options.max_bytes = 100);
    assert_eq!(agent.send().await.unwrap().status, 413);
}

#[tokio::test]
async fn ollama_truncates_in_silence() {
    let (provider, mut agent) =
        pair(Api::Ollama, Options { window: 4_000, ..Options::default() }, Style::default()).await;
    agent.play().await.unwrap();
    let outcome = provider.last_call().unwrap().outcome;
    assert!(matches!(outcome, Outcome::Truncated { dropped: 1.., kept_tokens: ..=4_000 }), "{outcome:?}");
}

#[tokio::test]
async fn compressed_bodies_and_side_endpoints_are_served() {
    let (provider, mut agent) = pair(Api::Responses, Options::default(), Style::default()).await;
    let body = agent.body();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&body).unwrap();
    for (name, packed) in [("gzip", gzip.finish().unwrap()), ("zstd", zstd::encode_all(&body[..], 1).unwrap())] {
        agent.headers = vec![("content-encoding".into(), name.into())];
        assert!(agent.send_body(packed).await.unwrap().is_ok());
    }
    let counted = fetch(&provider, "POST", "/v1/responses/input_tokens", body.clone()).await.1;
    assert_eq!(counted["input_tokens"], provider.calls()[0].input_tokens);
    assert_eq!(fetch(&provider, "POST", "/v1/responses/compact", body).await.1["output"][1]["type"], "compaction");
    let paths = [
        (Api::Chat, "/openai/deployments/d/chat/completions?api-version=1", "/choices/0/message"),
        (Api::Anthropic, "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", "/content/0"),
        (Api::Anthropic, "/v1/messages/count_tokens?beta=true", "/input_tokens"),
        (Api::Gemini, "/v1beta/models/m:streamGenerateContent", "/0/candidates"),
        (Api::Gemini, "/v1beta/models/m:countTokens", "/totalTokens"),
    ];
    for (api, path, pointer) in paths {
        let (_, reply) = fetch(&provider, "POST", path, render(&script(9), api, 4, &Style::default())).await;
        assert!(reply.pointer(pointer).is_some(), "{path}: {reply}");
    }
}

#[tokio::test]
async fn the_window_is_revealed_only_when_asked_to() {
    let provider = Provider::with_window(4_096).await.unwrap();
    assert_eq!(fetch(&provider, "GET", "/props", "").await.0, 404);
    provider.configure(|options| options.reveal = Reveal::Ollama);
    assert_eq!(fetch(&provider, "GET", "/api/ps", "").await.1["models"], json!([]));
    fetch(&provider, "POST", "/api/generate", r#"{"model":"m"}"#).await;
    let places = [
        (Reveal::Ollama, "/api/ps", "/models/0/context_length"),
        (Reveal::LlamaCpp, "/props", "/default_generation_settings/n_ctx"),
        (Reveal::Vllm, "/v1/models", "/data/0/max_model_len"),
        (Reveal::LmStudio, "/api/v1/models", "/models/0/loaded_instances/0/config/context_length"),
        (Reveal::OpenRouter, "/api/v1/models", "/data/0/context_length"),
        (Reveal::Anthropic, "/v1/models/m", "/max_input_tokens"),
        (Reveal::Gemini, "/v1beta/models/m", "/inputTokenLimit"),
    ];
    for (reveal, path, pointer) in places {
        provider.configure(|options| options.reveal = reveal);
        assert_eq!(fetch(&provider, "GET", path, "").await.1.pointer(pointer), Some(&json!(4_096)));
    }
    assert_eq!((provider.calls().len(), provider.other_calls().len()), (0, 10));
}

#[tokio::test]
async fn summaries_are_numbered_and_wait_at_the_gate() {
    let (provider, mut agent) = pair(Api::Chat, Options::default(), Style::default()).await;
    agent.headers.push(("x-plimsoll-purpose".into(), "summary".into()));
    provider.summary_gate().close();
    let (first, ()) = tokio::join!(agent.send(), async {
        provider.summary_gate().wait_held(1).await;
        assert!(!provider.last_call().unwrap().finished);
        provider.summary_gate().open();
    });
    assert!(first.unwrap().text().contains("(summary 1)"));
    assert!((550..=600).contains(&provider.last_call().unwrap().output_tokens));
    provider.set_window(2_048);
    assert!(agent.send().await.unwrap().text().contains("(summary 2)"));
    assert!(provider.last_call().unwrap().output_tokens <= 128);
    provider.push_summary(Summary::Error(503));
    provider.set_summary(Summary::CutOff);
    assert_eq!(agent.send().await.unwrap().status, 503);
    assert_eq!(agent.send().await.unwrap().events()[0]["choices"][0]["finish_reason"], "length");
}

#[tokio::test]
async fn faults_meet_requests_in_order_and_hang_ups_are_logged() {
    let (provider, agent) = pair(Api::Chat, Options::default(), Style::default()).await;
    let gate = Gate::closed();
    let gated = Fault::stream([Chunk::data("one"), Chunk::Wait(gate.clone()), Chunk::data("two")]);
    for fault in [Fault::status(502, "text/html", "down"), Fault::Usage(5), Fault::Reset, gated, Fault::Hang] {
        provider.push_fault(fault);
    }
    assert_eq!(agent.send().await.unwrap().text(), "down");
    assert_eq!(agent.send().await.unwrap().events()[0]["usage"]["prompt_tokens"], 5);
    assert!(matches!(agent.send().await, Err(AgentError::Read(_))));
    let open = agent.open(agent.body()).await.unwrap();
    gate.wait_held(1).await;
    drop(open);
    assert_eq!(provider.wait_for_call(|call| call.hung_up).await.reply, "one");
    tokio::select! {
        _ = agent.send() => panic!("a hang was answered"),
        _ = provider.wait_for_call(|call| call.number == 4) => {}
    }
    provider.wait_for_call(|call| call.number == 4 && call.hung_up).await;
    assert!(agent.send().await.unwrap().is_ok());
}

#[tokio::test]
async fn programmed_calls_reach_the_client_in_every_api() {
    for (api, stream) in Api::ALL.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let (provider, agent) = pair(api, Options::default(), Style { stream, ..Style::default() }).await;
        provider.on_request(|request| {
            Reply::text("").with_call(request.tool_names()[3], json!({"a": 1})).with_custom_call("exec", "ls")
        });
        let reply = agent.send().await.unwrap();
        assert!(reply.is_ok() && reply.text().contains("\"bash\"") && reply.text().contains("\"exec\""), "{api}");
    }
}

#[tokio::test]
async fn the_real_conversation_is_valid_in_every_api() {
    let Some(script) = crate::kit::real_conversation() else { return };
    assert_eq!(script.turns.len(), 480);
    let results: String = script.turns.iter().flat_map(|turn| &turn.calls).map(|step| step.result.as_str()).collect();
    assert_denser_than_o200k("real results", &results);
    assert_denser_than_o200k("real prose", &script.turns.iter().map(|turn| turn.text.as_str()).collect::<String>());
    for api in Api::ALL {
        check(api, &render(&script, api, 479, &Style::default()), Rules::default()).unwrap();
    }
    let provider =
        Provider::start(Options { window: 1_000_000, keep_bodies: false, ..Options::default() }).await.unwrap();
    let style = Style { stream: true, thinking: true, cache_marker: true, ..Style::default() };
    Agent::new(script, Api::Anthropic, provider.url(), style).play().await.unwrap();
    assert!(provider.calls().iter().all(|call| call.extends_previous));
}
