//! History that a provider holds, and that a client only names: by the id of the previous response or interaction, or
//! by an `item_reference`.

use std::borrow::Cow;

use memchr::memmem;

use super::Dialect;
use super::steps::{self, StreamedSteps};
use crate::history::{Item, Json, Object, Role, array};

pub(crate) const PREVIOUS: &str = "previous_response_id";
/// An item that only refers to another is never longer than this.
const MAX_REFERENCE: usize = 300;
/// The most that is kept of one reply's items.
const MAX_OUTPUT: usize = 16 << 20;

impl Dialect {
    /// The field by which a request names the reply that it follows, if the provider holds those.
    pub(crate) fn previous_key(self) -> Option<&'static str> {
        match self {
            Self::Responses => Some(PREVIOUS),
            Self::Interactions => Some(steps::PREVIOUS),
            _ => None,
        }
    }

    /// An `input`, or one item of it, as items that can stand in a list.
    pub(crate) fn as_items(self, input: Json<'_>) -> Vec<String> {
        match self {
            Self::Interactions => steps::as_steps(input),
            _ if input.is_string() => vec![format!(r#"{{"role":"user","content":{}}}"#, input.raw())],
            _ if input.is_object() => vec![input.raw().into()],
            _ => input.elements().into_iter().map(|item| item.raw().into()).collect(),
        }
    }
}

/// A reply as its provider holds it.
#[derive(Default)]
pub(crate) struct Response {
    /// Empty until it has begun, and once it has failed or grown too large.
    pub id: String,
    pub output: Vec<String>,
    pub has_ended: bool,
    pub is_unstored: bool,
    steps: StreamedSteps,
    bytes: usize,
}

impl Response {
    /// Takes in one event of a stream, or a whole reply.
    pub fn observe(&mut self, dialect: Dialect, event: &Object<'_>) {
        let inner = || event.any(&["response", "interaction"]).object();
        match &*event.text(if dialect == Dialect::Interactions { "event_type" } else { "type" }) {
            "" => self.end_with(event),
            "response.completed" | "response.incomplete" | "interaction.completed" => self.end_with(&inner()),
            "response.created" | "interaction.created" => {
                (self.id, self.is_unstored) = (inner().text("id").into(), is_unstored(&inner()));
            }
            "response.output_item.done" if self.admits(event.get("item")) => {
                self.output.push(event.get("item").raw().into());
            }
            "step.start" | "step.delta" if self.admits(event.any(&["step", "delta"])) => _ = self.steps.observe(event),
            _ => {}
        }
    }

    /// Whether a later request may name it.
    pub fn is_held(&self) -> bool {
        !self.id.is_empty() && !self.is_unstored
    }

    /// The output in a form that is valid where nothing of it is stored.
    pub fn portable_output(&self) -> Vec<String> {
        let items = || self.output.iter().filter_map(|item| Json::parse(item.as_bytes()));
        let is_bare = |it: Json<'_>| it.get("type").text() == "reasoning" && !it.object().has("encrypted_content");
        if items().any(is_bare) { items().filter_map(detached).collect() } else { self.output.clone() }
    }

    /// Some servers do not repeat the items at the end of a stream.
    fn end_with(&mut self, response: &Object<'_>) {
        let mut output = response.any(&["output", "steps"]).elements();
        output.drain(..output.iter().rposition(|step| steps::is_input(*step)).map_or(0, |last| last + 1));
        self.output.extend(std::mem::take(&mut self.steps).finish());
        if !output.is_empty() {
            self.output = output.into_iter().map(|item| item.raw().to_owned()).collect();
            self.bytes = self.output.iter().map(String::len).sum();
        }
        self.is_unstored |= is_unstored(response);
        self.has_ended = !is_unfinished(response) && response.text("status") != "failed" && self.bytes <= MAX_OUTPUT;
        self.id = if self.has_ended { response.text("id").into() } else { String::new() };
    }

    fn admits(&mut self, more: Json<'_>) -> bool {
        self.bytes += more.raw().len();
        self.bytes <= MAX_OUTPUT
    }
}

pub(crate) fn is_unfinished(response: &Object<'_>) -> bool {
    matches!(&*response.text("status"), "queued" | "in_progress")
}

/// The steps of an interaction that was fetched with its input. Some servers list that among them.
pub(crate) fn steps_of(interaction: &Object<'_>) -> Vec<String> {
    let steps = interaction.get("steps").elements();
    let has_input = steps.iter().any(|step| steps::is_input(*step));
    let input = if has_input { Vec::new() } else { steps::as_steps(interaction.get("input")) };
    input.into_iter().chain(steps.iter().map(|step| step.raw().to_owned())).collect()
}

pub(super) fn is_unstored(response: &Object<'_>) -> bool {
    response.get("store").raw() == "false"
}

/// The id that an item refers to, if it does nothing else.
pub(crate) fn reference(item: &Item) -> Option<Cow<'_, str>> {
    let may_be = item.raw.len() <= MAX_REFERENCE && memmem::find(&item.raw, b"\"id\"").is_some();
    may_be.then(|| item.json().object()).filter(is_reference).map(|fields| fields.text("id"))
}

