//! `--live`: a real model writes the summaries, and answers the questions.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::questions::Question;
use crate::budget::Price;
use crate::cli::fields::dollars;
use crate::cli::shared::{Model, idle_proxy};
use crate::cli::terminal::{grouped, inert};
use crate::config::{Config, Mode, UpstreamConfig};
use crate::server::Proxy;
use crate::sim::{Api, Asked, FILLER, LIVE, Report, strings};
use crate::upstream::Routes;

/// About what a real model writes for a summary with its chapter, and for an answer.
const SUMMARY_TOKENS: u64 = 2_000;
const ANSWER_TOKENS: u64 = 500;

pub(super) struct Live {
    /// It reaches the model.
    proxy: Arc<Proxy>,
    model: Model,
    price: Option<Price>,
}

impl Live {
    /// The model is the summarizer of `config`.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let (upstream, name) = config.summarizer.model.clone().context("no summarizer is configured")?;
        let model = Model { upstream, name };
        let price = config.price(&model.upstream, &model.host(config), &model.name);
        Ok(Self { proxy: idle_proxy(config.clone())?, model, price })
    }

    pub fn api(&self) -> anyhow::Result<Api> {
        let dialect = self.proxy.summarizer_dialect()?.name();
        Api::named(dialect).with_context(|| format!("--live cannot play a conversation in the dialect {dialect}"))
    }

    /// `config`, in which summaries go past the simulator to the model.
    pub fn writing_summaries(&self, mut config: Config) -> anyhow::Result<Config> {
        let Model { upstream, name } = &self.model;
        let url = Routes::new(&config).named(upstream).map(|it| it.url.clone()).unwrap_or_default();
        *config.entry_mut(LIVE, name) = config.entry(upstream, name);
        config.signing.extend(config.signing.get(upstream).cloned().map(|signing| (LIVE.to_owned(), signing)));
        config.upstreams.insert(LIVE.to_owned(), UpstreamConfig::parse(&url).map_err(anyhow::Error::msg)?);
        config.summarizer.dialect = Some(self.proxy.summarizer_dialect()?.name().to_owned());
        config.summarizer.model = Some((LIVE.to_owned(), name.clone()));
        if config.summarizer.mode != Mode::None {
            config.summarizer.mode = Mode::Transcript;
        }
        Ok(config)
    }

    /// Says what the calls will cost, going by a `trial` against the simulator, and fails unless the user agrees.
    pub fn confirm(&self, trial: &Report, is_agreed: bool) -> anyhow::Result<()> {
        let questions = trial.asked.len() as u64;
        let summaries = trial.summary_calls as u64;
        let whole = trial.peak_tokens_without;
        let input = whole + summaries * SUMMARY_TOKENS + questions * (trial.peak_tokens + whole);
        let output = summaries * SUMMARY_TOKENS + 2 * questions * ANSWER_TOKENS;
        let money = self.price.map(|price| format!("up to about {}", dollars(price.below_step(input, 0, output))));
        eprintln!(
            "plimsoll: this sends the conversation to {}/{} in about {} calls, of {} tokens in and {} out: {}.",
            inert(&self.model.upstream),
            inert(&self.model.name),
            summaries + 2 * questions,
            grouped(input),
            grouped(output),
            money.as_deref().unwrap_or("its price is not known"),
        );
        if is_agreed {
            return Ok(());
        }
        eprint!("Go on? [y/N] ");
        std::io::stderr().flush()?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was sent; answer y, or give --yes");
        Ok(())
    }

    /// Has the model answer from each of the two requests. What only stood in for missing text is left out.
    pub async fn answer(&self, question: &mut Question, Asked { sent, whole }: &Asked) {
        let ask = async |body: &[u8]| {
            let mut body: serde_json::Value =
                serde_json::from_str(&String::from_utf8_lossy(body).replace(&FILLER.repeat(8), ""))?;
            if let Some(model) = body.get_mut("model") {
                *model = self.model.name.clone().into();
            }
            self.proxy.ask(body.to_string()).await
        };
        let shown = |answer: anyhow::Result<String>| answer.unwrap_or_else(|error| format!("(no answer: {error:#})"));
        (question.answer, question.answer_without) = (Some(shown(ask(sent).await)), Some(shown(ask(whole).await)));
    }
}

/// The summary and the chapters in the last request.
pub(super) fn written(report: &Report) -> String {
    let sent = serde_json::from_slice(&report.last_request).map(|body| strings(&body)).unwrap_or_default();
    let part = |tag: &str| Some(sent.split_once(&format!("<plimsoll-{tag}>"))?.1.split_once("</plimsoll-")?.0.trim());
    let parts: Vec<&str> = ["summary", "chapters"].into_iter().filter_map(part).collect();
    if parts.is_empty() { "(No summary was adopted.)".into() } else { parts.join("\n\n") }
}
