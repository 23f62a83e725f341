//! A plain chat whose messages a test writes itself.

use super::*;

pub struct Chat {
    /// The body to send. Each turn adds to its messages.
    pub body: Value,
    pub agent: Agent,
}

impl Chat {
    /// `fields` are added to the body.
    pub fn new(url: &str, api: Api, model: &str, fields: Value) -> Self {
        let mut body = json!({"model": model, "messages": [], "stream": false});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Self { body, agent: Agent::new(script(1), api, url, Style::default()) }
    }

    pub fn add(&mut self, role: &str, text: &str) {
        self.body["messages"].as_array_mut().unwrap().push(json!({"role": role, "content": text}));
    }

    /// Sends `text`, and goes on as if the model had answered `reply`.
    pub async fn say(&mut self, text: &str, reply: &str) -> Response {
        self.add("user", text);
        let response = soon(self.agent.send_body(self.body.to_string())).await.unwrap();
        assert!(response.is_ok(), "{} {}", response.status, response.text());
        self.add("assistant", reply);
        response
    }

    /// One turn of about `tokens`, which differs from every other.
    pub async fn talk(&mut self, tokens: u64) -> Response {
        let turn = self.body["messages"].as_array().unwrap().len() as u64;
        self.say(&format!("Entry {turn}. {}.", prose(turn, tokens)), "Noted.").await
    }
}
