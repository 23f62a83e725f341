//! Both ends of the wire, on blocking sockets so that they add as little as possible: a client and a fixed upstream.

use std::io::{BufRead, BufReader, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use memchr::memmem;
use plimsoll::sim::Api;
use serde_json::json;

/// A stream has so many events, this far apart. Each holds the time at which it was written.
const EVENTS: usize = 100;
const GAP: Duration = Duration::from_millis(2);
const STAMP: &str = "@@";
/// In a request, the milliseconds that the upstream should take. In the reply, those that it took.
pub const THINK: &str = "x-think";
/// As [`THINK`], for summary calls alone.
pub const THINK_OF_SUMMARY: &str = "x-think-of-summary";
/// The id of a tool call that the upstream should answer with.
pub const CALL: &str = "x-call";
/// It has to pass for a summary. After a digest, every few requests would start another job beside those measured.
const SUMMARY: &str = concat!(
    r"## Goal\nThe user wants the work that was asked for to be finished.\n",
    r"## Progress\nSeveral steps are done, and none is blocked.\n",
    r"## Next Steps\nGo on from the most recent step."
);
pub const BYPASS: &str = "x-plimsoll-bypass: 1\r\n";

pub static SUMMARY_CALLS: AtomicUsize = AtomicUsize::new(0);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Client(BufReader<TcpStream>);

/// What came back, and how soon, in milliseconds.
#[derive(Default)]
pub struct Answer {
    pub ms: f64,
    pub first_event_ms: f64,
    /// For each event of a stream, the time from the upstream to the client.
    pub delays_ms: Vec<f64>,
    /// Empty for a stream.
    pub body: Vec<u8>,
    head: String,
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        self.head.starts_with("HTTP/1.1 200")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.head, name)
    }
}

impl Client {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// `more` is further header lines. Anything but a 200 ends the benchmark.
    pub fn post(&mut self, api: Api, more: &str, body: &[u8]) -> Answer {
        let answer = self.try_post(api, more, body);
        assert!(answer.is_ok(), "{}{}", answer.head, String::from_utf8_lossy(&answer.body));
        answer
    }

    pub fn get(&mut self, path: &str) -> Answer {
        let started = Instant::now();
        self.0.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).unwrap();
        let answer = self.read_answer(started);
        assert!(answer.is_ok(), "{}", answer.head);
        answer
    }

    pub fn try_post(&mut self, api: Api, more: &str, body: &[u8]) -> Answer {
        let head = format!(
            "POST {} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer sk-made-up\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n{more}\r\n",
            api.path("", false),
            body.len()
        );
        let mut pieces = &mut [IoSlice::new(head.as_bytes()), IoSlice::new(body)][..];
        let started = Instant::now();
        while !pieces.is_empty() {
            let written = self.0.get_mut().write_vectored(pieces).unwrap();
            IoSlice::advance_slices(&mut pieces, written);
        }
        self.read_answer(started)
    }

    fn read_answer(&mut self, started: Instant) -> Answer {
        let mut answer = Answer { head: read_head(&mut self.0), ..Answer::default() };
        match header(&answer.head, "content-length") {
            Some(length) => read_body(&mut self.0, length, &mut answer.body),
            None => self.read_events(&mut answer, started),
        }
        answer.ms = ms(started.elapsed()) - answer.header(THINK).map_or(0.0, |took| took.parse().unwrap());
        answer
    }

    fn read_events(&mut self, answer: &mut Answer, started: Instant) {
        let mut line = String::new();
        while line != "0\r\n" {
            line.clear();
            assert!(self.0.read_line(&mut line).unwrap() > 0, "the stream broke off");
            if let Some(written) = line.split(STAMP).nth(1) {
                answer.delays_ms.push(ms(EPOCH.elapsed() - Duration::from_nanos(written.parse().unwrap())));
                if answer.delays_ms.len() == 1 {
                    answer.first_event_ms = ms(started.elapsed());
                }
            }
        }
        self.0.read_line(&mut line).unwrap();
    }
}

