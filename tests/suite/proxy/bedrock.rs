//! Bedrock: Converse and InvokeModel, with an API key or signed by Plimsoll. The AWS keys are made up.

use std::process::Command;

use crate::admin::desk::{Answer, fetch};
use crate::kit::*;

const WINDOW: u64 = 12_000;
const MODEL: &str = "arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ainference-profile%2Feu.anthropic.claude-opus-5-6-v1%3A0";
const SIGNED_BY_AGENT: [(&str, &str); 3] = [
    ("authorization", "AWS4-HMAC-SHA256 Credential=AGENT/20261229/eu-west-1/bedrock/aws4_request, Signature=00"),
    ("x-amz-date", "20261229T100000Z"),
    ("x-amz-security-token", "the agent's"),
];
const API_KEY: [(&str, &str); 1] = [("authorization", "Bearer made-up")];

struct Bedrock {
    provider: Provider,
    server: Server,
    _home: tempfile::TempDir,
}

fn with_keys(command: &mut Command) {
    command.envs([
        ("AWS_ACCESS_KEY_ID", "MADEUP"),
        ("AWS_SECRET_ACCESS_KEY", "made-up"),
        ("AWS_SESSION_TOKEN", "ours"),
    ]);
}

impl Bedrock {
    /// It is served at `/signed`, and without signing at `/`.
    async fn start(more: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (provider, home) = (Provider::with_window(WINDOW).await.unwrap(), tempfile::tempdir().unwrap());
        provider.accept_aws_key("MADEUP", "made-up", "eu-west-1");
        let config =
            format!("[upstreams.signed]\nurl = '{}'\nsign = 'aws'\nregion = 'eu-west-1'\n{more}", provider.url());
        let adjust =
            |command: &mut Command| adjust(command.env("AWS_EC2_METADATA_DISABLED", "true").args(["--window", "12k"]));
        Self { server: Server::start_with(home.path(), &provider.url(), &config, adjust).await, provider, _home: home }
    }

    async fn post(&self, route: &str, operation: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        fetch(
            self.server.address.parse().unwrap(),
            "POST",
            &format!("{route}/model/{MODEL}/{operation}"),
            headers,
            body,
        )
        .await
    }
}

fn converse(turns: u64) -> String {
    let turn = |nth: u64| {
        let id = format!(
            "tooluse_{}",
            (0..22).scan(fastrand::Rng::with_seed(nth), |it, _| Some(it.alphanumeric())).collect::<String>()
        );
        let notes =
            format!("{}.\nParcel {nth} weighs {} grams.\n{}.", prose(nth, 300), 4_000 + nth, prose(nth + 99, 300));
        let call = json!({"toolUse": {"toolUseId": id, "name": "look", "input": {"path": format!("{nth}.txt")}}});
        let result = json!({"toolResult": {"toolUseId": id, "content": [{"text": notes}, {"json": {"ok": true}}]}});
        [
            json!({"role": "assistant", "content": [{"text": "Next."}, call]}),
            json!({"role": "user", "content": [result]}),
        ]
    };
    let task = json!({"role": "user", "content": [{"text": "Weigh the parcels."}]});
    let mut messages: Vec<Value> = [task].into_iter().chain((0..turns).flat_map(turn)).collect();
    messages.last_mut().unwrap()["content"].as_array_mut().unwrap().push(json!({"cachePoint": {"type": "default"}}));
    let tools =
        json!([{"toolSpec": {"name": "look", "description": "Reads.", "inputSchema": {"json": {"type": "object"}}}}]);
    let (system, config) = (json!([{"text": "Be exact."}]), json!({"maxTokens": 1_000}));
    json!({"system": system, "messages": messages, "toolConfig": {"tools": tools}, "inferenceConfig": config})
        .to_string()
}

fn invoke(turns: u64) -> String {
    let mut body: Value =
        serde_json::from_slice(&render(&script(90), Api::Anthropic, turns as usize, &Style::default())).unwrap();
    body.as_object_mut().unwrap().retain(|key, _| key != "model" && key != "stream");
    body["anthropic_version"] = json!("bedrock-2023-05-31");
    body.to_string()
}

