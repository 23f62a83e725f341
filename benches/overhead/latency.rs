//! One request at a time. The same body goes every way, in random order, and a figure is the difference from direct.

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use plimsoll::sim::Api;
use xxhash_rust::xxh3::xxh3_128;

use crate::proxies::{Proxy, Terminator};
use crate::wire::{Answer, BYPASS, CALL, Client, THINK, ms};
use crate::{Field, KEEP_RECENT, SIZES, figure, heading, quantile, spread, traffic};

/// Lets what one proxy does after its reply end before the next is timed.
const PAUSE: Duration = Duration::from_millis(1);
/// The columns.
const DIRECT: usize = 0;
const NGINX: usize = 1;
const PLIMSOLL: usize = 2;
const LITELLM: usize = 3;

/// One open connection for each column.
struct Ways<'a> {
    clients: Vec<Client>,
    field: &'a Field,
    order: fastrand::Rng,
}

impl<'a> Ways<'a> {
    fn new(field: &'a Field, plimsoll: &Proxy) -> Self {
        let ports = [field.upstream].into_iter().chain(field.with(plimsoll).into_iter().map(|proxy| proxy.port));
        Self::to(field, ports)
    }

    fn to(field: &'a Field, ports: impl IntoIterator<Item = u16>) -> Self {
        Self { clients: ports.into_iter().map(Client::connect).collect(), field, order: fastrand::Rng::with_seed(1) }
    }

    fn send(&mut self, api: Api, more: &str, body: &[u8], with_litellm: bool) -> Vec<Answer> {
        let mut order: Vec<usize> = (0..if with_litellm { self.clients.len() } else { LITELLM }).collect();
        let mut answers: Vec<Answer> = order.iter().map(|_| Answer::default()).collect();
        self.order.shuffle(&mut order);
        for way in order {
            sleep(PAUSE);
            answers[way] = self.clients[way].post(api, more, body);
            self.field.litellm.iter().filter(|_| way == LITELLM).for_each(Proxy::await_idle);
        }
        assert_eq!(answers[PLIMSOLL].header("x-plimsoll-tokens").is_some(), more != BYPASS, "counted or not");
        answers
    }
}

/// The direct time, and for each proxy what it added to that.
#[derive(Default)]
struct Added([Vec<f64>; 4]);

impl Added {
    fn push(&mut self, answers: &[Answer], time: impl Fn(&Answer) -> f64) {
        for (way, answer) in answers.iter().enumerate() {
            self.0[way].push(time(answer) - if way == DIRECT { 0.0 } else { time(&answers[DIRECT]) });
        }
    }

    /// The first request is not timed.
    fn play(&mut self, ways: &mut Ways<'_>, requests: impl Iterator<Item = Bytes>) {
        let answers = requests.map(|body| ways.send(Api::Chat, "", &body, false));
        answers.enumerate().filter(|(at, _)| *at > 0).for_each(|(_, answers)| self.push(&answers, |answer| answer.ms));
    }

    fn ratio(&self) -> f64 {
        quantile(&self.0[PLIMSOLL], 0.5) / quantile(&self.0[NGINX], 0.5)
    }

    fn cells(&self) -> String {
        self.0.each_ref().map(|samples| spread(samples)).join(" | ")
    }
}

/// The upstream answers as soon as it has the request.
pub fn at_once(field: &Field) {
    growing(field, &[Api::Chat, Api::Anthropic], &[false, true], "");
}

/// The upstream takes a moment, which is not counted. LiteLLM does not pass that wish on, and is left out.
pub fn thinking(field: &Field) {
    growing(field, &[Api::Chat], &[false, true], &format!("{THINK}: 2\r\n"));
}

/// The floor: Plimsoll is told to read nothing. To keep a body and know it again takes a copy and a hash on top.
pub fn unread(field: &Field) {
    growing(field, &[Api::Chat], &[false], BYPASS);
    println!();
    heading(&["Request", "One copy and one hash"]);
    for (label, size) in SIZES.into_iter().filter(|(label, _)| field.wants(label, &SIZES)) {
        let (body, mut copy) = (traffic::unseen(Api::Chat, size), Vec::new());
        let time = |_| {
            sleep(PAUSE);
            let started = Instant::now();
            body[..].clone_into(&mut copy);
            black_box(xxh3_128(&copy));
            ms(started.elapsed())
        };
        println!("| {label} | {} |", spread(&(0..51).map(time).collect::<Vec<_>>()));
    }
}

