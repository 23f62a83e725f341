//! `plimsoll events`.

use std::time::Duration;

use serde_json::Value;

use super::client::Remote;
use super::fields::{date, list, word};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the events of this conversation
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Keep printing events as they happen
    #[arg(long, short)]
    follow: bool,
    /// How many past events to print, up to 1,000
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    last: usize,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.remote.client(args.id.as_deref()).await?;
    let encoded = |id: String| form_urlencoded::byte_serialize(id.as_bytes()).collect::<String>();
    let filter = args.id.map(|id| format!("&conversation={}", encoded(id))).unwrap_or_default();
    let (mut query, mut seen) = (format!("limit={}", args.last), 0);
    loop {
        let reply = client.get(&format!("events?{query}{filter}")).await?;
        list(&reply["events"]).iter().try_for_each(|event| args.remote.print(event, line))?;
        if !args.follow {
            return Ok(());
        }
        // A proxy that has restarted counts from 1 again.
        seen = reply["next"].as_u64().filter(|next| *next >= seen).unwrap_or(0);
        query = format!("after={seen}");
        if list(&reply["events"]).is_empty() {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// The time, the conversation, the event's name, and those of its fields that say something.
pub(super) fn line(event: &Value) -> String {
    const LEFT_OUT: [&str; 9] = [
        "sequence",
        "time_ms",
        "conversation",
        "event",
        "upstream",
        "generates",
        "window_source",
        "proactive_line",
        "hard_line",
    ];
    let fields = event.as_object().into_iter().flatten().filter(|(name, _)| !LEFT_OUT.contains(&name.as_str()));
    let fields = fields.flat_map(|field| match field.1.as_object() {
        Some(inner) => inner.iter().collect(),
        None => vec![field],
    });
    let pairs: String = (fields.filter(|(_, value)| !value.is_null() && **value != ""))
        .map(|(name, value)| match value.as_str().filter(|text| !text.contains(char::is_whitespace)) {
            Some(text) => format!(" {name}={text}"),
            None => format!(" {name}={value}"),
        })
        .collect();
    let (conversation, name) = (word(&event["conversation"]), word(&event["event"]));
    format!("{} {conversation:<12} {name}{pairs}", date(&event["time_ms"]))
}
