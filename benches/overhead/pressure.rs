//! Loads that a proxy has to outlast: bursts, a slow summarizer, an upstream's limits, and very many items.

use std::sync::atomic::Ordering;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use bytes::Bytes;
use plimsoll::sim::Api;

use crate::load::delays_during;
use crate::proxies::{Proxy, Terminator};
use crate::wire::{Answer, Client, SUMMARY_CALLS, THINK, THINK_OF_SUMMARY, ms};
use crate::{Field, KEEP_RECENT, figure, heading, spread, traffic};

/// Memory is to be given back within this.
const REST: Duration = Duration::from_secs(15);

/// Sends each body on a connection of its own, all at once.
fn together(port: u16, more: &str, bodies: &[Bytes]) -> Vec<Answer> {
    thread::scope(|scope| {
        let send = |body| scope.spawn(move || Client::connect(port).try_post(Api::Chat, more, body));
        let sending: Vec<_> = bodies.iter().map(|body| send(&body[..])).collect();
        sending.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn failures(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| !answer.is_ok()).count()
}

/// Histories that have never been seen arrive together, while four streams go on.
pub fn burst(field: &Field) {
    heading(&["Burst", "Seconds", "Failed", "Delay of other streams", "MiB before", "At the peak", "15 s later"]);
    let small = traffic::around(Api::Chat, true, 4_000).next().unwrap();
    let coding: Vec<Bytes> = (0..60).map(|_| traffic::unseen(Api::Chat, 4_000_000)).collect();
    let lines = (0..10).map(|name| traffic::lines(name, 70_001)).collect();
    for (label, bodies) in [("60 coding histories of 4 MB", coding), ("10 of 4 MB in one-line messages", lines)] {
        let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
        Client::connect(plimsoll.port).post(Api::Chat, "", &small);
        let (before, started, mut failed) = (figure(plimsoll.mebibytes()), Instant::now(), 0);
        let delays = delays_during(plimsoll.port, &small, || failed = failures(&together(plimsoll.port, "", &bodies)));
        let (seconds, delays) = (figure(started.elapsed().as_secs_f64()), spread(&delays));
        sleep(REST);
        let [peak, after] = [plimsoll.status("VmHWM") / 1024.0, plimsoll.mebibytes()].map(figure);
        println!("| {label} | {seconds} | {failed} | {delays} | {before} | {peak} | {after} |");
    }
}

/// Conversations that are past the proactive line go on for five turns, and their summaries do not come.
pub fn jobs(field: &Field) {
    heading(&["Conversations", "Failed", "Summary calls", "Jobs", "MiB 12 s later", "Threads", "Share of a core"]);
    for (label, count, size, summary_ms) in [
        ("20 of 20 MB, no summary ever", 20, 20_000_000, 600_000),
        ("50 of 400 KB, a summary in 25 s", 50, 400_000, 25_000),
    ] {
        // The upstream reports a token for four bytes, so they fill two thirds of it.
        let plimsoll = Proxy::plimsoll_within(field.upstream, size as u64 * 3 / 8);
        let (slow, calls_before) =
            (format!("{THINK_OF_SUMMARY}: {summary_ms}\r\n"), SUMMARY_CALLS.load(Ordering::Relaxed));
        let mut conversations: Vec<_> =
            (0..count).map(|_| traffic::growing(Api::Chat, false, size, size + 50_000)).collect();
        let mut next_turn = || conversations.iter_mut().map(|requests| requests.next().unwrap()).collect::<Vec<_>>();
        let failed: usize = (0..5).map(|_| failures(&together(plimsoll.port, &slow, &next_turn()))).sum();
        plimsoll.await_idle();
        let (cpu_ms, started) = (plimsoll.cpu_ms(), Instant::now());
        sleep(Duration::from_secs(12));
        let core = (plimsoll.cpu_ms() - cpu_ms) as f64 / ms(started.elapsed());
        let calls = SUMMARY_CALLS.load(Ordering::Relaxed) - calls_before;
        let (jobs, held) = (plimsoll.metric("summary_jobs"), plimsoll.mebibytes());
        println!("| {label} | {failed} | {calls} | {jobs} | {held:.0} | {} | {core:.3} |", plimsoll.status("Threads"));
    }
}

/// The upstream allows 128 streams at a time and 1,000 requests on a connection, and then sends GOAWAY.
pub fn http2(field: &Field) {
    let tls = Terminator::start(&field.nginx_program, field.upstream);
    let (plimsoll, body) = (Proxy::plimsoll_over(&tls), traffic::unseen(Api::Chat, 4_000));
    let started = Instant::now();
    let (slow, quick) = thread::scope(|scope| {
        let slow = scope.spawn(|| together(plimsoll.port, &format!("{THINK}: 5000\r\n"), &vec![body.clone(); 200]));
        sleep(Duration::from_secs(2));
        let quick = Client::connect(plimsoll.port).post(Api::Chat, "", &body);
        (slow.join().unwrap(), figure(quick.ms))
    });
    let (seconds, failed) = (figure(started.elapsed().as_secs_f64()), failures(&slow));
    println!("200 replies of 5 s took {seconds} s, {failed} failed, and a quick request among them took {quick} ms.");
    let failed: usize = (0..100).map(|_| failures(&together(plimsoll.port, "", &vec![body.clone(); 50]))).sum();
    println!("Of 5,000 requests, 50 at a time, {failed} failed.");
}

/// Conversations of 2,000 items take turns.
pub fn items(field: &Field) {
    heading(&["Items in live conversations", "A warm request, in ms", "MiB"]);
    for conversations in [10, 75, 150] {
        let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
        let mut client = Client::connect(plimsoll.port);
        let mut round = |turn: usize| -> Vec<f64> {
            (0..conversations)
                .map(|name| client.post(Api::Chat, "", &traffic::lines(name, 2_001 + 2 * turn)).ms)
                .collect()
        };
        let rounds: Vec<Vec<f64>> = (0..5).map(&mut round).collect();
        println!(
            "| {} | {} | {} |",
            conversations * 2_000,
            spread(&rounds[2..].concat()),
            figure(plimsoll.mebibytes())
        );
    }
}
