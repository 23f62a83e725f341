//! `plimsoll replay`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::fields::dollars;
use super::saved::{missing_note, transcript, warn};
use super::shared::{ConfigFile, Model, tokens};
use super::terminal::{grouped, inert, inert_json};
use crate::import::{LoadError, Script};
use crate::sim::{Api, Bill, Count, FullReport, Replay, Style};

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
    /// Play it twice, without and with `economy`, and show both
    #[arg(long)]
    compare_economy: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Reports {
    #[serde(flatten)]
    first: FullReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    economy: Option<FullReport>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let transcript = transcript(&args.file)?;
    let Script { mut conversation, api, times, first_usage, warnings } = Script::of(&transcript);
    warn(&args.file, &warnings);
    anyhow::ensure!(!conversation.turns.is_empty(), "{}: {}", args.file.display(), LoadError::Empty);
    let api = args.dialect.unwrap_or(api);
    let from_usage =
        first_usage.filter(|_| !args.as_saved).map_or(0, |it| conversation.pad_to(it.turn, it.tokens, api));
    let name = args.model.or(transcript.model).unwrap_or_else(|| Style::default().model);
    let model = Model::find(&config, &name);
    let window = args.window.or(model.window(&config).map(|window| window.usable()));
    let window =
        window.with_context(|| format!("the window of `{}` is not known; give it with --window", inert(&name)))?;

    let turns = conversation.turns.len();
    let times = if args.no_pauses { vec![Some(SystemTime::now()); turns] } else { times };
    let bar = ProgressBar::new(turns as u64 * if args.compare_economy { 2 } else { 1 });
    bar.set_style(ProgressStyle::with_template("{bar:40} turn {pos} of {len}")?);
    let (conversation, price) =
        (Arc::new(conversation), config.price(&model.upstream, &model.host(&config), &model.name));
    let play = async |economy: Option<bool>| {
        // The simulator is at another host, where the model might have another step.
        let price_step = price.and_then(|price| price.step).map(|step| step.tokens);
        let mut config = config.clone();
        let settings = &mut config.entry_mut(&model.upstream, &model.name).settings;
        settings.economy = economy.or(settings.economy);
        settings.price_step = price_step;
        let replay = Replay {
            conversation: Arc::clone(&conversation),
            api,
            style: Style { model: model.name.clone(), ..Style::default() },
            upstream: model.upstream.clone(),
            window,
            config,
            summary_turns: args.summary_turns,
        };
        anyhow::Ok(FullReport { from_usage, ..replay.run_timed(&times, price, || bar.inc(1)).await? })
    };
    let reports = match args.compare_economy {
        true => Reports { first: play(Some(false)).await?, economy: Some(play(Some(true)).await?) },
        false => Reports { first: play(None).await?, economy: None },
    };
    bar.finish_and_clear();
    let text = if args.json { inert_json(&reports) } else { table(&reports) };
    writeln!(std::io::stdout(), "{text}")?;
    let error = reports.first.report.error.or(reports.economy.and_then(|full| full.report.error));
    error.map_or(Ok(()), |error| Err(anyhow::anyhow!("the conversation did not finish: {}", inert(&error))))
}

fn api(name: &str) -> Result<Api, &'static str> {
    let named = Api::ALL.into_iter().find(|api| api.to_string().eq_ignore_ascii_case(name));
    named.ok_or("choose chat, responses, anthropic, gemini or ollama")
}

fn table(Reports { first, economy }: &Reports) -> String {
    let line =
        |name: &str, value: &str, beside: &str| format!("{name:<22}{value:<50}{beside}").trim_end().to_owned() + "\n";
    let heading = economy.as_ref().map(|_| line("", "Default", "Economy")).unwrap_or_default();
    let beside = economy.iter().flat_map(rows).map(|(_, value)| value).chain(std::iter::repeat(String::new()));
    let lines: String =
        rows(first).iter().zip(beside).map(|((name, value), beside)| line(name, value, &beside)).collect();
    let note = if first.from_usage > 0 { format!("\n{}", missing_note(first.from_usage)) } else { String::new() };
    let room = first.roomy_window.map(|window| {
        format!(
            "\nThe system prompt and tools leave little room, so compactions are many. A window of {} would do.",
            grouped(window.next_multiple_of(1_000))
        )
    });
    heading
        + &lines
        + &note
        + &room.unwrap_or_default()
        + "\nThe provider is simulated, and its summaries are short and name nothing from the conversation."
}

fn rows(full: &FullReport) -> Vec<(&'static str, String)> {
    let FullReport { report, counts, cache_expiries, recalls, .. } = full;
    let mut sizes = full.recent_tokens.clone();
    sizes.sort_unstable();
    let recent =
        sizes.first().zip(sizes.get(sizes.len() / 2)).map(|(least, median)| (grouped(*least), grouped(*median)));
    let money = |(with, without): (Bill, Bill)| {
        let above =
            if without.above_step > 0 { format!("; {} calls above the step", with.above_step) } else { String::new() };
        format!("{} of {}{above}", dollars(with.usd), dollars(without.usd))
    };
    let kept = |count: Count| match count.share() {
        Some(share) => format!("{:.1}% ({} of {})", share * 100.0, count.kept, count.total),
        None => "none to keep".to_owned(),
    };
    vec![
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
        ("At list prices", full.bill.zip(full.bill_without).map_or("the price is not known".into(), money)),
        (
            "Recent tokens kept",
            recent.map_or("all".into(), |(least, median)| format!("{least} at the least, {median} as the median")),
        ),
        ("User messages kept", kept(counts.user_messages)),
        ("Words in results kept", kept(counts.words_in_results)),
        ("Todos and plan kept", kept(counts.state)),
        (
            "Misattributed text",
            format!("{} bytes", grouped((counts.attributed_bytes.total - counts.attributed_bytes.kept) as u64)),
        ),
        ("Changed files named", kept(counts.changed_files)),
        ("Needed literals kept", kept(counts.needed_literals)),
        ("Edits of unseen text", format!("{} of {}", counts.edits.total - counts.edits.kept, counts.edits.total)),
    ]
}
