//! What automatic recall costs: the same requests go to a Plimsoll with it and to one without.

use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use plimsoll::sim::Api;
use serde_json::{Value, json};

use crate::proxies::Proxy;
use crate::wire::Client;
use crate::{Field, KEEP_RECENT, figure, heading, spread, traffic};

const COMPACT: &str = "x-plimsoll-compact: \r\n";
const CONVERSATIONS: usize = 10;
const QUESTIONS: usize = 20;
/// The words of a question. They are taken from a tool result, so that something always matches.
const WORDS: usize = 8;
/// Lets what one proxy does after its reply end before the next is timed.
const PAUSE: Duration = Duration::from_millis(3);

/// The first has recall, and the second has not.
fn proxies(field: &Field) -> [Proxy; 2] {
    ["", "[recall]\nauto = false\n"].map(|more| Proxy::plimsoll_with(field.upstream, KEEP_RECENT, more))
}

pub fn latency(field: &Field) {
    heading(&["History of 2 MB", "Without recall", "Recall adds", "Requests with a recall"]);
    let generated = (0..CONVERSATIONS).map(|_| traffic::unseen(Api::Chat, 2_000_000));
    questions(field, "Generated", generated);
    if let Some(real) = traffic::real() {
        questions(field, "Real", (0..CONVERSATIONS).map(|_| traffic::copy_of(&real, 2_000_000).next().unwrap()));
    }
}

/// Each history is compacted. Then its user asks about a removed result on every turn.
fn questions(field: &Field, label: &str, histories: impl Iterator<Item = Bytes>) {
    let (proxies, mut random) = (proxies(field), fastrand::Rng::with_seed(1));
    let mut clients = proxies.each_ref().map(|proxy| Client::connect(proxy.port));
    let (mut without, mut added, mut first) = (Vec::new(), Vec::new(), Vec::new());
    for mut body in histories.map(|body| serde_json::from_slice::<Value>(&body).unwrap()) {
        let messages = body["messages"].as_array().unwrap();
        let results = messages[..messages.len() / 2].iter().filter(|message| message["role"] == "tool");
        let words: Vec<String> =
            results.flat_map(|result| result["content"].as_str().unwrap().split_whitespace()).map(Into::into).collect();
        for (client, proxy) in clients.iter_mut().zip(&proxies) {
            client.post(Api::Chat, COMPACT, body.to_string().as_bytes());
            proxy.await_idle();
        }
        for turn in 0..QUESTIONS {
            let about = words[random.usize(..words.len() - WORDS)..][..WORDS].join(" ");
            let messages = body["messages"].as_array_mut().unwrap();
            messages.push(json!({"role": "assistant", "content": "The work goes on."}));
            messages.push(json!({"role": "user", "content": format!("Where did we see {about}?")}));
            let (body, mut ms) = (body.to_string(), [0.0; 2]);
            for way in if random.bool() { [0, 1] } else { [1, 0] } {
                sleep(PAUSE);
                ms[way] = clients[way].post(Api::Chat, "", body.as_bytes()).ms;
            }
            without.push(ms[1]);
            added.push(ms[0] - ms[1]);
            first.extend(added.last().filter(|_| turn == 0));
        }
    }
    let recalls = proxies[0].log().matches(" recall ").count();
    println!("| {label} | {} | {} | {recalls} of {} |", spread(&without), spread(&added), added.len());
    println!("| {label}, first question after the compaction | | {} | |", spread(&first));
}

/// New processes are given 100 conversations of 400 KB, each of which is compacted and indexed.
pub fn memory(field: &Field) {
    heading(&["100 compacted conversations of 400 KB", "Resident MiB"]);
    let proxies = proxies(field);
    let mut clients = proxies.each_ref().map(|proxy| Client::connect(proxy.port));
    for _ in 0..100 {
        let body = traffic::unseen(Api::Chat, 400_000);
        clients.iter_mut().for_each(|client| drop(client.post(Api::Chat, COMPACT, &body)));
        proxies[0].await_idle();
    }
    println!("| Indexed | {} |\n| Not indexed | {} |", figure(proxies[0].mebibytes()), figure(proxies[1].mebibytes()));
}
