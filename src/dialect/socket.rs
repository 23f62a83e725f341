//! The events of the Responses API's WebSocket mode that Plimsoll writes itself.

use serde_json::{Value, json};

use super::Dialect;
use super::settings::{Thinking, thinking};
use crate::history::{Json, Object, array, quote};

const SEALED_REASONING: &str = r#""reasoning.encrypted_content""#;

/// Input with which a client steers a response.
pub(crate) struct Steer {
    pub id: Option<String>,
    pub response_id: String,
    /// As JSON.
    pub input: String,
}

impl Steer {
    /// `None` unless all of them are user messages.
    pub fn items(&self) -> Option<Vec<String>> {
        let items = Dialect::Responses.as_items(Json::parse(self.input.as_bytes())?);
        let is_users = |item: &String| Json::parse(item.as_bytes()).is_some_and(|it| it.get("role").text() == "user");
        (!items.is_empty() && items.iter().all(is_users)).then_some(items)
    }

    pub fn accepted(&self) -> String {
        self.event("accepted").to_string()
    }

    /// It waits for the client's results, of which these are the stubs.
    pub fn pending(&self, required: &[Value]) -> String {
        let mut event = self.event("pending");
        (event["reason"], event["required_input"]) = (json!("waiting_for_required_input"), json!(required));
        event.to_string()
    }

    pub fn failed(&self, code: &str, message: &str) -> String {
        let mut event = self.event("failed");
        event["steer"]["input"] = serde_json::from_str(&self.input).unwrap_or_default();
        event["error"] = json!({"type": "invalid_request_error", "code": code, "message": message});
        event.to_string()
    }

    fn event(&self, outcome: &str) -> Value {
        let steer = json!({"id": self.id, "previous_response_id": self.response_id});
        json!({"type": format!("response.steer.{outcome}"), "sequence_number": 0, "steer": steer})
    }
}

/// A stub of each item that the client has to send before a response with this output can be followed.
pub(crate) fn required_input(output: &[String]) -> Vec<Value> {
    let items: Vec<Object<'_>> = output.iter().filter_map(|it| Some(Json::parse(it.as_bytes())?.object())).collect();
    let is_answered = |call: &Object<'_>| {
        items.iter().any(|it| it.text("type").ends_with("_output") && it.text("call_id") == call.text("call_id"))
    };
    let stub = |item: &Object<'_>| match (&*item.text("type"), item.text("call_id")) {
        ("mcp_approval_request", _) => {
            Some(json!({"type": "mcp_approval_response", "approval_request_id": item.text("id")}))
        }
        (kind, id) if id.is_empty() || !kind.ends_with("_call") || is_answered(item) => None,
        ("function_call", id) => {
            Some(json!({"type": "function_call_output", "call_id": id, "name": item.text("name")}))
        }
        ("tool_search_call", id) => Some(json!({"type": "tool_search_output", "call_id": id, "execution": "client"})),
        (kind, id) => Some(json!({"type": format!("{kind}_output"), "call_id": id})),
    };
    items.iter().filter_map(stub).collect()
}

/// Whether no more events of the response follow one of this type.
pub(crate) fn is_last(kind: &str) -> bool {
    matches!(kind, "response.completed" | "response.incomplete" | "response.failed" | "response.done" | "error")
}

/// The event for an HTTP error with this body.
pub(crate) fn error(status: u16, body: &[u8]) -> String {
    let stated = Json::parse(body).map(|body| body.get("error")).filter(|error| error.is_object());
    let text = || format!(r#"{{"type":"server_error","message":{}}}"#, quote(&String::from_utf8_lossy(body)));
    format!(r#"{{"type":"error","status":{status},"error":{}}}"#, stated.map_or_else(text, |it| it.raw().into()))
}

/// The two events that answer a warm-up.
pub(crate) fn warmed(id: &str, request: &Object<'_>, created: i64) -> [String; 2] {
    let usage = json!({
        "input_tokens": 0, "output_tokens": 0, "total_tokens": 0,
        "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
    });
    [(0, "created", "in_progress"), (1, "completed", "completed")].map(|(number, kind, status)| {
        let response = json!({
            "id": id, "object": "response", "created_at": created, "status": status, "model": request.text("model"),
            "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": usage,
        });
        json!({"type": format!("response.{kind}"), "sequence_number": number, "response": response}).to_string()
    })
}

/// The `include` with which an unstored turn's reasoning can be sent again. `None` if the request needs no other.
pub(crate) fn including_reasoning(request: &Object<'_>) -> Option<String> {
    let mut included: Vec<&str> = request.get("include").elements().into_iter().map(Json::raw).collect();
    let reasons = request.has("reasoning") || thinking(&request.text("model"), None) != Thinking::Off;
    (reasons && request.get("store").raw() == "false" && !included.contains(&SEALED_REASONING)).then(|| {
        included.push(SEALED_REASONING);
        array(included)
    })
}
