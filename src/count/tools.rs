//! The tokens of tool definitions and output schemas, in whichever dialect they are spelled.

use super::Profile;
use super::rules::Notation;
use super::typescript::{self, Function, MAX_DEPTH};
use crate::history::{Json, quote};

const PARAMETERS: [&str; 4] = ["parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"];
/// OpenAI enforces these keywords of an output schema without showing them to the model.
const ENFORCED: [&str; 4] = ["required", "additionalProperties", "$schema", "format"];
/// The rough size of definitions that the provider supplies, by the start of the tool's type.
const BUILT_IN: [(&str, u64); 10] = [
    ("bash_", 245),
    ("text_editor_", 700),
    ("computer", 1_200),
    ("memory_", 1_000),
    ("code_execution_", 1_500),
    ("code_interpreter", 1_300),
    ("image_generation", 2_200),
    ("web_search", 2_000),
    ("web_fetch_", 500),
    ("tool_search", 200),
];

/// The tools that the model is shown, without the instructions that come with them. `None` if there are no tools.
pub(super) fn definitions(profile: &Profile, tools: Json<'_>) -> Option<u64> {
    let listed = if tools.is_object() { vec![tools] } else { tools.elements() };
    if listed.is_empty() {
        return None;
    }
    let (mut functions, mut tokens) = (Vec::new(), 0);
    for tool in listed.into_iter().flat_map(members) {
        let outer = tool.object();
        let fields =
            outer.any(&["function", "custom", "toolSpec"]).present().map_or_else(|| outer.clone(), Json::object);
        if outer.get("defer_loading").is_true() || fields.get("defer_loading").is_true() {
            continue;
        }
        let kind = outer.text("type");
        if fields.has("name") && matches!(&*kind, "" | "function" | "custom") {
            tokens += profile.rules.tools.per_tool + profile.text(&fields.get("format").text_or_canonical());
            let (name, description) = (fields.get("name"), fields.get("description"));
            let parameters = fields.any(&PARAMETERS).present().unwrap_or(fields.get("inputSchema").get("json"));
            functions.push(Function { name, description, parameters });
        } else {
            let known = BUILT_IN.iter().find(|(start, _)| kind.starts_with(start));
            tokens += known.map_or_else(|| profile.text(&tool.canonical()), |(_, tokens)| *tokens);
        }
    }
    Some(tokens + rendered(profile, &functions))
}

/// The tools of a group, or the tool itself.
fn members(tool: Json<'_>) -> Vec<Json<'_>> {
    let group = tool.object().any(&["functionDeclarations", "function_declarations", "tools"]);
    if group.is_array() { group.elements() } else { vec![tool] }
}

fn rendered(profile: &Profile, functions: &[Function<'_>]) -> u64 {
    let notation = profile.rules.tools.notation;
    let one = |Function { name, description, parameters }: &Function<'_>| {
        if notation == Notation::Strings {
            return [name, description, parameters].into_iter().map(|json| strings(profile, *json, 0)).sum();
        }
        let space = if notation == Notation::SpacedJson { " " } else { "" };
        let fields = [("name", name), ("description", description), ("parameters", parameters)];
        let present = fields.into_iter().filter_map(|(key, value)| Some((key, value.present()?)));
        let fields = present.map(|(key, value)| format!("\"{key}\":{space}{}", spelled(value, space, &[], 0)));
        profile.text(&format!("{{{}}}", fields.collect::<Vec<_>>().join(&format!(",{space}"))))
    };
    match notation {
        _ if functions.is_empty() => 0,
        Notation::TypeScript => profile.text(&typescript::namespace(functions)),
        _ => functions.iter().map(one).sum(),
    }
}

/// An output schema with its instructions. `format` is the schema, or an object that holds and names it.
pub(super) fn output_schema(profile: &Profile, format: Json<'_>) -> u64 {
    let (Some(prompt), Some(_)) = (profile.rules.tools.schema, format.present()) else { return 0 };
    let fields = format.object();
    if fields.text("type") == "json_object" {
        return 0;
    }
    let schema = fields.get("schema").present().unwrap_or(format);
    let shown = match profile.rules.tools.notation {
        Notation::TypeScript => spelled(schema, "", &ENFORCED, 0),
        _ => spelled(schema, " ", &[], 0),
    };
    prompt + profile.text(&fields.text("name")) + profile.text(&fields.text("description")) + profile.text(&shown)
}

/// JSON with `space` after commas and colons, and without the `hidden` keywords.
fn spelled(json: Json<'_>, space: &str, hidden: &[&str], depth: usize) -> String {
    let inner = |value| spelled(value, space, hidden, depth + 1);
    let joined = |members: Vec<String>| members.join(&format!(",{space}"));
    if depth >= MAX_DEPTH {
        json.raw().to_owned()
    } else if json.is_array() {
        format!("[{}]", joined(json.elements().into_iter().map(inner).collect()))
    } else if json.is_object() {
        let fields = json.object();
        let shown = fields.iter().filter(|(key, value)| value.is_object() || !hidden.contains(&&**key));
        format!(
            "{{{}}}",
            joined(shown.map(|(key, value)| format!("{}:{space}{}", quote(&key), inner(value))).collect())
        )
    } else {
        json.canonical()
    }
}

/// The tokens of a schema's strings and property names.
fn strings(profile: &Profile, json: Json<'_>, depth: usize) -> u64 {
    if depth >= MAX_DEPTH {
        return profile.text(json.raw());
    }
    let fields = json.object();
    let names: u64 = fields.get("properties").object().iter().map(|(name, _)| profile.text(&name)).sum();
    let values = fields.iter().map(|(_, value)| value).chain(json.elements());
    names + profile.text(&json.text()) + values.map(|value| strings(profile, value, depth + 1)).sum::<u64>()
}