type Body = fn(u64) -> String;
const OPERATIONS: [(&str, Body); 4] = [
    ("converse", converse),
    ("converse-stream", converse),
    ("invoke", invoke),
    ("invoke-with-response-stream", invoke),
];

#[tokio::test]
async fn every_operation_is_managed_with_an_api_key_and_when_signed() {
    for (operation, body) in OPERATIONS {
        for (route, headers, mode) in [("", &API_KEY[..], "auto"), ("/signed", &SIGNED_BY_AGENT, "transcript")] {
            let bedrock = Bedrock::start(&format!("[summarizer]\nmode = '{mode}'"), with_keys).await;
            for turn in 0..45 {
                let answer = bedrock.post(route, operation, headers, &body(turn)).await;
                let call = last_request(&bedrock.provider);
                assert!(
                    answer.status == 200 && answer.text == String::from_utf8_lossy(&call.reply),
                    "{operation}: {}",
                    answer.text
                );
                assert!(answer.headers["x-plimsoll-action"] != "pass" || call.text() == body(turn));
                bedrock.server.settled().await;
            }
            let (last, log) = (last_request(&bedrock.provider), bedrock.server.log());
            let first = requests(&bedrock.provider)[1].input_tokens;
            assert!(holds(&last, "(summary ") && refusals(&bedrock.provider).is_empty(), "{operation} {route}");
            assert!(log.contains(&format!("\"reported\":{first},")), "{operation}");
            assert!(
                !log.contains("\"digest\":true")
                    && !log.contains("made-up")
                    && bedrock.provider.other_calls().is_empty()
            );
            assert!(route.is_empty() || last.headers["x-amz-security-token"] == "ours");
        }
    }
}

#[tokio::test]
async fn an_overflow_is_recovered_as_a_status_and_inside_a_binary_stream() {
    for (operation, body) in OPERATIONS {
        let bedrock = Bedrock::start("", with_keys).await;
        bedrock.provider.push_fault(Fault::Overflow(WINDOW));
        let answer = bedrock.post("/signed", operation, &[], &body(3)).await;
        assert!(
            answer.status == 200 && answer.headers["x-plimsoll-attempts"] == "2" && !answer.text.contains("too long")
        );
    }
}

#[tokio::test]
async fn converse_recalls_and_has_a_summary_written_by_another_model() {
    let bedrock = Bedrock::start("[summarizer]\nmodel = 'signed/amazon.nova-lite-v1:0'", with_keys).await;
    let mut body: Value = serde_json::from_str(&converse(30)).unwrap();
    let ending = [("assistant", "Done."), ("user", "How many grams was parcel 4003?")];
    body["messages"]
        .as_array_mut()
        .unwrap()
        .extend(ending.map(|(role, text)| json!({"role": role, "content": [{"text": text}]})));
    assert_eq!(bedrock.post("/signed", "converse", &[], &body.to_string()).await.status, 200);
    assert!(tagged(&all_text(&last_request(&bedrock.provider)), "recall")[0].contains("Parcel 3 weighs 4003 grams."));
    assert_eq!(
        soon(bedrock.provider.wait_for_call(|call| call.summary)).await.path,
        "/model/amazon.nova-lite-v1%3A0/converse"
    );
    assert_eq!(refusals(&bedrock.provider), []);
}

#[tokio::test]
async fn credentials_come_from_a_profile_or_from_a_containers_endpoint_and_are_fetched_once() {
    let keys =
        r#"{"AccessKeyId":"MADEUP","SecretAccessKey":"made-up","Token":"t","Expiration":"2099-01-01T00:00:00Z"}"#;
    let endpoint = Canned::start(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{keys}", keys.len())).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[default]\naws_access_key_id = MADEUP\naws_secret_access_key = made-up\n").unwrap();
    let path = file.path().to_str().unwrap();
    for (name, value) in [("AWS_SHARED_CREDENTIALS_FILE", path), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &endpoint.url)]
    {
        let bedrock = Bedrock::start("", |it| _ = it.env(name, value)).await;
        for turn in 0..2 {
            let answer = bedrock.post("/signed", "converse", &[], &converse(turn)).await;
            assert_eq!(answer.status, 200, "{name}: {}", answer.text);
        }
    }
    assert_eq!(endpoint.heads().len(), 1);
}

