//! `plimsoll show`.

use serde_json::Value;

use super::client::{Remote, id};
use super::events;
use super::fields::{fullness, list, saving, table, word};

/// How many of the latest turns, and of the latest recoveries, are listed.
const LATEST: usize = 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The conversation's id, or its first digits
    #[arg(value_parser = id)]
    id: String,
    /// Print the summary and ledger of this checkpoint [default: the one in force]
    #[arg(long, value_name = "GENERATION", conflicts_with = "json")]
    checkpoint: Option<u32>,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let reply = args.remote.client()?.get(&format!("conversations/{}", args.id)).await?;
    let wanted = |it: &&Value| args.checkpoint.map_or(it["in_force"] == true, |number| it["generation"] == number);
    let chosen = list(&reply["checkpoints"]).iter().find(wanted).unwrap_or(&Value::Null);
    anyhow::ensure!(args.checkpoint.is_none() || !chosen.is_null(), "this conversation has no such checkpoint");
    Ok(args.remote.print(&reply, |reply| words(reply, chosen))?)
}

fn words(it: &Value, chosen: &Value) -> String {
    let text = |part: &str| chosen[part].as_str().unwrap_or_default().to_owned();
    let of_chosen = |part: &str| format!("{part} of checkpoint {}", chosen["generation"]);
    let commands = list(&it["orders"])
        .iter()
        .map(|command| format!("{} {:.80}\n", word(&command["action"]), word(&command["text"])));
    let setbacks = latest(it, &["recovery", "compaction_failed", "order_dropped", "over_budget"]);
    let sections = [
        ("Waiting for the next request".to_owned(), commands.collect()),
        ("In the window now".to_owned(), fill(it)),
        ("Largest tool results".to_owned(), results(it)),
        ("Latest turns".to_owned(), turns(it)),
        ("Recoveries and warnings".to_owned(), setbacks.iter().map(|event| events::line(event) + "\n").collect()),
        ("Newest recall".to_owned(), it["recalls"][0]["text"].as_str().unwrap_or_default().to_owned()),
        ("Checkpoints".to_owned(), checkpoints(it)),
        (of_chosen("Summary"), text("summary")),
        (of_chosen("Digest"), text("digest")),
        (of_chosen("Ledger"), text("ledger")),
    ];
    let sections = sections.into_iter().filter(|(_, body)| !body.is_empty()).map(|(heading, body)| {
        format!(
            "\n{heading}\n{}",
            body.lines().map(|line| format!("{}\n", format!("  {line}").trim_end())).collect::<String>()
        )
    });
    std::iter::once(heading(it)).chain(sections).collect()
}

fn heading(it: &Value) -> String {
    let [id, title, upstream, model, received, sent, window] =
        ["id", "title", "upstream", "model", "tokens_received", "tokens_sent", "window"].map(|name| word(&it[name]));
    if it["live"] != true {
        return format!("{id}  (only in the store: this process has not served it lately)\n");
    }
    let (full, saved) = (fullness(it), saving(&it["totals"]));
    format!(
        "{id}  {title}\n{upstream}/{model}: {received} tokens received, {sent} sent ({full} of {window}), {saved} saved\n"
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