fn growing(field: &Field, apis: &[Api], checkpoints: &[bool], more: &str) {
    heading(&["Request", "Checkpoint", "Direct", "nginx", "Plimsoll", "LiteLLM", "× nginx"]);
    let sizes = SIZES.into_iter().zip([(400, 40), (400, 40), (200, 40), (20, 10)]);
    for ((label, size), (rounds, litellm_every)) in sizes.filter(|((label, _), _)| field.wants(label, &SIZES)) {
        let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT.min(size as u64 / 40));
        let mut ways = Ways::new(field, &plimsoll);
        for (api, checkpoint) in apis.iter().flat_map(|api| checkpoints.iter().map(|checkpoint| (*api, *checkpoint))) {
            let mut added = Added::default();
            while added.0[DIRECT].len() < rounds {
                let mut requests = traffic::around(api, false, size);
                let demand = if checkpoint { "x-plimsoll-compact: \r\n" } else { "" };
                let first = ways.send(api, demand, &requests.next().unwrap(), false);
                // The smallest conversations may have nothing to cut yet.
                if checkpoint && first[PLIMSOLL].header("x-plimsoll-action") != Some("compact") {
                    continue;
                }
                for body in requests.take(rounds - added.0[DIRECT].len()) {
                    let with_litellm = more.is_empty() && added.0[DIRECT].len() % litellm_every == 0;
                    let answers = ways.send(api, more, &body, with_litellm);
                    let action = answers[PLIMSOLL].header("x-plimsoll-action");
                    assert!(more == BYPASS || action == Some(if checkpoint { "reuse" } else { "pass" }));
                    added.push(&answers, |answer| answer.ms);
                }
            }
            assert!(!plimsoll.log().contains("summary_rejected"), "digests were measured, and not summaries");
            let ratio = added.ratio();
            println!("| {label} {api} | {} | {} | {ratio:.1} |", if checkpoint { "yes" } else { "no" }, added.cells());
        }
    }
}

/// Beside the build that `PLIMSOLL_BASELINE` names, which takes LiteLLM's column.
///
/// A history that holds the provider's own tool calls is known to be one user's. A scripted one could be anybody's.
pub fn baseline(field: &Field) {
    let Some(program) = std::env::var("BASELINE").ok().filter(|it| !it.is_empty()) else {
        return println!("skipped: PLIMSOLL_BASELINE is not set");
    };
    let both = |keep_recent| {
        [Proxy::plimsoll(field.upstream, keep_recent), Proxy::baseline(&program, field.upstream, keep_recent)]
    };
    heading(&["Request", "Replies", "Checkpoint", "Direct", "nginx", "Plimsoll", "Baseline"]);
    let cases = [("the provider's", false), ("the provider's", true), ("scripted", false), ("scripted", true)];
    for ((label, size), (replies, checkpoint)) in SIZES[1..3].iter().flat_map(|size| cases.map(|case| (size, case))) {
        let [ours, theirs] = both(KEEP_RECENT.min(*size as u64 / 40));
        let mut ways = Ways::to(field, [field.upstream, field.nginx.port, ours.port, theirs.port]);
        let mut added = Added::default();
        while added.0[DIRECT].len() < 300 {
            let mut requests = traffic::around(Api::Chat, false, *size).enumerate().peekable();
            while let Some((nth, body)) = requests.next() {
                let call =
                    requests.peek().and_then(|(_, next)| traffic::last_call(next)).filter(|_| replies != "scripted");
                let call = call.map_or_else(String::new, |id| format!("{CALL}: {id}\r\n"));
                let demand = if checkpoint && nth == 0 { "x-plimsoll-compact: \r\n" } else { "" };
                let answers = ways.send(Api::Chat, &(call + demand), &body, true);
                if nth > 0 {
                    added.push(&answers, |answer| answer.ms);
                }
            }
        }
        println!("| {label} | {replies} | {} | {} |", if checkpoint { "yes" } else { "no" }, added.cells());
    }
    println!();
    heading(&["Resident memory after 100 conversations", "MiB"]);
    for proxy in both(KEEP_RECENT) {
        let mut client = Client::connect(proxy.port);
        let requests = (0..100).flat_map(|_| traffic::around(Api::Chat, false, 400_000));
        requests.for_each(|body| drop(client.post(Api::Chat, "", &body)));
        println!("| {} | {} |", proxy.name, figure(proxy.mebibytes()));
    }
}