#[tokio::test]
async fn a_signed_request_that_cannot_pass_says_what_to_configure() {
    let bedrock = Bedrock::start("", |_| {}).await;
    for (route, advice) in [("", "sign = \"aws\""), ("/signed", "no AWS credentials")] {
        let answer = bedrock.post(route, "converse", &SIGNED_BY_AGENT, &converse(1)).await;
        assert!(answer.status == 403 && answer.json()["message"].as_str().unwrap().contains(advice), "{}", answer.text);
    }
}

#[tokio::test]
async fn only_model_calls_are_signed_and_none_for_a_web_page() {
    let bedrock = Bedrock::start("", with_keys).await;
    let address = bedrock.server.address.parse().unwrap();
    for page in [("origin", "https://page.example"), ("sec-fetch-site", "cross-site"), ("host", "page.example")] {
        assert_eq!(bedrock.post("/signed", "converse", &[page], &converse(1)).await.status, 403);
    }
    for (method, path) in [
        ("GET", "/model/m/converse"),
        ("POST", "/async-invoke"),
        ("POST", "/agents/model/m/invoke"),
        ("POST", "/model/a/b/invoke"),
    ] {
        assert_eq!(
            fetch(address, method, &format!("/signed{path}"), &SIGNED_BY_AGENT, "{}").await.status,
            403,
            "{path}"
        );
        fetch(address, method, &format!("/signed{path}"), &[], "{}").await;
    }
    let (calls, others) = (bedrock.provider.calls(), bedrock.provider.other_calls());
    let mut all = calls.iter().map(|call| &call.headers).chain(others.iter().map(|call| &call.headers));
    assert!(others.len() == 3 && all.all(|headers| !headers.contains_key("authorization")));

    let unread = bedrock
        .post(
            "/signed",
            "converse?Action=Other",
            &[("x-plimsoll-bypass", "1"), ("x-amz-target", "Other")],
            &converse(1),
        )
        .await;
    let call = last_request(&bedrock.provider);
    assert!(unread.status == 200 && call.path.ends_with("converse") && !call.headers.contains_key("x-amz-target"));
}

#[test]
fn signing_off_loopback_does_not_start_without_a_token() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("config"), "[upstreams.b]\nurl = 'http://127.0.0.1:1'\nsign = 'aws'\nregion = 'x'")
        .unwrap();
    let output = plimsoll(home.path()).args(["serve", "--config", "config", "--listen", "0.0.0.0:0"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("--proxy-token"));
}

#[tokio::test]
async fn calls_in_openais_and_anthropics_form_are_signed_for_their_service() {
    let bedrock = Bedrock::start("", with_keys).await;
    let body = json!({"model": "m", "max_tokens": 9, "input": "Hi.", "messages": [{"role": "user", "content": "Hi."}]});
    for (path, service, status) in [
        ("/openai/v1/responses", "bedrock", 200),
        ("/anthropic/v1/messages", "bedrock-mantle", 200),
        ("/v1/chat/completions", "bedrock-mantle", 200),
        ("/guardrails/v1/messages", "bedrock", 403),
    ] {
        let signature = SIGNED_BY_AGENT[0].1.replace("bedrock", service);
        let (address, headers) = (bedrock.server.address.parse().unwrap(), [("authorization", &*signature)]);
        let answer = fetch(address, "POST", &format!("/signed{path}"), &headers, &body.to_string()).await;
        assert_eq!(answer.status, status, "{path}: {}", answer.text);
    }
}