/// Starts an upstream that reads each request whole and answers at once. Returns its port.
pub fn upstream() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(thread::spawn(|| serve(stream)))));
    port
}

fn serve(stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut stream, mut body) = (BufReader::new(stream), Vec::new());
    loop {
        let head = read_head(&mut stream);
        if head.is_empty() {
            return Ok(());
        }
        read_body(&mut stream, header(&head, "content-length").unwrap_or("0"), &mut body);
        // Usage is needed for anchors. It is not the true count, but it grows like one.
        let tokens = body.len() / 4;
        let ends = [&body[..body.len().min(200)], &body[body.len().saturating_sub(2_000)..]];
        if ends.iter().any(|end| memmem::find(end, br#""stream":true"#).is_some()) {
            write_events(stream.get_mut(), tokens)?;
            continue;
        }
        let is_summary = header(&head, "x-plimsoll-purpose") == Some("summary");
        SUMMARY_CALLS.fetch_add(is_summary.into(), Ordering::Relaxed);
        let text = if is_summary { SUMMARY } else { "The work goes on." };
        let calls = header(&head, CALL).filter(|_| !is_summary).map_or_else(String::new, |id| {
            format!(
                r#","tool_calls":[{{"id":"{id}","type":"function","function":{{"name":"read","arguments":"{{}}"}}}}]"#
            )
        });
        let reply = if head.starts_with("POST /v1/messages") {
            format!(
                r#"{{"id":"msg_1","type":"message","role":"assistant","model":"claude-sonnet-4-5","content":[{{"type":"text","text":"{text}"}}],"stop_reason":"end_turn","usage":{{"input_tokens":{tokens},"output_tokens":5}}}}"#
            )
        } else {
            format!(
                r#"{{"id":"chatcmpl-1","object":"chat.completion","created":1,"model":"gpt-4.1","choices":[{{"index":0,"message":{{"role":"assistant","content":"{text}"{calls}}},"finish_reason":"stop"}}],"usage":{{"prompt_tokens":{tokens},"completion_tokens":5,"total_tokens":{}}}}}"#,
                tokens + 5
            )
        };
        let started = Instant::now();
        let wish = header(&head, if is_summary { THINK_OF_SUMMARY } else { THINK });
        wish.into_iter().for_each(|wish| thread::sleep(Duration::from_millis(wish.parse().unwrap())));
        let (took, length) = (ms(started.elapsed()), reply.len());
        let fields = format!("content-type: application/json\r\ncontent-length: {length}\r\n{THINK}: {took}");
        stream.get_mut().write_all(format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{reply}").as_bytes())?;
    }
}

fn write_events(stream: &mut TcpStream, tokens: usize) -> std::io::Result<()> {
    let chunk = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
    let event = |choice: &str, usage: &str| {
        chunk(&format!(
            r#"{{"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"gpt-4.1","choices":[{{"index":0,{choice}}}]{usage}}}"#
        ))
    };
    let mut head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    for _ in 0..EVENTS {
        let delta = format!(r#""delta":{{"content":"{STAMP}{}{STAMP}"}}"#, EPOCH.elapsed().as_nanos());
        stream.write_all((std::mem::take(&mut head).to_owned() + &event(&delta, "")).as_bytes())?;
        thread::sleep(GAP);
    }
    let usage = json!({"prompt_tokens": tokens, "completion_tokens": EVENTS, "total_tokens": tokens + EVENTS});
    let last = event(r#""delta":{},"finish_reason":"stop""#, &format!(r#","usage":{usage}"#));
    stream.write_all((last + &chunk("[DONE]") + "0\r\n\r\n").as_bytes())
}

/// Empty if the connection has ended.
fn read_head(stream: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).is_ok_and(|length| length > 0) {}
    head
}

fn read_body(stream: &mut impl Read, length: &str, body: &mut Vec<u8>) {
    body.resize(length.parse().unwrap(), 0);
    stream.read_exact(body).unwrap();
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
