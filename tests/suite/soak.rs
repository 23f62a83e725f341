//! A bounded soak on loopback, and how the cost of a request grows with its history. Both read `/proc`.
//!
//! `cargo test --release --test suite soak -- --ignored --nocapture --test-threads 1`

use std::time::Instant;

use crate::kit::*;
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const STREAMS: usize = 1_000;
const ROUNDS: usize = 100;

fn mebibytes(server: &Server, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn cpu_ms(server: &Server) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.child.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes"]
async fn a_thousand_streams_and_a_hundred_thousand_requests_lose_nothing_with_flat_memory() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let provider = Provider::start(Options { keep_bodies: false, ..sized(64_000) }).await.unwrap();
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(home.path(), &provider.url(), &window(64_000)).await;
    let shape = Shape { turns: 4, result_bytes: 50..=200, max_calls: 1 };
    let client = Agent::new(Conversation::default(), Api::Chat, server.url(), streaming());

    let first = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    let last =
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":500}}\n\ndata: [DONE]\n\n";
    let mut memory = Vec::new();
    for round in 0..ROUNDS {
        // Every request is of a new conversation, so that each of the proxy's memos is filled to its bound.
        let agents = (0..STREAMS).map(|nth| {
            let mut agent = client.clone();
            *agent.conversation_mut() = Conversation::generate((round * STREAMS + nth) as u64, &shape);
            agent.skip(2);
            agent
        });
        // No stream ends until all are open.
        let gate = Gate::closed();
        (0..STREAMS).for_each(|_| {
            provider.push_fault(Fault::stream([Chunk::data(first), Chunk::Wait(gate.clone()), Chunk::data(last)]))
        });
        let sending: Vec<_> = agents.map(|agent| tokio::spawn(async move { agent.send().await })).collect();
        soon(gate.wait_held(STREAMS)).await;
        memory.push(mebibytes(&server, "VmRSS"));
        gate.open();
        for response in join_all(sending).await {
            assert_eq!(response.unwrap().unwrap().text(), format!("{first}{last}"));
        }
    }
    println!(
        "{} requests; MiB at each tenth: {:.0?}",
        provider.calls().len(),
        memory.iter().skip(9).step_by(10).collect::<Vec<_>>()
    );
    let peak = |rounds: &[f64]| rounds.iter().copied().fold(0.0, f64::max);
    assert!(
        provider.calls().len() == STREAMS * ROUNDS && peak(&memory[ROUNDS / 2..]) < peak(&memory[..ROUNDS / 2]) * 1.15
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute"]
async fn memory_grows_no_faster_than_the_history() {
    let mut costs = Vec::new();
    for turns in [1_800, 18_000] {
        let (provider, home) = (Provider::with_window(200_000).await.unwrap(), tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &(window(200_000) + "max_wait = \"10m\"")).await;
        let mut agent = Agent::new(script(turns + 30), Api::Chat, server.url(), Style::default());
        turn(&mut agent).await;
        let (idle, idle_cpu) = (mebibytes(&server, "VmHWM"), cpu_ms(&server));
        agent.skip(turns);
        let (megabytes, started) = (agent.body().len() as f64 / 1e6, Instant::now());
        assert!(agent.step().await.unwrap().is_ok());
        let (cold_ms, cold_cpu) = (started.elapsed().as_millis(), cpu_ms(&server));
        agent.play_to(agent.turn() + 20).await.unwrap();
        let (warm_cpu, grown) = ((cpu_ms(&server) - cold_cpu) / 20.0, mebibytes(&server, "VmHWM") - idle);
        let cold_cpu = cold_cpu - idle_cpu;
        println!(
            "{megabytes:.1} MB: first sight {cold_ms} ms ({cold_cpu:.0} ms CPU), then {warm_cpu:.0} ms CPU a request; peak +{grown:.0} MiB"
        );
        costs.push(grown / megabytes);
    }
    assert!(costs[1] <= costs[0] * 1.1, "{costs:?}");
}
