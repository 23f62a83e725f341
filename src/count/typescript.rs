//! Tools as OpenAI shows them to its models: a namespace of TypeScript-like declarations.

use crate::history::{Json, Object};

/// Below this depth, a schema is counted as it is spelled.
pub(super) const MAX_DEPTH: usize = 24;
const BOUNDS: [&str; 2] = ["minimum", "maximum"];

pub(super) struct Function<'a> {
    pub name: Json<'a>,
    pub description: Json<'a>,
    pub parameters: Json<'a>,
}

pub(super) fn namespace(functions: &[Function<'_>]) -> String {
    let declarations: String = functions.iter().map(declaration).collect();
    format!("namespace functions {{\n\n{declarations}}} // namespace functions")
}

fn declaration(function: &Function<'_>) -> String {
    let schema = function.parameters.object();
    let parameter = match object(&schema, 0) {
        Some(fields) => format!("_: {}{fields}", comment(&schema.text("description"))),
        None => String::new(),
    };
    // Each shared type is counted once, so that references cannot multiply the work.
    let shared = schema.any(&["$defs", "definitions"]).object();
    let shared: String = shared.iter().map(|(_, definition)| type_of(definition, 1)).collect();
    let (about, name) = (comment(&function.description.text()), function.name.text());
    format!("{about}type {name} = ({parameter}{shared}) => any;\n\n")
}

fn comment(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("// {text}\n") }
}

/// An object with fields. It is written on one line unless a field has a comment.
fn object(schema: &Object<'_>, depth: usize) -> Option<String> {
    let mut required: Vec<_> = schema.get("required").elements().into_iter().map(Json::text).collect();
    required.sort_unstable();
    let (mut inline, mut lines, mut commented) = (Vec::new(), String::new(), false);
    for (name, property) in schema.get("properties").object().iter() {
        let fields = property.object();
        let optional = if required.binary_search(&name).is_ok() { "" } else { "?" };
        let field = format!("{name}{optional}: {}", type_of(property, depth + 1));
        let above = annotations(&fields);
        let default = fields.get("default").present().map(|value| format!(" // default: {}", value.canonical()));
        commented |= !above.is_empty() || default.is_some();
        lines.extend([&above, &field, ",", default.as_deref().unwrap_or_default(), "\n"]);
        inline.push(field);
    }
    (!inline.is_empty())
        .then(|| if commented { format!("{{\n{lines}}}") } else { format!("{{ {} }}", inline.join(", ")) })
}

/// The comments above a field.
fn annotations(field: &Object<'_>) -> String {
    let title = if field.has("title") { comment(&field.text("title")) + "//\n" } else { String::new() };
    let examples: String =
        field.get("examples").elements().into_iter().map(|example| format!("// - {}\n", example.canonical())).collect();
    let heading = if examples.is_empty() { "" } else { "// Examples:\n" };
    let bounds = BOUNDS.into_iter().filter_map(|key| Some(format!("{key}: {}", field.get(key).present()?.raw())));
    let bounds = comment(&bounds.collect::<Vec<_>>().join(", "));
    title + &comment(&field.text("description")) + heading + &examples + &bounds
}

fn type_of(schema: Json<'_>, depth: usize) -> String {
    if depth >= MAX_DEPTH {
        return schema.raw().to_owned();
    }
    let fields = schema.object();
    let mut options: Vec<String> = if let Some(values) = fields.get("enum").present() {
        values.elements().into_iter().map(Json::canonical).collect()
    } else if let Some(value) = fields.get("const").present() {
        vec![value.canonical()]
    } else if let Some(variants) = fields.any(&["anyOf", "oneOf", "allOf"]).present() {
        variants.elements().into_iter().map(|variant| type_of(variant, depth + 1)).collect()
    } else {
        let kind = fields.get("type");
        let mut kinds: Vec<_> =
            kind.elements().into_iter().chain(kind.is_string().then_some(kind)).map(Json::text).collect();
        // A repeated type would render its subtree again, at every level.
        kinds.sort_unstable();
        kinds.dedup();
        kinds.iter().map(|kind| named(kind, &fields, depth)).collect()
    };
    if options.is_empty() {
        options
            .push(fields.text("$ref").rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("any").to_owned());
    }
    options.join(" | ")
}

fn named(kind: &str, schema: &Object<'_>, depth: usize) -> String {
    match kind {
        "integer" => "number".to_owned(),
        "array" => type_of(schema.get("items"), depth + 1) + "[]",
        "object" => object(schema, depth).unwrap_or_else(|| "object".to_owned()),
        other => other.to_owned(),
    }
}