/// Real text. Each conversation has a process of its own, which has seen none of its turns.
pub fn real(field: &Field) {
    let Some(real) = traffic::real() else { return };
    heading(&["Request", "Direct", "nginx", "Plimsoll", "LiteLLM", "× nginx"]);
    let plimsoll = |_| Proxy::plimsoll(field.upstream, KEEP_RECENT);
    for (label, size) in &SIZES[1..3] {
        let mut added = Added::default();
        for plimsoll in (0..8).map(plimsoll) {
            added.play(&mut Ways::new(field, &plimsoll), traffic::copy_of(&real, *size).take(40));
        }
        println!("| {label} | {} | {:.1} |", added.cells(), added.ratio());
    }
}

/// The upstream is behind TLS, which Plimsoll speaks with HTTP/2 and nginx with HTTP/1.1. Direct is without TLS.
pub fn tls(field: &Field) {
    heading(&["Request", "Direct", "nginx", "Plimsoll", "LiteLLM", "× nginx"]);
    let tls = Terminator::start(&field.nginx_program, field.upstream);
    let (nginx, plimsoll) = (Proxy::nginx_over(&field.nginx_program, &tls), Proxy::plimsoll_over(&tls));
    for (label, size) in &SIZES[..3] {
        let mut added = Added::default();
        while added.0[DIRECT].len() < 200 {
            let mut ways = Ways::to(field, [tls.plain.port, nginx.port, plimsoll.port]);
            added.play(&mut ways, traffic::around(Api::Chat, false, *size));
        }
        println!("| {label} | {} | {:.1} |", added.cells(), added.ratio());
    }
}

pub fn first_sight(field: &Field) {
    heading(&["Request", "Direct", "nginx", "Plimsoll", "LiteLLM", "Plimsoll, if the upstream takes 300 ms"]);
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    let mut ways = Ways::new(field, &plimsoll);
    ways.send(Api::Chat, "", &traffic::unseen(Api::Chat, 4_000), true);
    for ((label, size), rounds) in
        SIZES.into_iter().zip([31, 11, 5, 3]).filter(|((label, _), _)| field.wants(label, &SIZES))
    {
        let (mut added, mut thinking, wish) = (Added::default(), Added::default(), format!("{THINK}: 300\r\n"));
        for _ in 0..rounds.min(5) {
            thinking.push(&ways.send(Api::Chat, &wish, &traffic::unseen(Api::Chat, size), false), |answer| answer.ms);
        }
        for _ in 0..rounds {
            added.push(&ways.send(Api::Chat, "", &traffic::unseen(Api::Chat, size), true), |answer| answer.ms);
        }
        println!("| {label} | {} | {} |", added.cells(), spread(&thinking.0[PLIMSOLL]));
    }
}

pub fn streams(field: &Field) {
    heading(&["Stream at 400 KB", "Direct", "nginx", "Plimsoll", "LiteLLM"]);
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    let mut ways = Ways::new(field, &plimsoll);
    let (mut first, mut each) = (Added::default(), Added::default());
    for (turn, body) in traffic::growing(Api::Chat, true, 360_000, 440_000).enumerate() {
        let answers = ways.send(Api::Chat, "", &body, turn % 4 == 0);
        if turn > 0 {
            first.push(&answers, |answer| answer.first_event_ms);
            (1..answers[DIRECT].delays_ms.len()).for_each(|nth| each.push(&answers, |answer| answer.delays_ms[nth]));
        }
    }
    println!("| First event | {} |", first.0.each_ref().map(|samples| figure(quantile(samples, 0.5))).join(" | "));
    println!("| Each later event | {} |", each.cells());
}
