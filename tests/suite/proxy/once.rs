//! Once: one summary for each compaction.

use futures_util::future::join_all;

use crate::kit::*;

fn over_the_line(url: String) -> Agent {
    let mut agent = Agent::new(script(60), Api::Chat, url, Style::default());
    agent.skip(30);
    agent
}

#[tokio::test]
async fn concurrent_requests_share_one_summary_and_one_checkpoint() {
    let rig = known(16_000, "").await;
    let (agent, gate) = (over_the_line(rig.url()), rig.provider.summary_gate());
    gate.close();
    let release = async {
        soon(rig.until(|| rig.proxy.summaries().1 == 8)).await;
        gate.open();
    };
    let (responses, ()) = tokio::join!(join_all((0..8).map(|_| agent.send())), release);
    assert!(responses.into_iter().all(|response| response.unwrap().is_ok()));
    let sent = requests(&rig.provider);
    assert!(sent.iter().all(|call| call.body == sent[0].body && holds(call, "(summary 1)")));
    assert_eq!((summaries(&rig.provider).len(), events(&rig, "compaction_complete").await.len()), (1, 1));
}

#[tokio::test]
async fn a_job_outlives_its_request_and_the_retry_joins_it() {
    let rig = known(16_000, "").await;
    let (agent, gate) = (over_the_line(rig.url()), rig.provider.summary_gate());
    gate.close();
    tokio::select! {
        _ = agent.send() => panic!("the request was to wait"),
        () = gate.wait_held(1) => {}
    }
    soon(rig.until(|| rig.proxy.summaries() == (1, 0))).await;
    let release = async {
        soon(rig.until(|| rig.proxy.summaries() == (1, 1))).await;
        gate.open();
    };
    assert_eq!(action(&tokio::join!(agent.send(), release).0.unwrap()), "compact");
    assert!(summaries(&rig.provider).len() == 1 && holds(&last_request(&rig.provider), "(summary 1)"));
}

#[tokio::test]
async fn a_draft_survives_a_kill_and_is_adopted_without_a_new_summary() {
    let (provider, home) = (Provider::with_window(32_000).await.unwrap(), tempfile::tempdir().unwrap());
    let config = window(32_000) + "proactive_threshold_percent = 60";
    let mut server = Server::start(home.path(), &provider.url(), &config).await;
    let mut agent = Agent::new(script(90), Api::Chat, server.url(), Style::default());
    provider.summary_gate().close();
    while provider.summary_gate().held() == 0 {
        turn(&mut agent).await;
    }
    provider.summary_gate().open();
    server.logged("summary_ended").await;
    drop(server);

    let server = Server::start(home.path(), &provider.url(), &config).await;
    agent.base_url = server.url();
    assert_eq!((action(&turn(&mut agent).await), summaries(&provider).len()), ("compact", 1));
}

#[tokio::test]
async fn processes_that_share_a_data_folder_share_their_summaries() {
    let (provider, home) = (Provider::with_window(16_000).await.unwrap(), tempfile::tempdir().unwrap());
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(Server::start(home.path(), &provider.url(), &window(16_000)).await);
    }
    let mut agent = Agent::new(script(120), Api::Anthropic, "", demanding());
    let mut compacted = 0;
    while !agent.is_done() {
        agent.base_url = servers[agent.turn() % 3].url();
        compacted += usize::from(action(&turn(&mut agent).await) == "compact");
    }
    assert_eq!((refusals(&provider), cache_breaks(&provider)), (vec![], compacted));
    // The last summary may not have been adopted yet, and a request may cut further instead of waiting for one.
    let written = summaries(&provider).len();
    assert!((3..=compacted + 1).contains(&written), "{written} for {compacted}");
}
