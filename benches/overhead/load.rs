//! Many requests at a time, and what a process holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use plimsoll::sim::Api;

use crate::proxies::Proxy;
use crate::wire::{BYPASS, Client, ms};
use crate::{Field, KEEP_RECENT, figure, heading, quantile, spread, traffic};

const AGENTS: usize = 8;
const UNREAD: &str = "Plimsoll, unread";

/// Each agent sends its growing conversation as fast as it can. Its first request is not timed.
pub fn throughput(field: &Field) {
    heading(&["Requests a second at 400 KB", "Median of the rounds"]);
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    let proxies = field.with(&plimsoll).into_iter().map(|proxy| (proxy.name, proxy.port));
    let mut ways: Vec<_> = [("Direct", field.upstream), (UNREAD, plimsoll.port)]
        .into_iter()
        .chain(proxies)
        .map(|way| (way, Vec::new()))
        .collect();
    for round in 0..15 {
        let scripts: Vec<Vec<Bytes>> =
            (0..AGENTS).map(|_| traffic::growing(Api::Chat, false, 300_000, 500_000).collect()).collect();
        for ((name, port), rates) in &mut ways {
            match *name {
                "LiteLLM" if round > 0 => {}
                "LiteLLM" => {
                    rates.push(rate(*port, "", scripts.iter().map(|all| &all[all.len() / 2..][..8]).collect()))
                }
                UNREAD => rates.push(rate(*port, BYPASS, scripts.iter().map(Vec::as_slice).collect())),
                _ => rates.push(rate(*port, "", scripts.iter().map(Vec::as_slice).collect())),
            }
            field.litellm.iter().for_each(Proxy::await_idle);
        }
    }
    ways.iter().for_each(|((name, _), rates)| println!("| {name} | {} |", spread(rates)));
}

fn rate(port: u16, more: &str, scripts: Vec<&[Bytes]>) -> f64 {
    let mut clients: Vec<Client> = scripts.iter().map(|_| Client::connect(port)).collect();
    clients.iter_mut().zip(&scripts).for_each(|(client, script)| drop(client.post(Api::Chat, more, &script[0])));
    let started = Instant::now();
    thread::scope(|scope| {
        for (client, script) in clients.iter_mut().zip(&scripts) {
            scope.spawn(|| script[1..].iter().for_each(|body| drop(client.post(Api::Chat, more, body))));
        }
    });
    scripts.iter().map(|script| script.len() - 1).sum::<usize>() as f64 / started.elapsed().as_secs_f64()
}

/// The delay of four streams' events, while 20 MB requests that the proxy has never seen follow one another.
pub fn stall(field: &Field) {
    heading(&["Delay of other streams", "Alone", "Beside cold 20 MB requests", "Worst"]);
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    let small = traffic::around(Api::Chat, true, 4_000).next().unwrap();
    let large: Vec<Bytes> = (0..8).map(|_| traffic::unseen(Api::Chat, 20_000_000)).collect();
    for proxy in [&field.nginx, &plimsoll] {
        let mut client = Client::connect(proxy.port);
        client.post(Api::Chat, "", &small);
        let alone = delays_during(proxy.port, &small, || (0..5).for_each(|_| drop(client.post(Api::Chat, "", &small))));
        let beside =
            delays_during(proxy.port, &small, || large.iter().for_each(|body| drop(client.post(Api::Chat, "", body))));
        let worst = figure(beside.iter().copied().fold(0.0, f64::max));
        println!("| {} | {} | {} | {worst} |", proxy.name, spread(&alone), spread(&beside));
    }
}

pub fn delays_during(port: u16, request: &[u8], work: impl FnOnce()) -> Vec<f64> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let listen = || {
            let (mut client, mut delays) = (Client::connect(port), Vec::new());
            while !done.load(Ordering::Relaxed) {
                delays.extend(client.post(Api::Chat, "", request).delays_ms);
            }
            delays
        };
        let listeners: Vec<_> = (0..4).map(|_| scope.spawn(listen)).collect();
        work();
        done.store(true, Ordering::Relaxed);
        listeners.into_iter().flat_map(|listener| listener.join().unwrap()).collect()
    })
}

/// A new process is given 100 conversations of 400 KB.
pub fn footprint(field: &Field) {
    let start = |_| {
        let started = Instant::now();
        let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
        Client::connect(plimsoll.port).post(Api::Chat, BYPASS, b"{}");
        ms(started.elapsed())
    };
    println!("From Plimsoll's start to the first reply through it: {} ms\n", {
        figure(quantile(&(0..11).map(start).collect::<Vec<_>>(), 0.5))
    });

    heading(&["Resident memory", "MiB"]);
    let plimsoll = Proxy::plimsoll(field.upstream, KEEP_RECENT);
    println!("| Plimsoll, just started | {} |", figure(plimsoll.mebibytes()));
    let mut client = Client::connect(plimsoll.port);
    for _ in 0..100 {
        traffic::around(Api::Chat, false, 400_000).for_each(|body| drop(client.post(Api::Chat, "", &body)));
    }
    field.with(&plimsoll).iter().for_each(|proxy| println!("| {} | {} |", proxy.name, figure(proxy.mebibytes())));
    thread::sleep(Duration::from_secs(5));
    println!("| Plimsoll, 5 s later | {} |", figure(plimsoll.mebibytes()));
}
