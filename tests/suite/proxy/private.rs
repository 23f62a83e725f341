//! Private: credentials are never stored or logged, and one user never sees another's conversation.

use std::os::unix::fs::PermissionsExt;

use crate::kit::*;

const KEY: &str = "made-up-key-7f3a91";
const SUMMARIZER_KEY: &str = "made-up-summarizer-key";

#[tokio::test]
async fn no_key_and_no_prompt_reaches_the_log_and_no_key_the_store() {
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    let config = window(8_000) + "[store]\nscope = \"credential\"";
    let mut server =
        Server::start_with(home.path(), &provider.url(), &config, |c| _ = c.env("PLIMSOLL_LOG", "trace")).await;
    let echo = json!({"error": {"message": format!("Incorrect API key provided: {KEY}")}}).to_string();
    provider.push_fault(Fault::status(401, "application/json", echo));
    exchange(&server.address, format!("GET /v1/models?key={KEY} HTTP/1.1\r\nconnection: close\r\n\r\n")).await;
    let mut agent = Agent::new(script(60), Api::Chat, server.url(), Style::default());
    agent.key = Some(KEY.into());
    assert_eq!(agent.send().await.unwrap().status, 401);
    play_to_compaction(&mut agent).await;
    server.logged("compaction_complete").await;

    assert!(!server.log().contains(KEY) && !server.log().contains("Ticket"));
    let data = home.path().join("data");
    for file in std::fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(KEY));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    assert_eq!(data.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn scopes_keep_users_apart() {
    for (scope, other_key, other_tenant) in
        [("shared", "reuse", "reuse"), ("credential", "compact", "reuse"), ("header:x-tenant", "reuse", "compact")]
    {
        let rig = known(16_000, &format!("[store]\nscope = \"{scope}\"")).await;
        let mut agent = agent(&rig, Api::Anthropic, 60);
        agent.skip(30);
        for (key, tenant, expected) in [("a", "one", "compact"), ("b", "one", other_key), ("a", "two", other_tenant)] {
            (agent.key, agent.headers) = (Some(key.into()), vec![("x-tenant".into(), tenant.into())]);
            assert_eq!(action(&agent.send().await.unwrap()), expected, "{scope} {key} {tenant}");
        }
    }
}

#[tokio::test]
async fn results_behind_counter_ids_are_told_apart_by_their_content() {
    let rig = known(16_000, "").await;
    for secret in ["first user's data", "second user's data"] {
        let mut conversation = script(60);
        for (number, step) in conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls).enumerate() {
            step.id = format!("call_{number:020}");
        }
        conversation.turns.iter_mut().flat_map(|turn| &mut turn.calls).nth(1).unwrap().result = secret.into();
        conversation.system = "A private system prompt.".into();
        let mut agent = Agent::new(conversation, Api::Chat, rig.url(), Style::default());
        agent.skip(30);
        assert_eq!(action(&agent.send().await.unwrap()), "compact");
    }
    // Identity leaves the system prompt out, so with no unique id the summarizer must not read it.
    assert!(summaries(&rig.provider).iter().all(|call| !holds(call, "private system prompt")));
}

async fn with_separate_summarizer(dialect: Api) -> (Provider, Provider, Server, tempfile::TempDir) {
    let (provider, other) =
        (Provider::with_window(16_000).await.unwrap(), Provider::with_window(64_000).await.unwrap());
    let config = format!(
        "{}[upstreams.cheap]\nurl = \"{}\"\n[summarizer]\nmodel = \"cheap/small\"\napi_key_env = \"CHEAP\"\ndialect = \"{}\"",
        window(16_000),
        other.url(),
        dialect.to_string().to_lowercase()
    );
    let home = tempfile::tempdir().unwrap();
    let server =
        Server::start_with(home.path(), &provider.url(), &config, |c| _ = c.env("CHEAP", SUMMARIZER_KEY)).await;
    (provider, other, server, home)
}

#[tokio::test]
async fn a_separate_summarizer_gets_its_own_key_and_never_the_agents() {
    for dialect in Api::ALL {
        let (provider, other, server, _home) = with_separate_summarizer(dialect).await;
        let mut agent = Agent::new(script(60), Api::Anthropic, server.url(), Style::default());
        agent.key = Some(KEY.into());
        play_to_compaction(&mut agent).await;
        let seen_by = |provider: &Provider| {
            let others = provider.other_calls().into_iter().map(|call| call.headers);
            format!("{:?}", provider.calls().into_iter().map(|call| call.headers).chain(others).collect::<Vec<_>>())
        };
        assert!(seen_by(&other).contains(SUMMARIZER_KEY) && !seen_by(&other).contains(KEY), "{dialect}");
        assert!(!seen_by(&provider).contains(SUMMARIZER_KEY));
        assert!(other.calls()[0].api == dialect && holds(&last_request(&provider), "(summary 1)"), "{dialect}");
    }
}

#[tokio::test]
async fn a_web_page_cannot_spend_the_summarizers_key() {
    for header in [("origin", "https://page.example"), ("host", "rebound.example:8787")] {
        let (provider, other, server, _home) = with_separate_summarizer(Api::Chat).await;
        let mut agent = Agent::new(script(60), Api::Chat, server.url(), Style::default());
        agent.headers.push((header.0.into(), header.1.into()));
        agent.skip(30);
        turn(&mut agent).await;
        assert!(other.calls().is_empty() && other.other_calls().is_empty() && !summaries(&provider).is_empty());
    }
}

#[tokio::test]
async fn the_summarizers_key_is_spent_only_for_a_caller_whom_the_upstream_has_accepted() {
    let (provider, other, server, _home) = with_separate_summarizer(Api::Chat).await;
    let mut agent = Agent::new(script(120), Api::Chat, server.url(), Style::default());
    agent.skip(30);
    for (key, status) in [(KEY, 200), ("a-strangers-key", 401), ("a-strangers-key", 401)] {
        agent.key = Some(key.into());
        if status == 401 {
            provider.push_fault(Fault::Error(401, "Incorrect API key provided.".into()));
            agent.skip(30);
        }
        let bought = other.calls().len();
        assert_eq!(agent.send().await.unwrap().status, status);
        server.settled().await;
        assert_eq!(other.calls().len() > bought, status == 200, "{key}");
    }
}
