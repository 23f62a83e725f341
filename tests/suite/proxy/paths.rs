//! Every path of every dialect is managed, and summaries go to the right place beside it.

use crate::kit::*;

const VERTEX: &str = "/v1/projects/p/locations/global/publishers";

async fn post(rig: &Rig, target: &str, body: &Value) -> String {
    let body = body.to_string();
    exchange(
        rig.address,
        format!("POST {target} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()),
    )
    .await
}

fn long_history(api: Api) -> Value {
    serde_json::from_slice(&render(&script(60), api, 40, &Style::default())).unwrap()
}

#[tokio::test]
async fn azure_and_vertex_paths_name_the_model() {
    let azure = "/openai/deployments/sim-model/chat/completions?api-version=2025-01-01".to_owned();
    let (gemini, claude) =
        (format!("{VERTEX}/google/models/sim-model"), format!("{VERTEX}/anthropic/models/sim-model"));
    for (api, target, summary_target) in [
        (Api::Chat, azure.clone(), azure),
        (
            Api::Gemini,
            format!("{gemini}:streamGenerateContent?alt=sse&key=k"),
            format!("{gemini}:generateContent?key=k"),
        ),
        (Api::Gemini, format!("{gemini}:streamGenerateContent"), format!("{gemini}:generateContent")),
        (Api::Anthropic, format!("{claude}:streamRawPredict"), format!("{claude}:rawPredict")),
    ] {
        let rig = known(16_000, "").await;
        let mut body = long_history(api);
        body.as_object_mut().unwrap().remove("model");
        if api == Api::Anthropic {
            body["anthropic_version"] = json!("vertex-2023-10-16");
        }
        let reply = post(&rig, &format!("/gemini{target}"), &body).await;
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("x-plimsoll-action: compact"), "{target}: {reply}");
        summaries(&rig.provider).iter().for_each(|call| assert_eq!(call.path, summary_target));
        let sent = last_request(&rig.provider);
        assert!(sent.path == target && holds(&sent, "<plimsoll-summary>"), "{target}");
        assert_eq!(events(&rig, "request").await[0]["tokens_reported"], sent.input_tokens, "{target}");
    }
}

#[tokio::test]
async fn counts_and_the_agents_own_compactions_get_the_checkpoint_and_start_no_summary() {
    let triggered = |mut body: Value| {
        body["input"].as_array_mut().unwrap().push(json!({"type": "compaction_trigger"}));
        body
    };
    let wrapped = |body| json!({"generateContentRequest": body});
    for (api, target, shape) in [
        (Api::Responses, "/v1/responses/input_tokens", &(|body| body) as &dyn Fn(Value) -> Value),
        (Api::Responses, "/v1/responses/compact", &|body| body),
        (Api::Responses, "/v1/responses", &triggered),
        (Api::Gemini, "/v1beta/models/sim-model:countTokens", &wrapped),
    ] {
        let rig = known(100_000, "proactive_threshold_percent = 20").await;
        let mut agent = agent(&rig, api, 150);
        agent.skip(40);
        agent.headers.push(("x-plimsoll-compact".into(), String::new()));
        turn(&mut agent).await;
        agent.skip(70);
        let bought = summaries(&rig.provider).len();
        let reply = post(&rig, target, &shape(serde_json::from_slice(&agent.body()).unwrap())).await;
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("x-plimsoll-action: reuse"), "{target}: {reply}");
        assert!(holds(&last_request(&rig.provider), "<plimsoll-summary>"));
        assert_eq!((rig.proxy.summaries().0, summaries(&rig.provider).len()), (0, bought), "{target}");
    }
}

#[tokio::test]
async fn a_prefill_does_not_make_the_checkpoint_miss() {
    let rig =
        rig(Options { rules: Rules { strict_chat: false, ..Rules::default() }, ..sized(16_000) }, &window(16_000))
            .await;
    let mut agent = agent(&rig, Api::Chat, 60);
    agent.skip(40);
    for expected in ["compact", "reuse"] {
        let mut body: Value = serde_json::from_slice(&agent.body()).unwrap();
        body["messages"].as_array_mut().unwrap().push(json!({"role": "assistant", "content": "{"}));
        assert_eq!(action(&agent.send_body(body.to_string()).await.unwrap()), expected);
        agent.skip(1);
    }
}

#[tokio::test]
async fn the_attachments_of_the_request_being_worked_on_are_carried_and_so_is_a_providers_compaction() {
    let rig = known(16_000, "").await;
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUFBQQ=="}});
    let mut messages = vec![
        json!({"role": "user", "content": "Begin."}),
        json!({"role": "assistant", "content": [{"type": "compaction", "content": "The provider's own summary."}, {"type": "text", "text": "Yes."}]}),
        json!({"role": "user", "content": [{"type": "text", "text": "Build this."}, image]}),
    ];
    for step in 0..20 {
        messages.push(json!({"role": "assistant", "content": [{"type": "tool_use", "id": format!("t{step}"), "name": "read", "input": {}}]}));
        messages.push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": format!("t{step}"), "content": prose(step, 1_000)}]}));
    }
    let edits = json!({"edits": [{"type": "compact_20260112"}]});
    let body = json!({"model": "sim-model", "max_tokens": 9, "context_management": edits, "messages": messages});
    let reply = post(&rig, "/v1/messages", &body).await;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("x-plimsoll-action: compact"), "{reply}");
    let sent = last_request(&rig.provider).text();
    assert!(
        ["own summary.", "<plimsoll-checkpoint>", "Build this.", "QUFBQQ=="]
            .map(|text| sent.find(text).unwrap())
            .is_sorted()
    );
}

#[tokio::test]
async fn a_clipped_result_loses_the_images_that_stand_beside_its_text() {
    let rig = known(4_000, "").await;
    let image = json!({"inlineData": {"mimeType": "image/png", "data": "AAAA".repeat(5_000)}});
    let result = json!({"name": "look", "parts": vec![image; 8], "response": {"output": "Here they are."}});
    let contents = json!([
        {"role": "user", "parts": [{"text": "Look at the drawings."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "skip_thought_signature_validator"}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
    ]);
    let reply = post(&rig, "/v1beta/models/sim-model:generateContent", &json!({"contents": contents})).await;
    let sent = last_request(&rig.provider);
    assert!(reply.starts_with("HTTP/1.1 200") && holds(&sent, "Here they are.") && !holds(&sent, "AAAA"), "{reply}");
}
