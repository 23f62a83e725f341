//! `plimsoll show`.

use std::io::{IsTerminal, Write};

use serde_json::{Value, json};

use super::client::{Client, Remote, path_of};
use super::events;
use super::fields::{date, dollars, fullness, list, saving, table, word};
use super::terminal::inert;

/// How many of the latest turns, and of the latest recoveries, are listed.
const LATEST: usize = 10;
/// How much of each turn `--turns` prints.
const TURN_CHARS: usize = 70;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The conversation's name or id, or the first digits of that
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Print the summary and ledger of this checkpoint [default: the one in force]
    #[arg(long, value_name = "GENERATION", conflicts_with = "json")]
    checkpoint: Option<u32>,
    /// Print the body that last went upstream, with keys masked
    #[arg(long, conflicts_with_all = ["checkpoint", "turns"])]
    request: bool,
    /// List the turns of that request, and what became of each
    #[arg(long, conflicts_with = "checkpoint")]
    turns: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let (client, path) = (args.remote.client(Some(&args.id)).await?, path_of(&args.id));
    if args.request {
        let (body, mut out) = (client.get_bytes(&format!("{path}/request")).await?, std::io::stdout());
        // A terminal is no place for the escapes that a conversation may hold.
        match out.is_terminal() {
            true => writeln!(out, "{}", inert(&String::from_utf8_lossy(&body)))?,
            false => out.write_all(&body)?,
        }
        return Ok(out.flush()?);
    } else if args.turns {
        return Ok(args.remote.print(&all_rows(&client, &path).await?, rows)?);
    }
    let reply = client.get(&path).await?;
    let wanted = |it: &&Value| args.checkpoint.map_or(it["in_force"] == true, |number| it["generation"] == number);
    let chosen = list(&reply["checkpoints"]).iter().find(wanted).unwrap_or(&Value::Null);
    anyhow::ensure!(args.checkpoint.is_none() || !chosen.is_null(), "this conversation has no such checkpoint");
    Ok(args.remote.print(&reply, |reply| words(reply, chosen))?)
}

async fn all_rows(client: &Client, path: &str) -> anyhow::Result<Value> {
    let mut all: Vec<Value> = Vec::new();
    loop {
        let page = client.get(&format!("{path}/turns?offset={}", all.len())).await?;
        all.extend_from_slice(list(&page["rows"]));
        if list(&page["rows"]).is_empty() || page["total"].as_u64() <= Some(all.len() as u64) {
            return Ok(json!({"marks": page["marks"], "rows": all}));
        }
    }
}

fn rows(it: &Value) -> String {
    let rows = list(&it["rows"]).iter().map(|row| {
        let text = word(if row["received"].is_null() { &row["sent"]["text"] } else { &row["received"]["text"] });
        let step = row["step"].as_u64().map(|step| format!("@{step}")).unwrap_or_default();
        let (received, sent) = (word(&row["received"]["tokens"]), word(&row["sent"]["tokens"]));
        [step, word(&row["role"]), word(&row["mark"]), received, sent, text.chars().take(TURN_CHARS).collect()]
    });
    let heads = ["STEP", "ROLE", "MARK", "RECEIVED", "SENT", "TEXT"].map(str::to_owned);
    table(&std::iter::once(heads).chain(rows).collect::<Vec<_>>(), 3..5)
}

