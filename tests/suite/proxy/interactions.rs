//! Gemini's Interactions API.

use super::held::{FACT, WINDOW, provider};
use crate::admin::desk::fetch;
use crate::kit::*;

struct Client {
    address: String,
    /// Without it, the client chains.
    history: Option<Vec<Value>>,
    previous: Value,
    results: Vec<Value>,
    turns: u64,
}

impl Client {
    fn new(address: &str, chains: bool) -> Self {
        let (address, history) = (address.trim_start_matches("http://").into(), (!chains).then(Vec::new));
        Self { address, history, previous: Value::Null, results: Vec::new(), turns: 0 }
    }

    /// Answers the last calls, or else says `text`. In a chain, every other request is for a stream.
    async fn say(&mut self, text: &str) {
        let said = json!({"type": "user_input", "content": [{"type": "text", "text": text}]});
        let (is_typed, stream) = (self.results.is_empty(), self.history.is_none() && self.turns % 2 == 1);
        let new = if is_typed { vec![said] } else { std::mem::take(&mut self.results) };
        let mut body = json!({"model": "sim-model", "stream": stream, "store": self.history.is_none()});
        body["input"] = match &self.history {
            Some(history) => json!([&history[..], &new].concat()),
            None if is_typed => json!(text),
            None => json!(new),
        };
        body["previous_interaction_id"] = self.previous.clone();
        let key = [("x-goog-api-key", "made-up")];
        let answer =
            fetch(self.address.parse().unwrap(), "POST", "/v1beta/interactions", &key, &body.to_string()).await;
        assert_eq!(answer.status, 200, "turn {}: {}", self.turns, answer.text);
        let lines = answer.text.lines().filter_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok());
        let events: Vec<Value> = lines.filter(Value::is_object).collect();
        let last = events.last().unwrap();
        let whole = last.get("interaction").unwrap_or(last);
        let steps =
            whole["steps"].as_array().cloned().unwrap_or_else(|| events.iter().map(|it| it["step"].clone()).collect());
        let result = |call: &Value| json!({"type": "function_result", "call_id": call["id"], "result": prose(7, 150)});
        self.results = steps.iter().filter(|step| step["type"] == "function_call").map(result).collect();
        match &mut self.history {
            Some(history) => history.extend(new.into_iter().chain(steps)),
            None => self.previous = whole["id"].clone(),
        }
        self.turns += 1;
    }

    async fn talk(&mut self, turns: u64) {
        let end = self.turns + turns;
        while self.turns < end || !self.results.is_empty() {
            self.say(&format!("Entry {}: {}.", self.turns, prose(self.turns + 500, 100))).await;
        }
    }
}

#[tokio::test]
async fn whole_histories_chains_and_streams_go_on_with_their_signatures_and_recall() {
    for (chains, believed) in [(false, WINDOW), (true, WINDOW), (true, WINDOW * 4)] {
        let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
        let server = Server::start(home.path(), &provider.url(), &window(believed)).await;
        let mut client = Client::new(&server.address, chains);
        client.talk(70).await;
        client.say("When does the ferry leave?").await;
        assert!(read.lock().contains(FACT) && read.lock().contains("(summary "), "{}", read.lock());
        assert!(
            refusals(&provider).iter().all(|it| *it == Outcome::Overflow && believed > WINDOW),
            "{:?}",
            refusals(&provider)
        );
        assert!(provider.other_calls().iter().all(|call| !call.path.contains("/interactions/")));
        let chained =
            requests(&provider).iter().filter(|call| call.json()["previous_interaction_id"].is_string()).count();
        assert_eq!(chained > 20, chains);
    }
}

#[tokio::test]
async fn interactions_that_began_elsewhere_are_fetched() {
    let ((provider, read), home) = (provider().await, tempfile::tempdir().unwrap());
    let mut client = Client::new(&provider.url(), true);
    client.talk(12).await;
    let server = Server::start(home.path(), &provider.url(), &window(WINDOW)).await;
    client.address = server.address.clone();
    client.talk(40).await;
    client.say("When does the ferry leave?").await;
    assert!(read.lock().contains(FACT) && refusals(&provider).is_empty());
}
