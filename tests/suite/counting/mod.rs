//! What the counter promises. The checks against recorded usage need `PLIMSOLL_CORPUS`.

mod anchors;
mod corpus;
mod media;

use plimsoll::count::{Counter, Estimate, Profile};
use plimsoll::dialect::{Dialect, Endpoint, Reader, Request, Unread};
use serde_json::{Value, json};

fn read(reader: &Reader, dialect: Dialect, body: &impl ToString) -> Result<Request, Unread> {
    reader.read(&Endpoint::usual(dialect, ""), body.to_string().into())
}

fn estimate(dialect: Dialect, model: &str, body: &impl ToString) -> Estimate {
    let request = read(&Reader::default(), dialect, body).unwrap();
    Counter::default().estimate(&Profile::of(dialect, model), &request, &request.items)
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn words(count: usize) -> String {
    " word".repeat(count)
}

#[test]
fn openais_verified_count_of_named_messages_is_matched() {
    let example = |name: &str, text: &str| json!({"role": "system", "name": name, "content": text});
    let body = json!({"messages": [
        {"role": "system", "content":
            "You are a helpful, pattern-following assistant that translates corporate jargon into plain English."},
        example("example_user", "New synergies will help drive top-line growth."),
        example("example_assistant", "Things working well together will increase revenue."),
        example("example_user",
            "Let's circle back when we have more bandwidth to touch base on opportunities for increased leverage."),
        example("example_assistant", "Let's talk later when we're less busy about how to do better."),
        user("This late pivot means we don't have time to boil the ocean for the client deliverable."),
    ]});
    let counts = ["gpt-3.5-turbo", "gpt-4-0613", "gpt-4o"].map(|model| estimate(Dialect::Chat, model, &body).total());
    assert_eq!(counts, [129, 129, 124]);
}

#[test]
fn openais_verified_count_of_a_tool_is_matched() {
    let body = json!({
        "messages": [
            {"role": "system", "content": "You are a helpful assistant that can answer to questions about the weather."},
            user("What's the weather like in San Francisco?"),
        ],
        "tools": [{"type": "function", "function": {
            "name": "get_current_weather",
            "description": "Get the current weather in a given location",
            "parameters": {"type": "object", "required": ["location"], "properties": {
                "location": {"type": "string", "description": "The city and state, e.g. San Francisco, CA"},
                "unit": {"type": "string", "description": "The unit of temperature to return",
                    "enum": ["celsius", "fahrenheit"]},
            }},
        }}],
    });
    assert_eq!(["gpt-4", "gpt-4o"].map(|model| estimate(Dialect::Chat, model, &body).total()), [105, 101]);
}

#[test]
fn one_counter_follows_changes_of_model_and_settings() {
    let (reader, counter) = (Reader::default(), Counter::default());
    let count = |model: &str, choice: &str| {
        let tools = json!([{"name": "read", "input_schema": {"type": "object"}}]);
        let body = json!({"messages": [user(&words(100))], "tools": tools, "tool_choice": {"type": choice}});
        let request = read(&reader, Dialect::Anthropic, &body).unwrap();
        counter.estimate(&Profile::of(Dialect::Anthropic, model), &request, &request.items)
    };
    let old = count("claude-opus-4-5", "auto");
    assert_eq!(count("claude-opus-4-5", "any").tools - old.tools, 95);
    assert!(count("claude-opus-4-7", "auto").items[0].text > old.items[0].text + 25);
    assert_eq!(count("claude-opus-4-5", "auto").total(), old.total());
}

#[test]
fn one_counter_follows_changes_of_the_output_schema() {
    let (reader, counter) = (Reader::default(), Counter::default());
    let count = |length: usize| {
        let format = json!({"textFormat": {"schema": {"description": words(length)}}});
        let body = json!({"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "outputConfig": format});
        let request = read(&reader, Dialect::Converse, &body).unwrap();
        counter.estimate(&Profile::of(Dialect::Converse, "claude-opus-4-5"), &request, &request.items).tools
    };
    assert!(count(10) + 400 < count(500));
}

#[test]
fn a_deferred_tool_costs_nothing() {
    let tools = |deferred: usize| {
        let mut tools = vec![json!({"name": "later", "description": words(500), "defer_loading": true}); deferred];
        tools.push(json!({"name": "now"}));
        estimate(Dialect::Anthropic, "claude-sonnet-4-6", &json!({"messages": [user("Hi")], "tools": tools})).tools
    };
    assert_eq!(tools(3), tools(0));
}

#[test]
fn thinking_of_earlier_turns_counts_only_for_models_that_keep_it() {
    let thought = json!({"role": "assistant", "content": [
        {"type": "thinking", "thinking": "", "signature": "x".repeat(5_000)}, {"type": "text", "text": "Done."}]});
    let body = json!({"messages": [user("One"), thought, user("Two"), thought]});
    let thinking = |model| [1, 3].map(|index| estimate(Dialect::Anthropic, model, &body).items[index].thinking > 500);
    assert_eq!(thinking("claude-sonnet-4-5"), [false, true]);
    assert_eq!(thinking("claude-sonnet-4-6"), [true, true]);
}

#[test]
fn encrypted_content_is_counted_as_the_text_it_hides() {
    let blob = "gA3x9Qz7Lp".repeat(1_000);
    for kind in ["reasoning", "compaction"] {
        let body = json!({"input": [user("Go"), {"type": kind, "encrypted_content": blob}]});
        let items = estimate(Dialect::Responses, "gpt-5", &body).items;
        assert!(items[0].text > 0 && (1_200..2_000).contains(&items[1].total()), "{kind}: {items:?}");
    }
}

#[test]
fn nothing_before_the_providers_compaction_is_counted() {
    let compacted = json!({"role": "assistant", "content": [
        {"type": "text", "text": words(900)}, {"type": "compaction", "content": words(100)}]});
    let body = json!({"messages": [user(&words(5_000)), compacted, user("Go on")]});
    assert!((100..150).contains(&estimate(Dialect::Anthropic, "claude-opus-4-6", &body).total()));
}

#[test]
fn text_with_a_lone_surrogate_is_counted() {
    let text = format!(r#""\ud83d{}""#, words(100));
    let body = format!(
        r#"{{"messages":[{{"role":"user","content":{text}}}],"tools":[{{"function":{{"name":"a","description":{text}}}}}]}}"#
    );
    let estimate = estimate(Dialect::Chat, "gpt-4o", &body);
    assert!(estimate.items[0].text > 100 && estimate.tools > 100, "{estimate:?}");
}

#[test]
fn a_schema_of_any_depth_is_counted() {
    let schema = r#"{"type":["array","array"],"items":"#.repeat(2_000) + "{}" + &"}".repeat(2_000);
    let body = format!(
        r#"{{"messages":[{}],"tools":[{{"name":"a","parameters":{{"properties":{{"b":{schema}}}}}}}]}}"#,
        user("Hi")
    );
    for model in ["gpt-4o", "claude-opus-4-5", "gemini-2.0-flash"] {
        assert!(estimate(Dialect::Chat, model, &body).tools > 2_000, "{model}");
    }
}
