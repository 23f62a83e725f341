//! The model asks the recall tool for a fact that compactions have removed.

use plimsoll::sim::{Call, Chunk, Fault, Reply, Request};
use serde_json::{Value, json};

/// It stands in the middle of the first part. Its words are ordinary, so that no list in the ledger holds them.
pub const FACT: &str = "The spare lamp oil is hidden behind the chapel door.";
const QUERY: &str = "spare lamp oil";
const TOOL: &str = "recall_history";

/// The call, under whatever name the agent declares the tool.
pub fn call(request: &Request) -> Reply {
    match request.tool_names().into_iter().find(|name| name.ends_with(TOOL)) {
        Some(name) => Reply::default().with_call(name, json!({"query": QUERY})),
        None => Reply::text("The recall tool is not declared."),
    }
}

/// The same call to a tool in a namespace of the Responses API, which a `Reply` cannot express.
pub fn call_in(namespace: &str) -> Fault {
    let item = json!({
        "type": "function_call", "id": "fc_7Qm2xVb9LkT4wZp1Hs8d", "call_id": "call_Jd83kPq0ZxV5nB7tLw2R",
        "namespace": namespace, "name": TOOL, "arguments": json!({"query": QUERY}).to_string(),
    });
    let events = [
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_recall", "output": [item]}}),
    ];
    Fault::stream(events.map(|event| Chunk::data(format!("data: {event}\n\n"))))
}

/// `steps` are all requests of the conversation. The last two are those before and after the call.
pub fn assert_answered(steps: &[&Call]) {
    let [earlier @ .., before, after] = steps else { panic!("the model was hardly asked") };
    assert!(earlier.iter().any(|call| call.text().contains(FACT)), "the model never saw the fact");
    assert!(!before.text().contains(FACT), "the fact was not removed");
    assert!(declares(&before.json()), "the tool is not declared, or only behind a search");
    let result = newest_result(&after.json()).expect("the call has no result");
    assert!(result.contains(FACT), "the fact did not come back: {result}");
}

fn declares(value: &Value) -> bool {
    let is_tool = value["name"].as_str().is_some_and(|name| name.ends_with(TOOL)) && value["description"].is_string();
    let inside = match value {
        Value::Array(values) => values.iter().any(declares),
        Value::Object(fields) => fields.values().any(declares),
        _ => false,
    };
    inside || (is_tool && value["defer_loading"] != true)
}

fn newest_result(body: &Value) -> Option<String> {
    let items = body["messages"].as_array().or(body["input"].as_array())?;
    let pieces = items.iter().flat_map(|item| item["content"].as_array().into_iter().flatten().chain([item]));
    let mut results = pieces.filter(|piece| {
        piece["role"] == "tool" || piece["type"] == "tool_result" || piece["type"] == "function_call_output"
    });
    results.next_back().map(Value::to_string)
}