pub(super) fn is_reference(item: &Object<'_>) -> bool {
    item.text("type") == "item_reference" || (item.has("id") && !item.has("type") && !item.has("role"))
}

/// An item of a provider's list of a history, in a form that may be sent again.
///
/// Such a list may lack reasoning, and an item that has its id is refused without the reasoning before it.
pub(crate) fn detached(item: Json<'_>) -> Option<String> {
    let fields = item.object();
    match &*fields.text("type") {
        "reasoning" => None,
        kind if kind == "message" || fields.has("call_id") => {
            let item = fields.without(&["id", "created_by"]).with(&[]);
            Some(without_withheld_images(Json::parse(item.as_bytes())?))
        }
        _ => Some(item.raw().to_owned()),
    }
}

/// A list may name an image and give neither its data nor its file.
fn without_withheld_images(item: Json<'_>) -> String {
    let is_withheld = |block: &Json<'_>| {
        block.get("type").text() == "input_image" && block.object().any(&["image_url", "file_id"]).present().is_none()
    };
    let withheld = item.object().any(&["content", "output"]).elements().into_iter().filter(is_withheld);
    item.replacing(withheld.map(|block| (block, r#"{"type":"input_text","text":"[An image was here.]"}"#.to_owned())))
}

/// An imported item without what Plimsoll had added to it. A checkpoint becomes a reply of its own, so that it counts as
/// nobody's words and the next compaction takes it in.
pub(crate) fn without_additions(dialect: Dialect, item: String) -> Vec<String> {
    let is_users = |json: &Json<'_>| json.get("role").text() == "user" || json.get("type").text() == "user_input";
    let Some(json) = item.contains("<plimsoll-").then(|| Json::parse(item.as_bytes())).flatten().filter(is_users)
    else {
        return vec![item];
    };
    let is_tagged = |block: &Json<'_>, tag: &str| block.get("text").text().trim_start().starts_with(tag);
    let mut blocks = json.get("content").elements();
    blocks.retain(|block| !is_tagged(block, "<plimsoll-recall>"));
    let message = |blocks: &[Json<'_>]| {
        (!blocks.is_empty()).then(|| json.object().with(&[("content", &array(blocks.iter().map(|it| it.raw())))]))
    };
    let place = blocks.iter().position(|block| is_tagged(block, "<plimsoll-checkpoint>"));
    let Some((before, [checkpoint, after @ ..])) = place.map(|place| blocks.split_at(place)) else {
        return vec![message(&blocks).unwrap_or_else(|| item.clone())];
    };
    let record = checkpoint.get("text").text().replace("<plimsoll-", "<earlier-").replace("</plimsoll-", "</earlier-");
    let record = dialect.wire().say(Role::Assistant, &record);
    message(before).into_iter().chain([record]).chain(message(after)).collect()
}

/// What stays of a deleted item: of a call or a result, enough to keep its partner in another turn valid.
pub(crate) fn emptied(item: &str) -> Option<String> {
    let fields = Json::parse(item.as_bytes())?.object();
    let content = match &*fields.text("type") {
        "function_call" if !fields.has("call_id") => return Some(fields.with(&[("arguments", "{}")])),
        "thought" => return Some(fields.without(&["summary"]).with(&[])),
        "function_call" => [("name", fields.get("name").raw()), ("arguments", r#""{}""#)].to_vec(),
        "function_result" => [("result", r#""[Deleted by the user.]""#)].to_vec(),
        "custom_tool_call" => [("name", fields.get("name").raw()), ("input", r#""""#)].to_vec(),
        "function_call_output" | "custom_tool_call_output" => [("output", r#""[Deleted by the user.]""#)].to_vec(),
        _ => return None,
    };
    let link = [("type", fields.get("type").raw()), ("call_id", fields.get("call_id").raw())];
    Some(Object::default().with(&[&link[..], &content].concat()))
}

/// The id of the response or interaction that a path names, and what follows it, as in `/v1/responses/ID/cancel`.
pub(crate) fn response_at(path: &str) -> Option<(&str, &str)> {
    let (_, rest) = path.rsplit_once("/responses/").or_else(|| path.rsplit_once("/interactions/"))?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}
