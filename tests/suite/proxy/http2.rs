//! An HTTP/2 upstream's limits on one connection are not the agent's problem.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use tokio::sync::Barrier;

use crate::kit::*;

async fn before((port, certificate): (u16, String), home: &tempfile::TempDir) -> (Server, Agent) {
    std::fs::write(home.path().join("ca.pem"), certificate).unwrap();
    let config = format!("ca_file = \"ca.pem\"\n{}", window(200_000));
    let server = Server::start(home.path(), &format!("https://localhost:{port}"), &config).await;
    let agent = Agent::new(script(1), Api::Chat, server.url(), Style::default());
    (server, agent)
}

fn is_model_call<B>(request: &http::Request<B>) -> bool {
    request.uri().path().ends_with("/chat/completions")
}

#[tokio::test]
async fn more_replies_are_under_way_than_one_connection_allows() {
    const REPLIES: usize = 200;
    let (all_open, home) = (Arc::new(Barrier::new(REPLIES)), tempfile::tempdir().unwrap());
    let upstream = https_upstream(move |request| {
        let all_open = Arc::clone(&all_open);
        async move {
            if is_model_call(&request) {
                all_open.wait().await;
            }
            Ok("{}".into())
        }
    });
    let (_server, agent) = before(upstream.await, &home).await;
    let replies = soon(join_all((0..REPLIES).map(|_| agent.send()))).await;
    assert!(replies.into_iter().all(|reply| reply.unwrap().status == 200));
}

#[tokio::test]
async fn only_a_request_that_was_provably_not_processed_is_sent_again() {
    for (reason, failures, expected) in [
        (h2::Reason::REFUSED_STREAM, 2, (200, 3)),
        (h2::Reason::REFUSED_STREAM, 99, (502, 4)),
        (h2::Reason::INTERNAL_ERROR, 1, (502, 1)),
    ] {
        let (calls, home) = (Arc::new(AtomicUsize::new(0)), tempfile::tempdir().unwrap());
        let counted = Arc::clone(&calls);
        let upstream = https_upstream(move |request| {
            let fails = is_model_call(&request) && counted.fetch_add(1, Ordering::SeqCst) < failures;
            async move { if fails { Err(reason.into()) } else { Ok("{}".into()) } }
        });
        let (_server, agent) = before(upstream.await, &home).await;
        let status = soon(agent.send()).await.unwrap().status;
        assert_eq!((status, calls.load(Ordering::SeqCst)), expected, "{reason}");
    }
}
