//! `plimsoll replay`.

mod live;
mod questions;
mod recorded;
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::saved::{transcript, warn};
use super::shared::{ConfigFile, Model, tokens};
use super::summarize::choose_summarizer;
use super::terminal::{inert, inert_json};
use crate::config::{Config, DEFAULT_UPSTREAM, UpstreamConfig};
use crate::import::{LoadError, Missing};
use crate::sim::{Api, Replay, Report, Script, Setting, Sizing, Style};
use live::Live;
use questions::Question;
use recorded::Recorded;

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
    /// Add nothing for what a transcript lacks by its own usage
    #[arg(long)]
    as_saved: bool,
    /// Play it twice, without and with `economy`, and show both [default where the file has usage]
    #[arg(long)]
    compare_economy: bool,
    /// Ask each of these questions after the history, and say whether its evidence reached the model
    #[arg(long, value_name = "FILE")]
    questions: Option<PathBuf>,
    /// Have the configured real model write the summaries and answer the questions. It says what that costs, and asks first
    #[arg(long, conflicts_with = "compare_economy")]
    live: bool,
    /// Where that model is served, if the config does not say
    #[arg(long, value_name = "URL", requires = "live")]
    upstream: Option<String>,
    /// The variable that holds its key [default: the config's, or a built-in provider's usual one]
    #[arg(long, value_name = "NAME", requires = "live")]
    api_key_env: Option<String>,
    /// Do not ask first
    #[arg(long, requires = "live")]
    yes: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Reports {
    #[serde(flatten)]
    first: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    economy: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded: Option<Recorded>,
    #[serde(skip)]
    missing: Missing,
    /// The tokens that were added for the turns before a transcript's first.
    missing_history: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    questions: Vec<Question>,
    /// What the real model wrote last.
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = args.config.load()?;
    let transcript = transcript(&args.file)?;
    let mut script = Script::of(&transcript);
    warn(&args.file, &script.warnings);
    anyhow::ensure!(!script.conversation.turns.is_empty(), "{}: {}", args.file.display(), LoadError::Empty);
    let mut questions = args.questions.as_deref().map(questions::read).transpose()?.unwrap_or_default();
    let name = args.model.clone().or(transcript.model.clone()).unwrap_or_else(|| Style::default().model);
    let live = args.live.then(|| live_model(&args, &mut config, &name)).transpose()?;
    script.api = live.as_ref().map(Live::api).transpose()?.or(args.dialect).unwrap_or(script.api);
    let Sizing { scale, missing, first_turn } =
        if args.as_saved { Sizing::default() } else { script.size_as_recorded() };
    let Script { conversation, api, times, .. } = script;

    let model = Model::find(&config, &name);
    let window = args.window.or(model.window(&config).map(|window| window.usable()));
    let window =
        window.with_context(|| format!("the window of `{}` is not known; give it with --window", inert(&name)))?;
    let (usage, listed) = (transcript.usage(), config.price(&model.upstream, &model.host(&config), &model.name));
    let (recorded, (cache_lifetime, price)) = (Recorded::of(&usage, listed), recorded::caching(&usage, listed));
    let times = if args.no_pauses { vec![Some(SystemTime::now()); conversation.turns.len()] } else { times };
    let asked: Vec<String> = questions.iter().map(|it| it.question.clone()).collect();
    let setting = Setting { times: &times, price, cache_lifetime, scale, first_turn, questions: &asked };
    let is_plain = live.is_none() && questions.is_empty() && !model.settings(&config).is_economy();
    let compares = args.compare_economy || (recorded.is_some() && is_plain);

    let conversation = Arc::new(conversation);
    let play = async |mut config: Config, economy: Option<bool>| {
        let bar = ProgressBar::new((conversation.turns.len() - first_turn) as u64);
        bar.set_style(ProgressStyle::with_template("{bar:40} turn {pos} of {len}")?);
        let settings = &mut config.entry_mut(&model.upstream, &model.name).settings;
        settings.economy = economy.or(settings.economy);
        // The simulator is at another host, where the model might have another step.
        settings.price_step = price.and_then(|price| price.step).map(|step| step.tokens);
        let cache_marker = model.settings(&config).keep_warm.is_some();
        let replay = Replay {
            conversation: Arc::clone(&conversation),
            api,
            style: Style { model: model.name.clone(), cache_marker, ..Style::default() },
            upstream: model.upstream.clone(),
            window,
            config,
            summary_turns: args.summary_turns,
        };
        let report = replay.run(setting, || bar.inc(1)).await;
        bar.finish_and_clear();
        anyhow::Ok(Report { from_usage: missing.prompt, ..report? })
    };
    let mut first = play(config.clone(), compares.then_some(false)).await?;
    let economy = if compares { Some(play(config.clone(), Some(true)).await?) } else { None };
    if let Some(live) = &live {
        live.confirm(&first, args.yes)?;
        first = play(live.writing_summaries(config.clone())?, None).await?;
    }
    for (question, asked) in questions.iter_mut().zip(&first.asked) {
        question.check(&asked.sent);
        if let Some(live) = &live {
            live.answer(question, asked).await;
        }
    }

    let summary = live.map(|_| live::written(&first));
    let reports = Reports { first, economy, recorded, missing, missing_history: missing.history, questions, summary };
    writeln!(std::io::stdout(), "{}", if args.json { inert_json(&reports) } else { table::table(&reports) })?;
    if !args.json && !reports.questions.is_empty() {
        writeln!(std::io::stdout(), "\n{}", questions::listed(&reports.questions))?;
    }
    let error = reports.first.error.or(reports.economy.and_then(|report| report.error));
    error.map_or(Ok(()), |error| Err(anyhow!("the conversation did not finish: {}", inert(&error))))
}

/// The summarizer that the config names, unless the flags name a model or where it is served.
fn live_model(args: &Args, config: &mut Config, name: &str) -> anyhow::Result<Live> {
    if let Some(url) = &args.upstream {
        let upstream = UpstreamConfig::parse(url).map_err(|problem| anyhow!("--upstream: {problem}"))?;
        config.upstreams.insert(DEFAULT_UPSTREAM.to_owned(), upstream);
    }
    let (model, has_url) = (Model::find(config, name), args.upstream.is_some());
    let has_model = args.model.is_some() && config.summarizer.model.is_none();
    choose_summarizer(config, model, (has_url, has_model), args.api_key_env.clone())?;
    Live::new(config)
}

fn api(name: &str) -> Result<Api, &'static str> {
    Api::named(name).ok_or("choose chat, responses, anthropic, gemini or ollama")
}
