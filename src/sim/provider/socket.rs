//! The Responses API over a WebSocket. Of what is not stored, a connection remembers only its last response.

use serde_json::{Value, json};

use crate::sim::ids;
use crate::sim::json::{self, Lenient, blocks};

const PREVIOUS: &str = "previous_response_id";

pub(super) struct Connection {
    /// The responses that it may yet begin. They stand for its time limit.
    pub left: usize,
    /// The last response's id, and the request that it stands for together with its output.
    pub last: Option<(String, Value)>,
}

pub(super) enum Step {
    /// The body of the POST that the frame stands for.
    Post(Value),
    Say(Vec<Value>),
}

impl Connection {
    pub fn receive(&mut self, frame: &[u8]) -> Step {
        let mut body = json::parse(frame).unwrap_or_default();
        let refusal = |code: &str| Step::Say(vec![error(400, &json!({"code": code, "message": code}))]);
        if body["type"] != "response.create" || body.has("stream") || body.has("background") {
            return refusal("invalid_event");
        }
        let Some(left) = self.left.checked_sub(1) else { return refusal("websocket_connection_limit_reached") };
        self.left = left;
        let spelled =
            |item: &Value| if item.is_string() { json!({"role": "user", "content": item}) } else { item.clone() };
        let mut input: Vec<Value> = blocks(&body["input"]).iter().map(spelled).collect();
        match self.last.take().filter(|(id, _)| body[PREVIOUS] == *id) {
            Some((_, last)) => {
                input.splice(..0, last["input"].items().iter().cloned());
                body[PREVIOUS] = last[PREVIOUS].clone();
            }
            None if body.has(PREVIOUS) && body["store"] == false => return refusal("previous_response_not_found"),
            None => {}
        }
        (body["input"], body["stream"]) = (json!(input), json!(true));
        if body["generate"] != false {
            return Step::Post(body);
        }
        let response = json!({"id": ids::fresh("resp_"), "status": "completed", "output": []});
        self.remember(body, &response);
        Step::Say(
            ["created", "completed"].map(|it| json!({"type": format!("response.{it}"), "response": response})).into(),
        )
    }

    pub fn remember(&mut self, mut request: Value, response: &Value) {
        request["input"] = request["input"].items().iter().chain(response["output"].items()).cloned().collect();
        self.last = Some((response.str("id").to_owned(), request));
    }
}

pub(super) fn error(status: u16, error: &Value) -> Value {
    json!({"type": "error", "status": status, "error": error})
}
