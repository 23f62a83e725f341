//! What is remembered between requests changes only the speed: a warm read and a cold one always agree.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use plimsoll::budget::{Settings, Source, Window};
use plimsoll::compact::{Caches, Checkpoint, OutgoingHistory, ParsedRequest, Plan, Reason, SizeUnit};
use plimsoll::count::{Route, UsageTracker};
use plimsoll::dialect::{Endpoint, Reply, Request, WorkLimit};
use plimsoll::exchange::{Exchange, RequestPolicy};
use plimsoll::history::{Chain, Item, ItemInfo};

use crate::kit::*;

const MODELS: [&str; 6] = ["gpt-4", "gpt-5", "claude-opus-5", "gemini-3-pro", "mixtral", "qwen3"];

/// One of the things that can happen to a history between two requests, or nothing.
fn disturb(rng: &mut Rng, api: Api, body: Bytes) -> Bytes {
    let mut json: Value = serde_json::from_slice(&body).unwrap();
    let items = json[api.history_key()].as_array_mut().unwrap();
    let (one, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
    let mut bytes = body.to_vec();
    match rng.u8(..16) {
        0 => items.swap(one, other),
        1 => items.insert(other, items[one].clone()),
        2 => drop(items.remove(one)),
        3 => {
            let dense: String =
                (0..400).map(|_| rng.choice(['\n', '7', '.', 'q', '\u{1f6a2}', '\u{a66e}']).unwrap()).collect();
            items.push(json!({"role": "user", "content": dense, "parts": [{"text": dense}]}));
        }
        4 => items.push(
            json!({"role": "user", "content": [{"type": "image_url", "image_url": "x"}], "parts": [{"fileData": {}}]}),
        ),
        5 => return serde_json::to_vec_pretty(&json).unwrap().into(),
        6 => return body.slice(..rng.usize(..body.len())),
        7..10 => {
            bytes[rng.usize(..body.len())] = rng.choice(*b"a1\"}], ").unwrap();
            return bytes.into();
        }
        _ => return body,
    }
    json.to_string().into()
}

fn policy(window: u64) -> RequestPolicy {
    RequestPolicy::new(Settings::default(), Some(Window::new(window, Source::Config)))
}

/// All that later decisions rest on.
fn outcome(parsed: &ParsedRequest, exchange: &Exchange, checkpoint: Option<&Checkpoint>) -> impl PartialEq + use<> {
    let items: Vec<Bytes> = parsed.request.items.iter().map(|item| item.raw.clone()).collect();
    let chain: Vec<_> = (0..=parsed.chain.steps()).map(|n| (parsed.chain.at(n), parsed.chain.index_after(n))).collect();
    let sent = OutgoingHistory::of(parsed, checkpoint).body(parsed).map(|pieces| pieces.concat());
    (items, chain, sent, exchange.tokens(), exchange.has_work(), json!(exchange.snapshot()))
}

#[test]
fn the_fast_path_and_a_cold_read_always_agree() {
    let (warm, meter) = (Arc::<Caches>::default(), Arc::<UsageTracker>::default());
    let (mut recognised, mut counted_late, mut refused) = (0, 0, 0);
    for seed in 0..cases(100) {
        let mut rng = Rng::with_seed(seed);
        let (api, model) = (Api::ALL[seed as usize % 5], MODELS[seed as usize % 6]);
        let endpoint = Endpoint::of(&api.path(model, false)).unwrap();
        let parsed = |request: Request, caches| Arc::new(ParsedRequest::new(request, b"", "", caches));
        // Few scripts, so that the same items come back in other dialects, for other models and in other places.
        let script = Conversation::generate(seed % 7, &Shape { turns: 20, result_bytes: 1..=1_500, max_calls: 2 });
        let mut agent = Agent::new(script, api, "", Style { model: model.into(), ..demanding() });
        let (policy, mut checkpoint) = (policy(rng.u64(3_000..30_000)), None::<Arc<Checkpoint>>);
        while !agent.is_done() {
            let body = disturb(&mut rng, api, agent.body());
            agent.skip(1);
            let cold = Arc::<Caches>::default();
            let familiar = warm
                .reader
                .read_within(endpoint.dialect.into(), &endpoint, body.clone(), WorkLimit::Bytes(rng.usize(..6_000)))
                .ok();
            recognised += usize::from(familiar.is_some());
            let read = familiar.map_or_else(|| warm.reader.read(&endpoint, body.clone()), Ok);
            let (fast, slow) = match (read, cold.reader.read(&endpoint, body)) {
                (Ok(fast), Ok(slow)) => (parsed(fast, Arc::clone(&warm)), parsed(slow, cold)),
                (fast, slow) => {
                    assert_eq!(fast.err(), slow.err(), "seed {seed}");
                    refused += 1;
                    continue;
                }
            };
            let found = checkpoint.clone().filter(|found| slow.chain.at(found.step) == Some(found.key));
            let thorough =
                |parsed| Exchange::new(Arc::clone(parsed), found.clone(), policy.clone(), Arc::clone(&meter));
            let expected = thorough(&slow);
            let quick = Exchange::prepare(&fast, found.as_ref(), &policy, &meter, WorkLimit::Bytes(rng.usize(..6_000)));
            let mut quick = quick.unwrap_or_else(|| thorough(&fast));
            assert!(quick.tokens() >= expected.tokens() && quick.has_work() == expected.has_work(), "seed {seed}");
            counted_late += usize::from(quick.uncounted() > 0);
            quick.count();
            assert!(
                outcome(&fast, &quick, found.as_deref()) == outcome(&slow, &expected, found.as_deref()),
                "seed {seed}"
            );

            if expected.has_work() {
                let plan = Plan::new(&slow, found.as_deref(), expected.budget().unwrap(), SizeUnit::Tokens(1.0));
                checkpoint = plan.adopt(None, Reason::Hard).map(Arc::new).or(checkpoint);
            }
        }
    }
    assert!(recognised > 500 && counted_late > 300 && refused > 100, "{recognised} {counted_late} {refused}");
}

/// The sums, the chain and the anchors of a long history go on from an earlier request's, whatever has happened to it.
#[test]
fn what_runs_on_from_earlier_requests_is_what_a_pass_over_all_items_gives() {
    let (caches, route, mut anchored) = (Arc::<Caches>::default(), Route { model: 0, scope: 0 }, 0);
    for seed in 0..cases(30) {
        let mut rng = Rng::with_seed(seed);
        let (api, model) = (Api::ALL[seed as usize % 5], MODELS[seed as usize % 6]);
        let endpoint = Endpoint::of(&api.path(model, false)).unwrap();
        let script = Conversation::generate(seed % 4, &Shape { turns: 70, result_bytes: 1..=200, max_calls: 3 });
        let mut agent = Agent::new(script, api, "", Style { model: model.into(), ..demanding() });
        // The second is given items that no request shares, so it has nothing to go on from.
        let [running, whole] = [(); 2].map(|()| Arc::<UsageTracker>::default());
        while !agent.is_done() {
            let body = disturb(&mut rng, api, agent.body());
            agent.skip(if rng.u8(..20) == 0 { 12 } else { 1 });
            let (cold, Ok(request)) = (Caches::default(), caches.reader.read(&endpoint, body.clone())) else {
                continue;
            };
            let parsed = Arc::new(ParsedRequest::new(request, b"", "", Arc::clone(&caches)));
            let request = cold.reader.read(&endpoint, body).unwrap();
            let chain = Chain::new(parsed.chain.at(0).unwrap(), &request.items);
            assert_eq!(format!("{:?}", parsed.chain), format!("{chain:?}"), "seed {seed}");

            let exchange = Exchange::new(Arc::clone(&parsed), None, policy(1_000_000), Arc::clone(&running));
            let estimate = cold.counter.estimate(&parsed.profile, &request, &request.items);
            let expected = whole.project(route, &request.items, &estimate);
            assert_eq!(exchange.tokens(), expected.tokens, "seed {seed}");
            anchored += usize::from(expected.anchor > 0);
            if rng.u8(..8) < seed as u8 % 8 {
                let reply = Reply { input_tokens: Some(estimate.total() + rng.u64(..99)), ..Reply::default() };
                assert_eq!(exchange.sent_request().record(&reply), whole.record(route, &expected, &reply, None));
            }
        }
    }
    assert!(anchored > 400, "{anchored}");
}

#[test]
fn a_history_whose_items_have_been_forgotten_is_not_taken_for_counted() {
    let body = render(&script(100), Api::Chat, 99, &Style::default());
    let (caches, usage, endpoint) =
        (Arc::<Caches>::default(), Arc::default(), Endpoint::of("/chat/completions").unwrap());
    let parsed = |request| Arc::new(ParsedRequest::new(request, b"", "", Arc::clone(&caches)));
    let request = caches.reader.read(&endpoint, body.clone()).unwrap();
    Exchange::new(parsed(request.clone()), None, policy(9_000_000), Arc::clone(&usage));

    let (mut again, markers) = (request.clone(), caches.reader.markers());
    let read_anew =
        |item: &Item| ItemInfo::new(&request.message(item), markers, item.raw.len(), item.facts.fingerprint);
    again.items = request.items.iter().map(|item| Item { facts: Arc::new(read_anew(item)), ..item.clone() }).collect();
    let exchange = Exchange::prepare(&parsed(again), None, &policy(9_000_000), &usage, WorkLimit::Bytes(0)).unwrap();
    assert_eq!(exchange.uncounted(), request.items.iter().map(|item| item.raw.len()).sum::<usize>());
}

#[tokio::test]
async fn a_large_history_is_counted_on_several_cores_as_on_one() {
    let body = render(&script(400), Api::Chat, 399, &Style::default());
    let request = Caches::default().reader.read(&Endpoint::of("/chat/completions").unwrap(), body.clone()).unwrap();
    let parsed = ParsedRequest::new(request, b"", "", Arc::default());
    assert!(body.len() > 500_000, "{}", body.len());
    // It is counted before it goes out, and after.
    for tokens in [400_000, 9_000_000] {
        let rig = rig(sized(9_000_000), &window(tokens)).await;
        let reply = agent(&rig, Api::Chat, 1).send_body(body.clone()).await.unwrap();
        assert_eq!(number(&reply, "tokens"), parsed.estimate(&parsed.request.items).total());
    }
}

#[tokio::test]
async fn a_count_that_follows_the_request_is_the_same_as_one_that_precedes_it() {
    let mut counts = Vec::new();
    // Near a line, a request is counted before it goes out. Observing keeps it from being changed.
    for tokens in [2_000, 2_000_000] {
        let provider = Provider::with_window(2_000_000).await.unwrap();
        let config = plimsoll::config::Config::parse(&window(tokens)).unwrap();
        let rig = Rig::start(provider, config, plimsoll::proxy::Options { observe: true }).await.unwrap();
        let mut agent = Agent::new(script(30), Api::Anthropic, rig.url(), demanding());
        agent.conversation_mut().turns[10].text = prose(1, 30_000);
        let mut seen = Vec::new();
        while !agent.is_done() {
            seen.push(number(&turn(&mut agent).await, "tokens"));
        }
        counts.push(seen);
    }
    assert_eq!(counts[0], counts[1]);
}
