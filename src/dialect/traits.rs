//! Reads what providers' rules say of an item beyond its content.

use super::Dialect;
use crate::history::{AgentMessage, Json, Message, Object, Part, Role, Traits};
use crate::text::first_characters;

/// The items of the Responses API that are neither a call nor its output by their name.
const RESPONSES_ITEMS: &str = "message item_reference additional_tools configuration_update mcp_list_tools reasoning \
    compaction compaction_summary compaction_trigger agent_message program mcp_approval_request mcp_approval_response \
    reasoning_deadline current_time_reminder";
/// The blocks that are known, and are read as their JSON.
const JSON_BLOCKS: &str = "document search_result container_upload tool_reference mcp_tool_listing fallback browser_state \
    input_video";
const MAX_KIND_CHARACTERS: usize = 64;

/// `message` is what `item` says.
pub(super) fn of(dialect: Dialect, item: Json<'_>, message: &Message<'_>) -> Traits {
    let mut traits = Traits { unknown: unknown_block(message), ..Traits::default() };
    match (dialect, message.role) {
        (Dialect::Anthropic, Role::System) => {
            traits.expires = item.get("clear_at").text() == "next_user_message";
        }
        (Dialect::Anthropic, Role::Tool) if item.raw().contains("\"running\"") => {
            let blocks = item.get("content").elements().into_iter().map(Json::object);
            blocks
                .filter(|it| it.text("status") == "running")
                .for_each(|it| traits.leave_open(&it.text("tool_use_id")));
        }
        (Dialect::Responses, Role::Assistant) if message.calls().next().is_some() => {
            let fields = item.object();
            let kind = fields.text("type");
            traits.from_agent = (kind == "agent_message").then(|| agent_message(&fields));
            traits.unknown = (!kind.ends_with("_call") && !is_among(&kind, RESPONSES_ITEMS)).then(|| name(&kind));
        }
        _ => {}
    }
    traits
}

/// Agents are named by paths, such as `/root/reviewer`. What does not come from below is taken to be a task.
fn agent_message(item: &Object<'_>) -> AgentMessage {
    let (author, recipient) = (item.text("author"), item.text("recipient"));
    let is_from_below = author.strip_prefix(&*recipient).is_some_and(|rest| rest.starts_with('/'));
    if is_from_below || recipient.trim_start_matches('/') == "root" { AgentMessage::Report } else { AgentMessage::Task }
}

fn unknown_block(message: &Message<'_>) -> Option<Box<str>> {
    message.parts.iter().find_map(|part| {
        let Part::Other(block) = part else { return None };
        let kind = block.get("type").text();
        (!kind.is_empty() && !is_among(&kind, JSON_BLOCKS) && !is_among(&kind, RESPONSES_ITEMS)).then(|| name(&kind))
    })
}

fn is_among(kind: &str, known: &str) -> bool {
    known.split_whitespace().any(|it| it == kind)
}

/// It goes into the log.
fn name(kind: &str) -> Box<str> {
    first_characters(kind, MAX_KIND_CHARACTERS).0.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_").into()
}
