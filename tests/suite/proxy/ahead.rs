//! A request that will not be changed goes upstream as it arrives, and is whole there only once it has been read.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use plimsoll::compact::{Command, QueuedCommand};
use plimsoll::store::{Repository, Sqlite};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::kit::*;

const WINDOW: u64 = 100_000;

/// What has reached the upstream of one model call.
#[derive(Clone, Default)]
struct Arrival {
    bytes: Vec<u8>,
    /// Whether it came whole. `None` while it is open.
    is_whole: Option<bool>,
}

#[derive(Clone, Default)]
struct Upstream {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    /// The next call is turned away after so many bytes, as one that has not been processed.
    refuses_after: Arc<Mutex<Option<usize>>>,
}

impl Upstream {
    async fn answer(self, mut request: http::Request<Incoming>) -> Result<String, h2::Error> {
        if !request.uri().path().ends_with("/chat/completions") {
            return Ok("{}".into());
        }
        let nth = {
            let mut all = self.arrivals.lock().unwrap();
            all.push(Arrival::default());
            all.len() - 1
        };
        // The server drops a call whose connection breaks, so a task of its own reads it.
        let read = tokio::spawn(async move {
            let is_whole = loop {
                let Some(frame) = request.body_mut().frame().await else { break true };
                let Ok(frame) = frame else { break false };
                let bytes = &mut self.arrivals.lock().unwrap()[nth].bytes;
                bytes.extend(frame.into_data().unwrap());
                if self.refuses_after.lock().unwrap().take_if(|most| bytes.len() >= *most).is_some() {
                    break false;
                }
            };
            self.arrivals.lock().unwrap()[nth].is_whole = Some(is_whole);
            (is_whole, request)
        });
        let reply = json!({"choices": [{"message": {"content": "Noted."}, "finish_reason": "stop"}]});
        read.await.unwrap().0.then(|| reply.to_string()).ok_or(h2::Reason::REFUSED_STREAM.into())
    }

    async fn until(&self, condition: impl Fn(&[Arrival]) -> bool) -> Vec<Arrival> {
        soon(async {
            while !condition(&self.arrivals.lock().unwrap()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
        self.arrivals.lock().unwrap().clone()
    }

    /// For each call, once all have ended, whether it came whole.
    async fn outcomes(&self) -> Vec<bool> {
        let all = self.until(|all| all.iter().all(|arrival| arrival.is_whole.is_some())).await;
        all.iter().flat_map(|arrival| arrival.is_whole).collect()
    }
}

/// A conversation of 150 KB that the proxy has passed once.
struct Known {
    upstream: Upstream,
    server: Server,
    chat: Chat,
    home: TempDir,
}

impl Known {
    async fn start(is_http2: bool) -> Self {
        Self::start_with(is_http2, "").await
    }

    async fn start_with(is_http2: bool, more: &str) -> Self {
        let (upstream, home) = (Upstream::default(), tempfile::tempdir().unwrap());
        let (ours, mut config) = (upstream.clone(), format!("[summarizer]\nmode = \"none\"\n{more}{}", window(WINDOW)));
        let url = if is_http2 {
            let (port, certificate) = https_upstream(move |request| ours.clone().answer(request)).await;
            std::fs::write(home.path().join("ca.pem"), certificate).unwrap();
            config.insert_str(0, "ca_file = \"ca.pem\"\n");
            format!("https://localhost:{port}")
        } else {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let answer = move |request| {
                let answer = ours.clone().answer(request);
                async { http::Response::new(plimsoll::net::whole(answer.await.unwrap_or_default())) }
            };
            let limits = plimsoll::config::Config::parse("").unwrap().limits;
            tokio::spawn(plimsoll::net::listen(listener, limits, std::future::pending(), answer));
            url
        };
        let server = Server::start(home.path(), &url, &config).await;
        let chat = Chat::new(&server.url(), Api::Chat, &Style::default().model, json!({}));
        let mut known = Self { upstream, server, chat, home };
        (0..40).for_each(|_| known.grow(700));
        known.chat.talk(10).await;
        known.upstream.arrivals.lock().unwrap().clear();
        known
    }

    fn grow(&mut self, tokens: u64) {
        let turn = self.chat.items().len() as u64;
        self.chat.add("user", &prose(turn, tokens));
        self.chat.add("assistant", "Noted.");
    }

    /// The next request's body, which ends in a line break.
    fn next(&mut self) -> String {
        self.chat.add("user", "Go on.");
        format!("{}\n", self.chat.body)
    }

    /// Sends all of `body` but its last bytes.
    async fn begin(&self, body: &str, withheld: usize) -> TcpStream {
        let mut stream = TcpStream::connect(&self.server.address).await.unwrap();
        let head = format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body[..body.len() - withheld]).as_bytes()).await.unwrap();
        stream
    }

    async fn has_arrived(&self, bytes: usize) -> Arrival {
        self.upstream.until(|all| all.first().is_some_and(|first| first.bytes.len() >= bytes)).await.remove(0)
    }

    /// Through the store alone, as another process would.
    async fn order_a_compaction(&self) {
        let store = Repository::new(Arc::new(Sqlite::new(&self.home.path().join("data"))), STUCK);
        let id = soon(async {
            loop {
                if let Some(id) = store.conversations("").await.unwrap().pop() {
                    break id;
                }
            }
        });
        let id = id.await;
        let command = QueuedCommand { steer: Command::Compact { instructions: String::new() }, branch: None };
        store.add_command(id, &command).await.unwrap();
    }
}

/// Sends the line break, and returns the action that the successful reply names.
async fn finish(mut stream: TcpStream) -> String {
    stream.write_all(b"\n").await.unwrap();
    let head = read_until(&mut stream, "\r\n\r\n").await;
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("x-plimsoll-tokens"), "{head}");
    head.lines().find_map(|line| line.strip_prefix("x-plimsoll-action: ")).unwrap().into()
}

