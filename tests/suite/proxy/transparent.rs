//! Transparent: without a checkpoint or an overflow, both sides get each other's bytes.

use std::io::Write;

use http_body_util::BodyExt;

use crate::kit::*;

const ODD: &str = "{ \"zeta\":1.50,\t\"messages\" : [ {\"content\":\"caf\\u00e9 \\ud83d\",\"role\":\"user\",\"x\":1e9} ] ,\n\"model\":\"sim-model\" }\n";

#[tokio::test]
async fn request_and_reply_pass_byte_for_byte_in_every_dialect() {
    for (api, stream) in Api::ALL.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let rig = known(200_000, "").await;
        let mut agent = Agent::new(script(5), api, rig.url(), Style { stream, ..demanding() });
        while !agent.is_done() {
            let body = agent.body();
            let response = turn(&mut agent).await;
            let call = soon(rig.provider.wait_for_call(|call| call.body == body && call.finished)).await;
            assert_eq!(response.body, call.reply, "{api}");
            assert_eq!(
                (action(&response), number(&response, "attempts"), number(&response, "window")),
                ("pass", 1, 200_000)
            );
            assert_eq!(response.header("x-plimsoll-conversation").is_some(), agent.turn() > 1);
        }
    }
}

#[tokio::test]
async fn odd_spelling_survives() {
    let rig = known(200_000, "").await;
    let response = agent(&rig, Api::Chat, 1).send_body(ODD).await.unwrap();
    assert_eq!((response.status, action(&response)), (200, "pass"));
    assert_eq!(last_request(&rig.provider).body, ODD);
}

#[tokio::test]
async fn a_rewrite_keeps_the_spelling_of_all_that_it_does_not_change() {
    let rig = known(8_000, "").await;
    let mut agent = agent(&rig, Api::Chat, 60);
    agent.skip(40);
    let last = r#"{"role":"assistant","content":"ok"},{ "content":"and \ud83d now?", "n":1.0e0,"role":"user"}"#;
    let mut body: Value = serde_json::from_slice(&agent.body()).unwrap();
    body["messages"].as_array_mut().unwrap().push(json!("LAST"));
    let body = body.to_string().replace("\"LAST\"", last).replacen('{', "{\"zeta\" : 1.50,", 1);
    assert_eq!(action(&agent.send_body(body).await.unwrap()), "compact");
    let sent = last_request(&rig.provider).text();
    assert!(sent.starts_with("{\"zeta\" : 1.50,") && sent.contains(last), "{sent}");
}

#[tokio::test]
async fn a_stream_reaches_the_agent_as_it_arrives() {
    let rig = known(200_000, "").await;
    let gate = Gate::closed();
    let first = "data: {\"choices\":[{\"delta\":{\"content\":\"Hel\"}}]}\n\n";
    rig.provider.push_fault(Fault::stream([
        Chunk::data(first),
        Chunk::Wait(gate.clone()),
        Chunk::data("data: [DONE]\n\n"),
    ]));
    let agent = Agent::new(script(1), Api::Chat, rig.url(), streaming());
    let mut body = soon(agent.open(agent.body())).await.unwrap().into_body();
    assert_eq!(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(), first);
    gate.open();
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), "data: [DONE]\n\n");
}

#[tokio::test]
async fn opening_events_are_held_no_longer_than_max_wait() {
    let rig = known(200_000, "max_wait = \"50ms\"").await;
    let opening = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
    rig.provider.push_fault(Fault::stream([Chunk::data(opening), Chunk::Hang]));
    let agent = Agent::new(script(1), Api::Chat, rig.url(), streaming());
    let mut body = soon(agent.open(agent.body())).await.unwrap().into_body();
    assert_eq!(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap(), opening);
}

