//! Recall by meaning, against a server whose vectors know one pair of synonyms. `tests/local.sh` has real models.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use crate::kit::*;

#[derive(Default)]
struct Seen {
    /// The headers and the texts of each call.
    calls: Vec<(String, Vec<String>)>,
    hangs: bool,
}

async fn embedding_server() -> (String, Arc<Mutex<Seen>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Seen>>::default());
    let state = Arc::clone(&seen);
    let answer = move |request: http::Request<Incoming>| {
        let seen = Arc::clone(&state);
        async move {
            assert_eq!(request.uri().path(), "/v1/embeddings");
            let headers = format!("{:?}", request.headers());
            let body: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
            let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
            let vector =
                |text: &String| if text.contains("hound") || text.contains("dog") { [1.0, 0.0] } else { [0.0, 1.0] };
            let data: Vec<Value> =
                texts.iter().zip(0..).map(|(it, index)| json!({"index": index, "embedding": vector(it)})).collect();
            seen.lock().calls.push((headers, texts));
            if seen.lock().hangs {
                std::future::pending::<()>().await;
            }
            Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from(json!({"data": data}).to_string()))))
        }
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = hyper::service::service_fn(answer.clone());
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    (url, seen)
}

#[tokio::test]
async fn a_paraphrase_is_found_with_one_call_and_a_dead_server_leaves_recall_by_words() {
    let ((url, seen), provider) = (embedding_server().await, Provider::with_window(8_000).await.unwrap());
    let config = format!("{}[upstreams.near]\nurl = \"{url}\"\n[recall]\nembeddings = \"near/tiny\"", window(8_000));
    let home = tempfile::tempdir().unwrap();
    let mut server = Server::start(home.path(), &provider.url(), &config).await;
    let mut chat = Chat::new(&server.url(), Api::Chat, "sim-model", json!({}));
    chat.say("Hello.", "Hi.").await;
    chat.say("Go on.", &format!("{}.\n\nThe hound answers to Biscuit.\n\n{}.", prose(1, 200), prose(2, 200))).await;
    for _ in 0..40 {
        chat.talk(300).await;
    }
    // Vectors are made in the background, so the first questions may come too early.
    for attempt in 0.. {
        chat.say(&format!("What is my dog called? ({attempt})"), "Well.").await;
        if holds(&last_request(&provider), "Biscuit") {
            break;
        }
        assert!(attempt < 200);
        chat.items().truncate(84);
    }
    let asked = |seen: &Seen| seen.calls.iter().filter(|(_, texts)| *texts == ["Who is Biscuit?"]).count();
    seen.lock().hangs = true;
    chat.items().truncate(84);
    chat.say("Who is Biscuit?", "Well.").await;
    assert!(holds(&last_request(&provider), "answers to Biscuit") && asked(&seen.lock()) <= 1);
    assert_eq!(server.logged("embedding_failed").await["problem"], "it did not answer in time");
    assert!(seen.lock().calls.iter().all(|(headers, _)| !headers.contains("authorization")));
}
