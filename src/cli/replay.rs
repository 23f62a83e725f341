//! `plimsoll replay`.

use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use super::saved::{missing_note, transcript};
use super::shared::{ConfigFile, Model, read_input, tokens};
use super::terminal::{grouped, inert, inert_json};
use crate::sim::{Api, Count, FullReport, Replay, Style};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A request body in any dialect, or an agent's transcript; `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
    /// The window, such as 64000 or 64k [default: the model's]
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    window: Option<u64>,
    /// The model whose settings apply, as MODEL or UPSTREAM/MODEL [default: the file's]
    #[arg(long)]
    model: Option<String>,
    /// Play it as chat, responses, anthropic, gemini or ollama [default: the file's]
    #[arg(long, value_parser = api)]
    dialect: Option<Api>,
    /// How many turns a summary takes
    #[arg(long, value_name = "TURNS", default_value_t = 3)]
    summary_turns: usize,
    /// Play it without pauses, so that the prompt cache never expires
    #[arg(long)]
    no_pauses: bool,
    /// Add nothing for the system prompt and tools that a transcript lacks
    #[arg(long)]
    as_saved: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let bytes = read_input(&args.file)?;
    let (mut loaded, particulars) = transcript(&args.file, &bytes)?;
    let api = args.dialect.unwrap_or(loaded.api);
    let from_usage =
        particulars.first_usage.filter(|_| !args.as_saved).map_or(0, |usage| loaded.conversation.pad_to(usage, api));
    let name = args.model.or(loaded.model).unwrap_or_else(|| Style::default().model);
    let model = Model::find(&config, &name);
    let window = args.window.or(model.window(&config).map(|window| window.usable()));
    let window =
        window.with_context(|| format!("the window of `{}` is not known; give it with --window", inert(&name)))?;

    let turns = loaded.conversation.turns.len();
    let times = if args.no_pauses { vec![Some(SystemTime::now()); turns] } else { particulars.times };
    let bar = ProgressBar::new(turns as u64);
    bar.set_style(ProgressStyle::with_template("{bar:40} turn {pos} of {len}")?);
    let replay = Replay {
        conversation: loaded.conversation.into(),
        api,
        style: Style { model: model.name, ..Style::default() },
        upstream: model.upstream,
        window,
        config,
        summary_turns: args.summary_turns,
    };
    let full = FullReport { from_usage, ..replay.run_timed(&times, || bar.inc(1)).await? };
    bar.finish_and_clear();
    let text = if args.json { inert_json(&full) } else { table(&full) };
    writeln!(std::io::stdout(), "{text}")?;
    full.report.error.map_or(Ok(()), |error| Err(anyhow::anyhow!("the conversation did not finish: {}", inert(&error))))
}

fn api(name: &str) -> Result<Api, &'static str> {
    let named = Api::ALL.into_iter().find(|api| api.to_string().eq_ignore_ascii_case(name));
    named.ok_or("choose chat, responses, anthropic, gemini or ollama")
}

fn table(FullReport { report, counts, cache_expiries, recalls, from_usage, .. }: &FullReport) -> String {
    let kept = |count: Count| match count.share() {
        Some(share) => format!("{:.1}% ({} of {})", share * 100.0, count.kept, count.total),
        None => "none to keep".to_owned(),
    };
    let rows = [
        ("Window", grouped(report.window)),
        ("Turns finished", format!("{} of {}", report.turns_finished, report.turns)),
        ("Compactions", format!("{} ({} summary calls)", report.compactions, report.summary_calls)),
        ("Requests that waited", report.waits.to_string()),
        ("Requests refused", report.refused.to_string()),
        ("Cache breaks", report.cache_breaks.to_string()),
        (
            "Peak tokens",
            format!("{} ({} without Plimsoll)", grouped(report.peak_tokens), grouped(report.peak_tokens_without)),
        ),
        (
            "Recalls",
            format!(
                "{} of {} tokens in all, {} dropped again",
                recalls.added,
                grouped(recalls.tokens),
                recalls.dropped
            ),
        ),
        ("Cache expiries", format!("{} by timestamps, {} assumed", cache_expiries.timed, cache_expiries.assumed)),
        ("Cost", format!("{:.3} of sending everything", report.cost_ratio)),
        ("User messages kept", kept(counts.user_messages)),
        ("Changed files named", kept(counts.changed_files)),
        ("Needed literals kept", kept(counts.needed_literals)),
        ("Edits of unseen text", format!("{} of {}", counts.edits.total - counts.edits.kept, counts.edits.total)),
    ];
    let lines: String = rows.iter().map(|(name, value)| format!("{name:<22}{value}\n")).collect();
    let note = if *from_usage > 0 { format!("\n{}", missing_note(*from_usage)) } else { String::new() };
    lines + &note + "\nThe provider is simulated, and its summaries are short and name nothing from the conversation."
}
