//! The tool by which a model asks for a recall. The agent declares a stub, and Plimsoll replaces what that returns.

use std::ops::RangeInclusive;

use memchr::memmem;

use crate::dialect::Request;
use crate::history::{Item, Json, Link, RECALL_TOOL, Role, call_of, caller_of};

/// A name lies no deeper than this in a list of tools: in a namespace or a list of declarations, in a function.
const MAX_DEPTH: usize = 5;

pub(crate) const NOTHING_REMOVED: &str =
    "Nothing has been removed from this conversation, so there is nothing to recall. All of it is above.";
pub(crate) const NOTHING_FOUND: &str = "Nothing that was removed from this conversation matches, beyond what is above. \
    Try other words: an exact name, path or number works best.";
pub(crate) const NOTHING_IN_RANGE: &str = "No message with those numbers has been removed. Those that exist are above.";
pub(crate) const NO_ROOM: &str = "The context window has no room for more. Ask again in the next step.";
/// Stands for an answer wherever the history is read again, so that the stub's words are not taken for it.
pub(crate) const ANSWERED: &str = "[Passages from earlier in this conversation.]";

/// Whether a call's label, or its name alone, is this tool's.
pub(crate) fn is_named_in(label: &str) -> bool {
    label.split(' ').next().is_some_and(|name| name.ends_with(RECALL_TOOL))
}

pub(crate) struct Declaration {
    pub name: String,
    /// It has the arguments `from` and `to`.
    pub takes_range: bool,
}

/// How the request declares the tool, beside its history or in it.
pub(crate) fn declared(request: &Request) -> Option<Declaration> {
    let may_declare =
        |item: &&Item| item.role() == Role::System || (item.role() == Role::Tool && item.facts.answers.len() == 1);
    let fields = request.field(request.wire().keys().tools).map(|field| &field.value);
    let added = request.items.iter().filter(may_declare).map(|item| &item.raw);
    let mut lists = fields.into_iter().chain(added).filter(|list| memmem::find(list, RECALL_TOOL.as_bytes()).is_some());
    lists.find_map(|list| declaration_in(Json::parse(list)?, 0))
}

fn declaration_in(value: Json<'_>, depth: usize) -> Option<Declaration> {
    let fields = value.object();
    if is_named_in(&fields.text("name")) && !["role", "call_id", "tool_call_id"].iter().any(|key| fields.has(key)) {
        return Some(Declaration {
            name: fields.text("name").into_owned(),
            takes_range: value.raw().contains("\"from\""),
        });
    }
    let lists =
        ["tools", "function", "toolSpec", "functionDeclarations", "function_declarations"].map(|key| fields.get(key));
    let mut inner = value.elements().into_iter().chain(lists.into_iter().filter_map(Json::present));
    inner.find_map(|inner| (depth < MAX_DEPTH).then(|| declaration_in(inner, depth + 1)).flatten())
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
    /// `None` if the call has neither words nor a range, which the stub's own error tells the model.
    pub fn question(&self, request: &Request) -> Option<Question> {
        let (item, place) = caller_of(request.items.get(..self.index)?, self.call)?;
        let message = request.message(item);
        let arguments = Json::parse(message.calls().nth(place)?.arguments.as_bytes())?.object();
        // Models also write a number as a string, or as its label shows it.
        let number = |key: &str| arguments.get(key).text_or_canonical().trim_start_matches('#').parse::<usize>().ok();
        let range = match (number("from"), number("to")) {
            (None, None) => None,
            (Some(from), Some(to)) => Some(from.min(to)..=from.max(to)),
            (from, to) => Some(from.unwrap_or(1)..=to.unwrap_or(usize::MAX)),
        };
        let words = arguments.get("query");
        (words.is_string() || range.is_some()).then(|| Question { words: words.text().trim().to_owned(), range })
    }
}

/// What a call of the tool asks for. With words and a range, those are looked for in that.
pub(crate) struct Question {
    pub words: String,
    pub range: Option<RangeInclusive<usize>>,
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
