//! What is remembered between requests changes only the speed: a warm read and a cold one always agree.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use plimsoll::budget::{Source, Window};
use plimsoll::compact::{Caches, Checkpoint, OutgoingHistory, ParsedRequest, Plan, Reason, SizeUnit};
use plimsoll::dialect::{Endpoint, Request};
use plimsoll::exchange::{ConversationState, Exchange, ModelState, Policy, Snapshot};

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

fn exchange(parsed: &Arc<ParsedRequest>, checkpoint: Option<Arc<Checkpoint>>, window: u64) -> Exchange {
    let model = ModelState { window: Some(Window::new(window, Source::Config)), ..ModelState::default() };
    Exchange::new(Arc::clone(parsed), Policy::default(), model, ConversationState { checkpoint, ..Default::default() })
}

/// All that later decisions rest on.
fn outcome(parsed: &ParsedRequest, exchange: &Exchange, checkpoint: Option<&Checkpoint>) -> impl PartialEq + use<> {
    let items: Vec<Bytes> = parsed.request.items.iter().map(|item| item.raw.clone()).collect();
    let chain: Vec<_> = (0..=parsed.chain.steps()).map(|n| (parsed.chain.at(n), parsed.chain.index_after(n))).collect();
    let sent = OutgoingHistory::of(parsed, checkpoint).body(parsed).map(|pieces| pieces.concat());
    (items, chain, sent, exchange.request().tokens(), exchange.has_work(), json!(Snapshot::of(exchange.request())))
}

#[test]
fn a_warm_and_a_cold_read_always_agree() {
    let warm = Arc::<Caches>::default();
    let (mut under_checkpoint, mut refused) = (0, 0);
    for seed in 0..cases(100) {
        let mut rng = Rng::with_seed(seed);
        let (api, model) = (Api::ALL[seed as usize % 5], MODELS[seed as usize % 6]);
        let endpoint = Endpoint::of(&api.path(model, false)).unwrap();
        let parsed = |request: Request, caches| Arc::new(ParsedRequest::new(request, b"", "", caches));
        // Few scripts, so that the same items come back in other dialects, for other models and in other places.
        let script = Conversation::generate(seed % 7, &Shape { turns: 20, result_bytes: 1..=1_500, max_calls: 2 });
        let mut agent = Agent::new(script, api, "", Style { model: model.into(), ..demanding() });
        let (window, mut checkpoint) = (rng.u64(3_000..30_000), None::<Arc<Checkpoint>>);
        while !agent.is_done() {
            let body = disturb(&mut rng, api, agent.body());
            agent.skip(1);
            let cold = Arc::<Caches>::default();
            let read = warm.reader.read(&endpoint, body.clone());
            let (fast, slow) = match (read, cold.reader.read(&endpoint, body)) {
                (Ok(fast), Ok(slow)) => (parsed(fast, Arc::clone(&warm)), parsed(slow, cold)),
                (fast, slow) => {
                    assert_eq!(fast.err(), slow.err(), "seed {seed}");
                    refused += 1;
                    continue;
                }
            };
            let found = checkpoint.clone().filter(|found| slow.chain.at(found.step) == Some(found.key));
            let [quick, expected] = [&fast, &slow].map(|parsed| exchange(parsed, found.clone(), window));
            under_checkpoint += usize::from(found.is_some());
            assert!(
                outcome(&fast, &quick, found.as_deref()) == outcome(&slow, &expected, found.as_deref()),
                "seed {seed}"
            );

            if expected.has_work() {
                let plan =
                    Plan::new(&slow, found.as_deref(), expected.request().budget().unwrap(), SizeUnit::Tokens(1.0));
                checkpoint = plan.adopt(None, Reason::Hard).map(Arc::new).or(checkpoint);
            }
        }
    }
    assert!(under_checkpoint > 50 && refused > 100, "{under_checkpoint} {refused}");
}

#[tokio::test]
async fn a_large_history_is_counted_on_several_cores_as_on_one() {
    let body = render(&script(400), Api::Chat, 399, &Style::default());
    let request = Caches::default().reader.read(&Endpoint::of("/chat/completions").unwrap(), body.clone()).unwrap();
    let parsed = ParsedRequest::new(request, b"", "", Arc::default());
    assert!(body.len() > 500_000, "{}", body.len());
    for tokens in [400_000, 9_000_000] {
        let rig = rig(sized(9_000_000), &window(tokens)).await;
        let reply = agent(&rig, Api::Chat, 1).send_body(body.clone()).await.unwrap();
        assert_eq!(number(&reply, "tokens"), parsed.estimate(&parsed.request.items).total());
    }
}
