//! Finds the commands of an agent that writes them as text and gets their output as user messages.

use crate::sim::Turn;

const SHELLS: [&str; 5] = ["bash", "sh", "shell", "zsh", "mswea_bash_command"];

/// Each turn's command. There are none unless the agent calls no tools and most of its replies hold a command: in a
/// chat, a command is advice, and a person answers it.
pub(super) fn of(turns: &[Turn]) -> Vec<Option<String>> {
    let commands: Vec<_> = turns.iter().map(|turn| fenced(&turn.text).or_else(|| tagged(&turn.text))).collect();
    let with = commands.iter().flatten().count();
    let is_agent = with > turns.len() - with && turns.iter().all(|turn| turn.calls.is_empty());
    if is_agent { commands } else { vec![None; turns.len()] }
}

/// The content of a reply's shell code blocks.
fn fenced(reply: &str) -> Option<String> {
    let blocks = reply.split("```").filter_map(|block| block.split_once('\n'));
    let commands: String = blocks.filter(|(language, _)| SHELLS.contains(language)).map(|(_, code)| code).collect();
    (!commands.is_empty()).then_some(commands)
}

/// The content of the XML element that ends a reply.
fn tagged(reply: &str) -> Option<String> {
    let (before, name) = reply.trim_end().strip_suffix('>')?.rsplit_once("</")?;
    Some(before.rsplit_once(&format!("<{name}>"))?.1.to_owned())
}
