//! History that a provider of the Responses API holds, and that a client only names: by `previous_response_id` or by
//! an `item_reference`.

use std::borrow::Cow;

use memchr::memmem;

use crate::history::{Item, Json, Object};

pub(crate) const PREVIOUS: &str = "previous_response_id";
/// An item that only refers to another is never longer than this.
const MAX_REFERENCE: usize = 300;
/// The most that is kept of one reply's items.
const MAX_OUTPUT: usize = 16 << 20;

/// A reply as its provider holds it.
#[derive(Default)]
pub(crate) struct Response {
    /// Empty until it has ended, and if the provider does not hold it.
    pub id: String,
    pub output: Vec<String>,
    is_unstored: bool,
}

impl Response {
    /// Takes in one event of a stream, or a whole reply.
    pub fn observe(&mut self, event: &Object<'_>) {
        match &*event.text("type") {
            "" => self.end_with(event),
            "response.completed" | "response.incomplete" => self.end_with(&event.get("response").object()),
            "response.created" => self.is_unstored = is_unstored(&event.get("response").object()),
            "response.output_item.done" if self.bytes() <= MAX_OUTPUT => {
                self.output.push(event.get("item").raw().into())
            }
            _ => {}
        }
    }

    pub fn has_ended(&self) -> bool {
        !self.id.is_empty()
    }

    /// Some servers do not repeat the items at the end of a stream.
    fn end_with(&mut self, response: &Object<'_>) {
        let output = response.get("output").elements();
        if !output.is_empty() {
            self.output = output.into_iter().map(|item| item.raw().to_owned()).collect();
        }
        let is_held = !self.is_unstored && !is_unstored(response);
        if is_held
            && !matches!(&*response.text("status"), "queued" | "in_progress" | "failed")
            && self.bytes() <= MAX_OUTPUT
        {
            self.id = response.text("id").into();
        }
    }

    fn bytes(&self) -> usize {
        self.output.iter().map(String::len).sum()
    }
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

/// An `input`, or one item of it, as items that can stand in a list.
pub(crate) fn as_items(input: Json<'_>) -> Vec<String> {
    if input.is_string() {
        return vec![format!(r#"{{"role":"user","content":{}}}"#, input.raw())];
    }
    if input.is_object() {
        vec![input.raw().into()]
    } else {
        input.elements().into_iter().map(|it| it.raw().into()).collect()
    }
}

/// An item of a provider's list of a history, in a form that may be sent again.
///
/// Such a list may lack reasoning, and an item that has its id is refused without the reasoning before it.
pub(crate) fn detached(item: Json<'_>) -> Option<String> {
    let fields = item.object();
    match &*fields.text("type") {
        "reasoning" => None,
        kind if kind == "message" || fields.has("call_id") => Some(fields.without(&["id", "created_by"]).with(&[])),
        _ => Some(item.raw().to_owned()),
    }
}

/// What stays of a deleted item: of a call or a result, enough to keep its partner in another turn valid.
pub(crate) fn emptied(item: &str) -> Option<String> {
    let fields = Json::parse(item.as_bytes())?.object();
    let content = match &*fields.text("type") {
        "function_call" => [("name", fields.get("name").raw()), ("arguments", r#""{}""#)].to_vec(),
        "custom_tool_call" => [("name", fields.get("name").raw()), ("input", r#""""#)].to_vec(),
        "function_call_output" | "custom_tool_call_output" => [("output", r#""[Deleted by the user.]""#)].to_vec(),
        _ => return None,
    };
    let link = [("type", fields.get("type").raw()), ("call_id", fields.get("call_id").raw())];
    Some(Object::default().with(&[&link[..], &content].concat()))
}

/// The id of the response that a path names, as in `/v1/responses/ID`.
pub(crate) fn response_at(path: &str) -> Option<&str> {
    let (before, id) = path.trim_end_matches('/').rsplit_once('/')?;
    before.ends_with("/responses").then_some(id)
}
