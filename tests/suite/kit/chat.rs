//! A plain chat whose messages a test writes itself.

use super::*;

pub struct Chat {
    /// The body to send. Each turn adds to its messages.
    pub body: Value,
    pub agent: Agent,
    api: Api,
}

impl Chat {
    /// `fields` are added to the body.
    pub fn new(url: &str, api: Api, model: &str, fields: Value) -> Self {
        let mut body = json!({"model": model, api.history_key(): [], "stream": false});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Self { body, agent: Agent::new(script(1), api, url, Style::default()), api }
    }

    pub fn add(&mut self, role: &str, text: &str) {
        self.push(json!({"role": role, "content": text}));
    }

    pub fn push(&mut self, item: Value) {
        self.items().push(item);
    }

    pub fn items(&mut self) -> &mut Vec<Value> {
        self.body[self.api.history_key()].as_array_mut().unwrap()
    }

    /// Sends the body as it is, whatever comes of it.
    pub async fn attempt(&self) -> Response {
        soon(self.agent.send_body(self.body.to_string())).await.unwrap()
    }

    /// Sends the body as it is, which must succeed.
    pub async fn send(&self) -> Response {
        let response = self.attempt().await;
        assert!(response.is_ok(), "{} {}", response.status, response.text());
        response
    }

    /// Sends `text`, and goes on as if the model had answered `reply`.
    pub async fn say(&mut self, text: &str, reply: &str) -> Response {
        self.add("user", text);
        let response = self.send().await;
        self.add("assistant", reply);
        response
    }

    /// One turn of about `tokens`, which differs from every other.
    pub async fn talk(&mut self, tokens: u64) -> Response {
        let turn = self.items().len() as u64;
        self.say(&format!("Entry {turn}. {}.", prose(turn, tokens)), "Noted.").await
    }
}
