//! `plimsoll models`.

use serde::Serialize;

use super::shared::{self, Model, idle_proxy};
use super::terminal::{grouped, print};
use crate::budget::{Settings, Window, table};
use crate::config::Config;

#[derive(clap::Args)]
pub(super) struct Args {
    /// MODEL or UPSTREAM/MODEL. An upstream that you configured is asked too [default: list all]
    name: Option<String>,
    #[command(flatten)]
    settings: shared::Settings,
    /// Print as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Described {
    model: String,
    /// Empty if the window is not known.
    values: Vec<Value>,
}

#[derive(Serialize)]
struct Value {
    name: &'static str,
    tokens: u64,
    source: String,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = args.settings.load()?;
    (config.summarizer.key, config.embeddings) = (None, None);
    let Some(name) = &args.name else {
        let all = list(&config);
        return Ok(print(args.json, &all, &overview(&all))?);
    };
    let model = Model::find(&config, name);
    let asked = match config.upstreams.contains_key(&model.upstream) {
        true => idle_proxy(config.clone())?.window(&model.upstream, &model.name).await?,
        false => model.window(&config),
    };
    let described = describe(&config, &model, asked);
    Ok(print(args.json, &described, &described.details())?)
}

fn list(config: &Config) -> Vec<Described> {
    let model = |upstream: &str, name: &str| Model { upstream: upstream.to_owned(), name: name.to_owned() };
    let configured = config.models().map(|(upstream, name, _)| model(upstream, name));
    let configured = configured.map(|model| describe(config, &model, model.window(config)));
    let listed =
        config.catalog.models().map(|(provider, name, window)| describe(config, &model(provider, name), Some(window)));
    let families = table::rules().iter().map(|rule| {
        let hosts = if rule.hosts.is_empty() { String::new() } else { format!(" at {}", rule.hosts.join(", ")) };
        Described { model: format!("{}{hosts}", rule.names), ..describe(config, &model("", ""), Some(rule.window())) }
    });
    configured.chain(listed).chain(families).collect()
}

fn describe(config: &Config, model: &Model, window: Option<Window>) -> Described {
    let name = format!("{}/{}", model.upstream, model.name);
    let Some(window) = window else { return Described { model: name, values: Vec::new() } };
    let (settings, entry) = (model.settings(config), config.entry(&model.upstream, &model.name));
    let (budget, unscaled) =
        (model.budget(config, window), Settings::default().budget(Window::new(u32::MAX.into(), window.source)));
    let source = |is_set: fn(&Settings) -> bool, scaled: bool| match &entry {
        entry if is_set(&entry.settings) => "the model's entry",
        _ if is_set(&config.compaction) => "[compaction]",
        _ if scaled => "default, scaled to the window",
        _ => "default",
    };
    let small = budget.summary < unscaled.summary;
    let headroom =
        |is_set| if settings.fits(window) { source(is_set, small) } else { "default, as the set value does not fit" };
    let cap_source = if entry.input_limit.is_some() { "config".into() } else { window.source.to_string() };
    let hard_source = match Some(budget.hard) {
        hard if hard == settings.below_step() => "economy, below the price step",
        hard if hard == window.input_cap => "the input cap",
        _ => "window minus reserve",
    };
    let proactive_source = match budget.proactive {
        line if line == settings.threshold_tokens => "proactive_threshold_tokens",
        line if line != (Settings { economy: None, ..settings.clone() }).budget(window).proactive => {
            "economy, below the price step"
        }
        _ => source(|s| s.threshold.is_some(), false),
    };
    let values = [
        ("window", Some(window.tokens), window.source.to_string()),
        ("input_cap", window.input_cap, cap_source),
        ("proactive_line", budget.proactive, proactive_source.into()),
        ("hard_line", Some(budget.hard), hard_source.into()),
        ("reserve", Some(budget.reserve), headroom(|s| s.reserve_tokens.is_some()).into()),
        ("keep_recent", Some(budget.keep_recent), source(|s| s.keep_recent_tokens.is_some(), small).into()),
        ("safety_margin", Some(budget.margin), headroom(|s| s.safety_margin_tokens.is_some()).into()),
    ];
    let values = values.into_iter().filter_map(|(name, tokens, source)| Some(Value { name, tokens: tokens?, source }));
    Described { model: name, values: values.collect() }
}

impl Described {
    fn details(&self) -> String {
        if self.values.is_empty() {
            return format!(
                "{}: the window is not known.\nThe proxy asks the server, or learns it from the first overflow. \
                 To set it, use context_window under [models.{:?}].",
                self.model, self.model
            );
        }
        let row = |value: &Value| {
            format!("\n{:<16}{:>11}  {}", value.name.replace('_', " "), grouped(value.tokens), value.source)
        };
        self.model.clone() + &self.values.iter().map(row).collect::<String>()
    }
}

fn overview(all: &[Described]) -> String {
    let row = |described: &Described| {
        let value = |name| described.values.iter().find(|value| value.name == name);
        let [window, proactive, hard] =
            ["window", "proactive_line", "hard_line"].map(|name| value(name).map_or("-".into(), |v| grouped(v.tokens)));
        let source = value("window").map_or("", |value| &value.source);
        format!("\n{window:>11}{proactive:>11}{hard:>11}  {source:<8} {}", described.model)
    };
    format!("{:>11}{:>11}{:>11}  {:<8} Model", "Window", "Proactive", "Hard", "Source")
        + &all.iter().map(row).collect::<String>()
}
