//! `plimsoll conversations`.

use serde_json::Value;

use super::client::Remote;
use super::fields::{fullness, list, saving, table, word};
use super::terminal::inert;

const TITLE_CHARS: usize = 48;

pub(super) async fn run(remote: Remote) -> anyhow::Result<()> {
    let reply = remote.client()?.get("conversations").await?;
    if let Some(problem) = reply["store_error"].as_str() {
        eprintln!("plimsoll: stored conversations are left out: {}", inert(problem));
    }
    Ok(remote.print(&reply, words)?)
}

fn words(reply: &Value) -> String {
    let conversations = list(&reply["conversations"]);
    if conversations.is_empty() {
        return "No conversations yet. One appears here with an agent's second request.".to_owned();
    }
    let heads = ["ID", "MODEL", "RECEIVED", "SENT", "FULL", "CHECKPOINTS", "SAVED", "FIRST WORDS"].map(str::to_owned);
    let rows = conversations.iter().map(|it| {
        let title = if it["live"] == true { word(&it["title"]) } else { "(only in the store)".to_owned() };
        [
            word(&it["id"]),
            word(&it["model"]),
            word(&it["tokens_received"]),
            word(&it["tokens_sent"]),
            fullness(it),
            word(&it["totals"]["compactions"]),
            saving(&it["totals"]),
            title.chars().take(TITLE_CHARS).collect(),
        ]
    });
    table(&std::iter::once(heads).chain(rows).collect::<Vec<_>>(), 2..7)
}