#[tokio::test]
async fn hanging_up_cancels_the_upstream_request() {
    let rig = known(200_000, "").await;
    let agent = Agent::new(script(1), Api::Chat, rig.url(), streaming());
    rig.provider.push_fault(Fault::stream([
        Chunk::data("data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n"),
        Chunk::Hang,
    ]));
    drop(agent.open(agent.body()).await.unwrap());
    soon(rig.provider.wait_for_call(|call| call.number == 0 && call.hung_up)).await;

    rig.provider.push_fault(Fault::Hang);
    tokio::select! {
        _ = agent.send() => panic!("the provider was to hang"),
        _ = rig.provider.wait_for_call(|call| call.number == 1) => {}
    }
    soon(rig.provider.wait_for_call(|call| call.number == 1 && call.hung_up)).await;
}

#[tokio::test]
async fn a_stream_that_breaks_upstream_breaks_for_the_agent() {
    for api in Api::ALL {
        let rig = known(200_000, "").await;
        rig.provider.push_fault(Fault::Reset);
        assert!(Agent::new(script(1), api, rig.url(), streaming()).send().await.is_err(), "{api}");
        assert_eq!(requests(&rig.provider).len(), 1);
    }
}

#[tokio::test]
async fn a_compressed_request_goes_on_as_it_came_until_it_is_rewritten() {
    let gzip = |body: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |body: &[u8]| zstd::encode_all(body, 1).unwrap();
    for (encoding, compress) in [("gzip", &gzip as &dyn Fn(&[u8]) -> Vec<u8>), ("zstd", &zstd)] {
        let rig = known(8_000, "").await;
        let mut agent = agent(&rig, Api::Responses, 60);
        agent.headers.push(("content-encoding".into(), encoding.into()));
        let small = compress(&agent.body());
        assert_eq!(action(&agent.send_body(small.clone()).await.unwrap()), "pass");
        assert_eq!(last_request(&rig.provider).body, small);
        agent.skip(40);
        let response = agent.send_body(compress(&agent.body())).await.unwrap();
        assert_eq!((response.status, action(&response)), (200, "compact"));
        assert!(!last_request(&rig.provider).headers.contains_key("content-encoding"));
    }
}

#[tokio::test]
async fn what_cannot_be_managed_is_bypassed_with_its_reason_logged() {
    let signed = ("authorization", "AWS4-HMAC-SHA256 Credential=made-up");
    for (api, field, header, reason) in [
        (Api::Responses, Some("previous_response_id"), None, "previous_response_id"),
        (Api::Responses, Some("conversation"), None, "conversation"),
        (Api::Anthropic, Some("thread"), None, "thread"),
        (Api::Gemini, Some("cachedContent"), None, "cachedContent"),
        (Api::Anthropic, None, Some(signed), "signed"),
        (Api::Chat, None, Some(("x-plimsoll-bypass", "1")), "asked"),
        (Api::Chat, None, Some(("x-plimsoll-purpose", "summary")), "summary call"),
    ] {
        let rig = known(2_000, "").await;
        let mut agent = agent(&rig, api, 30);
        agent.skip(20);
        agent.style.extra.extend(field.map(|field| (field.to_owned(), json!("held"))));
        agent.headers.extend(header.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(action(&agent.send().await.unwrap()), "bypass");
        let calls = rig.provider.calls();
        assert!(
            calls.len() == 1 && calls[0].body == agent.body() && !calls[0].headers.contains_key("x-plimsoll-bypass")
        );
        assert!(events(&rig, "bypass").await[0]["reason"].as_str().unwrap().contains(reason));
    }
}

#[tokio::test]
async fn a_token_count_sees_the_checkpoint_and_buys_no_summary() {
    let rig = known(8_000, "proactive = false").await;
    let mut agent = agent(&rig, Api::Anthropic, 80);
    play_to_compaction(&mut agent).await;
    agent.skip(30);
    let body = agent.body();
    let head = format!(
        "POST /v1/messages/count_tokens HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let reply = exchange(rig.address, [head.as_bytes(), &body].concat()).await;
    assert!(reply.contains("x-plimsoll-action: reuse"), "{reply}");
    assert!(holds(&last_request(&rig.provider), "(summary 1)") && summaries(&rig.provider).len() == 1);
}
