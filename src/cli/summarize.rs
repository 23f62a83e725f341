//! `plimsoll summarize`.

use anyhow::{Context, anyhow, ensure};

use super::saved::Saved;
use super::shared::{Model, Settings, idle_proxy};
use super::terminal::print;
use crate::compact::SummaryOptions;
use crate::config::{BUILT_IN, Config, DEFAULT_UPSTREAM, KeySource};
use crate::upstream::Routes;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    saved: Saved,
    #[command(flatten)]
    settings: Settings,
    /// Leave out the first N items of the history
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: usize,
    /// Summarize a branch that is being left: the summary ends after Next Steps
    #[arg(long)]
    branch: bool,
    /// The variable that holds the key [default: the config's, or a built-in provider's usual one]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Print the summary and its cost as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = args.settings.load()?;
    let (parsed, model, _) = args.saved.load(&config)?;
    let items = parsed.request.items.len();
    ensure!(args.from < items, "--from {}: the history has only {items} items", args.from);
    let has_url = args.settings.upstream.as_deref().is_some_and(|url| !url.is_empty());
    choose_summarizer(&mut config, model, (has_url, args.saved.model.is_some()), args.api_key_env)?;
    let instructions = config.summarizer.instructions.clone().unwrap_or_default();
    let style = SummaryOptions { instructions, branch: args.branch, ..SummaryOptions::default() };
    let proxy = idle_proxy(config)?;
    let draft = proxy.summarize(parsed, args.from, style).await.map_err(|problem| anyhow!("no summary: {problem}"))?;
    Ok(print(args.json, &serde_json::json!({"summary": draft.summary, "cost": draft.cost}), &draft.summary)?)
}

/// Makes `model` the summarizer if an upstream's URL or that model was given as a flag, or the config names none.
pub(super) fn choose_summarizer(
    config: &mut Config,
    mut model: Model,
    (has_url, has_model): (bool, bool),
    api_key_env: Option<String>,
) -> anyhow::Result<()> {
    if has_url {
        model.upstream = DEFAULT_UPSTREAM.to_owned();
    }
    if has_url || has_model || config.summarizer.model.is_none() {
        // The file says which model wrote it, but not whose server that was.
        let named = config.upstreams.contains_key(&model.upstream) || has_model;
        Routes::new(config).named(&model.upstream).filter(|_| named).context(
            "say who writes the summary: --upstream URL, --model UPSTREAM/MODEL, or `model` under [summarizer]",
        )?;
        if config.summarizer.model.as_ref().is_none_or(|(upstream, _)| *upstream != model.upstream) {
            (config.summarizer.key, config.summarizer.dialect) = (None, None);
        }
        config.summarizer.model = Some((model.upstream, model.name));
    }
    let upstream = config.summarizer.model.as_ref().map(|(upstream, _)| upstream.as_str()).unwrap_or_default();
    let built_in = BUILT_IN.iter().any(|(name, _)| *name == upstream) && !config.upstreams.contains_key(upstream);
    let usual = built_in.then(|| KeySource::Variable(format!("{}_API_KEY", upstream.to_uppercase())));
    config.summarizer.key = api_key_env.map(KeySource::Variable).or(config.summarizer.key.take()).or(usual);
    Ok(())
}
