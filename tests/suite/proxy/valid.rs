//! Valid: any valid history, under any budget, comes out valid and within the hard line, or the cause is logged.

use fastrand::Rng;

use crate::kit::*;

/// A conversation with the odd giant in it.
fn conversation(rng: &mut Rng, window: u64) -> Conversation {
    let shape =
        Shape { turns: rng.usize(2..50), result_bytes: 1..=rng.usize(2..window as usize), max_calls: rng.usize(0..5) };
    let mut conversation = Conversation::generate(rng.u64(..), &shape);
    for turn in &mut conversation.turns {
        let mut giant = |odds| (rng.u32(..odds) == 0).then(|| prose(rng.u64(..), rng.u64(9..window * 3 / 2)));
        turn.text = giant(40).unwrap_or(turn.text.clone());
        turn.user.iter_mut().for_each(|said| *said = giant(25).unwrap_or(said.clone()));
        for step in &mut turn.calls {
            step.result = giant(25).unwrap_or(step.result.clone());
            step.input = giant(50)
                .map_or(step.input.clone(), |content| Input::Json(json!({"path": "big.txt", "content": content})));
        }
    }
    conversation
}

/// Adds what real agents have between their turns: system items, reminders and images.
fn decorate(api: Api, body: &[u8], seed: u64) -> Value {
    let mut body: Value = serde_json::from_slice(body).unwrap();
    let items = std::mem::take(body[api.history_key()].as_array_mut().unwrap());
    let mut decorated: Vec<Value> = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let mut rng = Rng::with_seed(seed ^ ((index as u64) << 32));
        let (mut item, dice) = (item.clone(), rng.u8(..8));
        let from_user = item["role"] == "user";
        let reminder = format!("<system-reminder>Rule {index} \u{1f6a2}</system-reminder>");
        let system = json!({"role": "system", "content": format!("Setting {index}")});
        match (api, dice) {
            (Api::Anthropic, 0) if from_user => {
                if item["content"].is_string() {
                    item["content"] = json!([{"type": "text", "text": item["content"]}]);
                }
                item["content"].as_array_mut().unwrap().push(json!({"type": "text", "text": reminder}));
            }
            (Api::Gemini, 0) if from_user && item["parts"][0].get("text").is_some() => {
                item["parts"]
                    .as_array_mut()
                    .unwrap()
                    .push(json!({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}));
            }
            (Api::Responses, 0) if from_user => decorated.push(json!({"role": "user", "content": reminder})),
            (Api::Responses, 1) if from_user => {
                decorated.push(json!({"type": "additional_tools", "role": "developer", "tools": []}))
            }
            (Api::Chat | Api::Ollama | Api::Responses, 2) if from_user => decorated.push(system.clone()),
            _ => {}
        }
        decorated.push(item);
        if api == Api::Anthropic && from_user && dice >= 6 {
            decorated.push(system);
        }
    }
    body[api.history_key()] = decorated.into();
    body
}

async fn case(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let api = Api::ALL[seed as usize % 5];
    let tokens = rng.choice([1_500, 2_048, 4_096, 9_000, 20_000]).unwrap();
    let mut config = window(tokens) + &format!("proactive = {}\n", rng.bool());
    if rng.bool() {
        let [reserve, keep, margin] = [3, 2, 10].map(|part| rng.u64(1..tokens / part));
        config +=
            &format!("reserve_tokens = {reserve}\nkeep_recent_tokens = {keep}\nsafety_margin_tokens = {margin}\n");
    }
    config += &format!("[summarizer]\nmode = \"{}\"", rng.choice(["auto", "transcript", "continuation"]).unwrap());
    let rig = rig(sized(u64::from(u32::MAX)), &config).await;
    rig.provider.set_summary(match rng.u8(..4) {
        0 => Summary::Error(500),
        _ => Summary::Text(prose(seed, rng.u64(5..tokens / 3))),
    });
    let decorated = rng.bool();
    let style = Style { results_as_user: rng.u8(..6) == 0, ..demanding() };
    let mut agent = Agent::new(conversation(&mut rng, tokens), api, rig.url(), style);
    let skipped = if rng.bool() { rng.usize(..agent.conversation().turns.len()) } else { 0 };
    // The thinking of skipped turns is bound to the history as it was before it was decorated.
    agent.style.thinking = !decorated;
    agent.skip(skipped);
    agent.style.thinking = !decorated || skipped == 0;

    let mut compacted = 0;
    while !agent.is_done() {
        let body = if decorated { decorate(api, &agent.body(), seed).to_string().into() } else { agent.body() };
        let response = soon(agent.send_body(body)).await.unwrap();
        assert!(response.is_ok() && number(&response, "attempts") == 1, "seed {seed}: {:?}", refusals(&rig.provider));
        if let [.., before, last] = &requests(&rig.provider)[..] {
            assert!(action(&response) == "compact" || extends(before, last), "seed {seed}: the cache broke");
        }
        compacted += usize::from(action(&response) == "compact");
        agent.advance(&response);
        soon(rig.settled()).await;
    }
    assert_eq!(refusals(&rig.provider), [], "seed {seed}");

    rig.proxy.telemetry().flush().await;
    let mut blamed = false;
    for event in rig.proxy.telemetry().recent().events_after(0).map(|entry| json!(**entry)) {
        if event["event"] == "over_budget" {
            assert!(
                event["required"].as_u64() > Some(event["hard"].as_u64().unwrap() / 3),
                "seed {seed}: no true cause: {event}"
            );
            blamed = true;
        } else if event["event"] == "request" {
            let within = event["tokens_sent"].as_u64() <= event["hard_line"].as_u64();
            assert!(std::mem::take(&mut blamed) || within, "seed {seed}: {event}");
        }
    }
    compacted
}

#[tokio::test(flavor = "multi_thread")]
async fn any_valid_history_under_any_budget_comes_out_valid_and_within_the_hard_line_or_the_cause_is_logged() {
    let cases = cases(100);
    let mut compactions = 0;
    for seed in 0..cases {
        compactions += case(seed).await;
    }
    assert!(compactions as u64 > cases, "the cases hardly compact: {compactions}");
}