fn words(it: &Value, chosen: &Value) -> String {
    let text = |part: &str| chosen[part].as_str().unwrap_or_default().to_owned();
    let of_chosen = |part: &str| format!("{part} of checkpoint {}", chosen["generation"]);
    let commands = list(&it["orders"])
        .iter()
        .map(|command| format!("{} {:.80}\n", word(&command["action"]), word(&command["text"])));
    let setbacks = latest(
        it,
        &["recovery", "compaction_failed", "order_dropped", "order_passed_over", "over_budget", "interrupted"],
    );
    let chapters = list(&chosen["chapters"])
        .iter()
        .map(|it| format!("#{} to #{}: {}\n", it["first"], it["last"], it["text"].as_str().unwrap_or_default()));
    let sections = [
        ("Waiting for the next request".to_owned(), commands.collect()),
        ("In the window now".to_owned(), fill(it)),
        ("Largest tool results".to_owned(), results(it)),
        ("Latest turns".to_owned(), turns(it)),
        ("Recoveries and warnings".to_owned(), setbacks.iter().map(|event| events::line(event) + "\n").collect()),
        ("Newest recall".to_owned(), it["recalls"][0]["text"].as_str().unwrap_or_default().to_owned()),
        ("Checkpoints".to_owned(), checkpoints(it)),
        (of_chosen("Summary"), text("summary")),
        (of_chosen("Chapters"), chapters.collect()),
        (of_chosen("Digest"), text("digest")),
        (of_chosen("Ledger"), text("ledger")),
    ];
    let sections = sections.into_iter().filter(|(_, body)| !body.is_empty()).map(|(heading, body)| {
        let indented: String = body.lines().map(|line| format!("{}\n", format!("  {line}").trim_end())).collect();
        format!("\n{heading}\n{indented}")
    });
    std::iter::once(heading(it)).chain(sections).collect()
}

fn heading(it: &Value) -> String {
    let [id, title, upstream, model, received, sent, window] =
        ["id", "title", "upstream", "model", "tokens_received", "tokens_sent", "window"].map(|name| word(&it[name]));
    if it["totals"].is_null() {
        return format!("{id}  (only its checkpoints or held turns are stored)\n");
    }
    let (full, saved, totals) = (fullness(it), saving(&it["totals"]), &it["totals"]);
    let money = totals["usd_with"].as_f64().zip(totals["usd_without"].as_f64());
    let money = money.map(|(with, without)| format!(" ({} in place of {})", dollars(with), dollars(without)));
    format!(
        "{id}  {title}\n{upstream}/{model}: {received} tokens received, {sent} sent ({full} of {window}), {saved} saved{}\n\
         From {} to {}\n",
        money.unwrap_or_default(),
        date(&it["first_seen_ms"]),
        date(&it["last_seen_ms"]),
    )
}

fn fill(it: &Value) -> String {
    let parts = it["fill"].as_object().into_iter().flatten().filter(|(_, tokens)| **tokens != 0);
    table(&parts.map(|(part, tokens)| [part.clone(), word(tokens)]).collect::<Vec<_>>(), 1..2)
}

fn results(it: &Value) -> String {
    let rows = list(&it["largest_results"]).iter().map(|result| ["name", "tokens", "call"].map(|f| word(&result[f])));
    table(&rows.collect::<Vec<_>>(), 1..2)
}

fn turns(it: &Value) -> String {
    let fields = ["action", "tokens_received", "tokens_sent", "proactive_line", "hard_line", "status"];
    let rows = latest(it, &["request"]).into_iter().map(|turn| fields.map(|field| word(&turn[field])));
    headed(["ACTION", "RECEIVED", "SENT", "PROACTIVE", "HARD", "STATUS"], rows, 1)
}

fn checkpoints(it: &Value) -> String {
    let rows = list(&it["checkpoints"]).iter().map(|checkpoint| {
        let (mark, cost) = (if checkpoint["in_force"] == true { " (in force)" } else { "" }, &checkpoint["cost"]);
        [
            word(&checkpoint["generation"]) + mark,
            word(&checkpoint["reason"]),
            word(&checkpoint["tokens_before"]),
            word(&checkpoint["tokens_after"]),
            word(&cost["input_tokens"]),
            word(&cost["cached_tokens"]),
            word(&cost["output_tokens"]),
        ]
    });
    headed(["GENERATION", "REASON", "BEFORE", "AFTER", "SUMMARY IN", "CACHED", "OUT"], rows, 2)
}

/// A table whose columns from `numeric` on hold numbers, or nothing if it has no rows.
fn headed<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>, numeric: usize) -> String {
    let rows: Vec<_> = std::iter::once(heads.map(str::to_owned)).chain(rows).collect();
    if rows.len() > 1 { table(&rows, numeric..N) } else { String::new() }
}

fn latest<'a>(it: &'a Value, kinds: &[&str]) -> Vec<&'a Value> {
    let mut events: Vec<_> =
        list(&it["events"]).iter().filter(|e| kinds.iter().any(|kind| e["event"] == *kind)).collect();
    events.split_off(events.len().saturating_sub(LATEST))
}