/// Long enough for a request to go ahead, if it were going to.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}

#[tokio::test]
async fn a_request_far_below_its_line_reaches_the_provider_as_it_arrives_but_for_its_closing_brace() {
    for is_http2 in [false, true] {
        let mut known = Known::start(is_http2).await;
        let body = known.next();
        let mut stream = known.begin(&body, 101).await;
        known.has_arrived(100_000).await;
        for byte in body[body.len() - 101..body.len() - 1].bytes() {
            stream.write_all(&[byte]).await.unwrap();
        }
        pause().await;
        assert!(body.as_bytes()[..body.len() - 2].starts_with(&known.has_arrived(0).await.bytes));
        assert_eq!(finish(stream).await, "pass");
        assert_eq!(known.upstream.outcomes().await, [true]);
        assert!(known.has_arrived(0).await.bytes == body.as_bytes());
    }
}

#[tokio::test]
async fn nothing_goes_ahead_of_a_request_that_could_reach_a_line_or_that_a_command_or_checkpoint_waits_for() {
    for is_ordered in [false, true] {
        let mut known = Known::start(false).await;
        match is_ordered {
            true => known.order_a_compaction().await,
            false => (0..100).for_each(|_| known.grow(1_000)),
        }
        for expected in ["compact", "reuse"] {
            let body = known.next();
            let stream = known.begin(&body, 1).await;
            pause().await;
            assert_eq!(finish(stream).await, expected);
        }
        assert_eq!(known.upstream.outcomes().await, [true, true]);
    }
}

#[tokio::test]
async fn a_command_given_during_the_upload_is_obeyed_and_what_went_ahead_is_broken_off() {
    for is_http2 in [false, true] {
        let mut known = Known::start(is_http2).await;
        let body = known.next();
        let stream = known.begin(&body, 1).await;
        known.has_arrived(100_000).await;
        known.order_a_compaction().await;
        assert_eq!(finish(stream).await, "compact");
        let arrivals = known.upstream.until(|all| all.iter().all(|arrival| arrival.is_whole.is_some())).await;
        let is_json = |arrival: &Arrival| serde_json::from_slice::<Value>(&arrival.bytes).is_ok();
        assert_eq!(arrivals.iter().map(is_json).collect::<Vec<_>>(), [false, true]);
        assert_eq!(known.upstream.outcomes().await, [false, true]);
    }
}

#[tokio::test]
async fn a_request_that_was_broken_off_does_not_go_ahead_when_it_is_retried() {
    let mut known = Known::start(false).await;
    let body = known.next().replace("}\n", ",\n");
    for _ in 0..3 {
        let mut stream = known.begin(&body, 1).await;
        pause().await;
        stream.write_all(b"\n").await.unwrap();
        assert!(read_until(&mut stream, "\r\n\r\n").await.contains("x-plimsoll-action: bypass"));
    }
    assert_eq!(known.upstream.outcomes().await, [false, true, true, true]);
}

#[tokio::test]
async fn the_time_of_an_upload_is_not_held_against_the_provider() {
    let mut known = Known::start_with(false, "[limits]\nidle_timeout = \"2s\"\n").await;
    let body = known.next();
    let stream = known.begin(&body, 1).await;
    known.has_arrived(100_000).await;
    tokio::time::sleep(Duration::from_millis(2_200)).await;
    assert_eq!(finish(stream).await, "pass");
    assert_eq!(known.upstream.outcomes().await, [true]);
}

#[tokio::test]
async fn a_client_that_hangs_up_leaves_the_provider_no_whole_request() {
    let mut known = Known::start(false).await;
    let body = known.next();
    let stream = known.begin(&body, 1).await;
    known.has_arrived(100_000).await;
    drop(stream);
    assert_eq!(known.upstream.outcomes().await, [false]);
}

#[tokio::test]
async fn a_request_that_the_provider_turns_away_unprocessed_is_sent_anew_however_far_it_had_got() {
    for (is_http2, unread) in [(false, 50_000), (true, 50_000), (true, 0)] {
        let mut known = Known::start(is_http2).await;
        let body = known.next();
        *known.upstream.refuses_after.lock().unwrap() = Some(body.len() - unread);
        let stream = known.begin(&body, 1).await;
        known.has_arrived(body.len() - 50_000).await;
        pause().await;
        assert_eq!(finish(stream).await, "pass");
        assert_eq!(known.upstream.outcomes().await, [false, true]);
        assert!(known.upstream.arrivals.lock().unwrap()[1].bytes == body.as_bytes());
    }
}
