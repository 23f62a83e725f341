//! `plimsoll conversations`.

use std::io::IsTerminal;

use serde_json::Value;

use super::client::Remote;
use super::fields::{date, dollars, fullness, list, saving, table, word};
use super::terminal::inert;

const TITLE_CHARS: usize = 48;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those whose first words, model, upstream or id have all of these
    words: Vec<String>,
    /// Only those whose requests stated this `user`, `safety_identifier` or `metadata.user_id`
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The order
    #[arg(long, value_parser = ["recent", "oldest", "title", "tokens", "requests", "saved"], default_value = "recent")]
    sort: String,
    /// How many to list, up to 1,000
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1_000)]
    limit: usize,
    /// How many to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: usize,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(Args { words: search, user, sort, limit, offset, remote }: Args) -> anyhow::Result<()> {
    let pairs = [("q", search.join(" ")), ("sort", sort), ("limit", limit.to_string()), ("offset", offset.to_string())];
    let is_search = !search.is_empty() || user.is_some();
    let pairs = pairs.into_iter().chain(user.map(|user| ("user", user)));
    let path =
        format!("conversations?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish());
    let (clients, mut replies) = (remote.clients().await?, Vec::new());
    for client in &clients {
        replies.push(client.get(&path).await);
    }
    replies.sort_by_key(Result::is_err);
    let mut replies = replies.into_iter();
    let mut reply = replies.next().transpose()?.unwrap_or_default();
    replies.flatten().for_each(|other| add_live(&mut reply, &other));
    if let Some(problem) = reply["store_error"].as_str() {
        eprintln!("plimsoll: stored conversations are left out: {}", inert(problem));
    }
    remote.print(&reply, |reply| words(reply, is_search))?;
    let listed = offset + list(&reply["conversations"]).len();
    if reply["total"].as_u64() > Some(listed as u64) {
        eprintln!("plimsoll: there are {} in all; --offset {listed} lists the next", word(&reply["total"]));
    }
    for client in clients.iter().filter(|_| std::io::stderr().is_terminal()) {
        eprintln!("plimsoll: dashboard at {}", client.dashboard());
    }
    Ok(())
}

/// Proxies that share a store list the same conversations. One that observes, or has another store, adds its own.
fn add_live(reply: &mut Value, other: &Value) {
    let Some(listed) = reply.get_mut("conversations").and_then(Value::as_array_mut) else { return };
    for live in list(&other["conversations"]).iter().rev().filter(|it| it["live"] == true) {
        match listed.iter_mut().find(|it| it["id"] == live["id"]) {
            Some(same) => same.clone_from(live),
            None => listed.insert(0, live.clone()),
        }
    }
}

fn words(reply: &Value, is_search: bool) -> String {
    let conversations = list(&reply["conversations"]);
    if conversations.is_empty() && is_search {
        return "No conversation matches.".to_owned();
    } else if conversations.is_empty() {
        return "No conversations yet. One appears here with an agent's second request.".to_owned();
    }
    let heads =
        ["ID", "MODEL", "RECEIVED", "SENT", "FULL", "CHECKPOINTS", "SAVED", "COST", "LAST REQUEST", "FIRST WORDS"];
    let rows = conversations.iter().map(|it| {
        [
            word(&it["id"]),
            word(&it["model"]),
            word(&it["tokens_received"]),
            word(&it["tokens_sent"]),
            fullness(it),
            word(&it["totals"]["compactions"]),
            saving(&it["totals"]),
            it["totals"]["usd_with"].as_f64().map_or("-".to_owned(), dollars),
            date(&it["last_seen_ms"]),
            word(&it["title"]).chars().take(TITLE_CHARS).collect(),
        ]
    });
    table(&std::iter::once(heads.map(str::to_owned)).chain(rows).collect::<Vec<_>>(), 2..8)
}
