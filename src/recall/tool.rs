//! The tool by which a model asks for a recall. The agent declares a stub, and Plimsoll replaces what that returns.

use memchr::memmem;

use crate::dialect::Request;
use crate::history::{Item, Json, Link, RECALL_TOOL, Role, call_of};

/// A name lies no deeper than this in a list of tools: in a namespace or a list of declarations, in a function.
const MAX_DEPTH: usize = 5;

pub(crate) const NOTHING_REMOVED: &str =
    "Nothing has been removed from this conversation, so there is nothing to recall. All of it is above.";
pub(crate) const NOTHING_FOUND: &str = "Nothing that was removed from this conversation matches, beyond what is above. \
    Try other words: an exact name, path or number works best.";
pub(crate) const NO_ROOM: &str = "The context window has no room for more. Ask again in the next step.";
/// Stands for an answer wherever the history is read again, so that the stub's words are not taken for it.
pub(crate) const ANSWERED: &str = "[Passages from earlier in this conversation.]";

/// Whether a call's label, or its name alone, is this tool's.
pub(crate) fn is_named_in(label: &str) -> bool {
    label.split(' ').next().is_some_and(|name| name.ends_with(RECALL_TOOL))
}

/// The name under which the request declares the tool, beside its history or in it.
pub(crate) fn declared(request: &Request) -> Option<String> {
    let may_declare =
        |item: &&Item| item.role() == Role::System || (item.role() == Role::Tool && item.facts.answers.len() == 1);
    let fields = request.field(request.wire().keys().tools).map(|field| &field.value);
    let added = request.items.iter().filter(may_declare).map(|item| &item.raw);
    let mut lists = fields.into_iter().chain(added).filter(|list| memmem::find(list, RECALL_TOOL.as_bytes()).is_some());
    lists.find_map(|list| name_in(Json::parse(list)?, 0))
}

fn name_in(value: Json<'_>, depth: usize) -> Option<String> {
    let fields = value.object();
    if is_named_in(&fields.text("name")) && !["role", "call_id", "tool_call_id"].iter().any(|key| fields.has(key)) {
        return Some(fields.text("name").into_owned());
    }
    let lists =
        ["tools", "function", "toolSpec", "functionDeclarations", "function_declarations"].map(|key| fields.get(key));
    let mut inner = value.elements().into_iter().chain(lists.into_iter().filter_map(Json::present));
    inner.find_map(|inner| (depth < MAX_DEPTH).then(|| name_in(inner, depth + 1)).flatten())
}

/// A result of the tool.
#[derive(Clone, Copy)]
pub(crate) struct ToolResult<'a> {
    /// Its item's index, and its number among that item's results.
    pub index: usize,
    pub result: usize,
    call: &'a Link,
}

impl ToolResult<'_> {
    /// `None` if the call has no string for it, which the stub's own error tells the model.
    pub fn query(&self, request: &Request) -> Option<String> {
        let (item, place) =
            request.items.iter().take(self.index).rev().find_map(|item| {
                Some((item, item.facts.calls.iter().position(|call| std::ptr::eq(call, self.call))?))
            })?;
        let message = request.message(item);
        let query = Json::parse(message.calls().nth(place)?.arguments.as_bytes())?.get("query");
        query.is_string().then(|| query.text().into_owned())
    }
}

/// The tool's results from the item at `from` on.
pub(crate) fn results(items: &[Item], from: usize) -> Vec<ToolResult<'_>> {
    let later = items.get(from..).filter(|later| later.iter().any(|item| item.facts.recalls)).unwrap_or_default();
    let places =
        later.iter().zip(from..).flat_map(|(item, index)| (0..item.facts.answers.len()).map(move |nth| (index, nth)));
    let all =
        places.filter_map(|(index, result)| Some(ToolResult { index, result, call: call_of(items, index, result)? }));
    all.filter(|found| is_named_in(&found.call.label)).collect()
}
