//! Reads a saved conversation as the request that it stands for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytes::Bytes;

use super::shared::{Model, read_input};
use super::terminal::{grouped, inert};
use crate::compact::{Caches, ParsedRequest};
use crate::config::Config;
use crate::dialect::{Dialect, Endpoint};
use crate::history::Json;
use crate::sim::{Api, Loaded, Particulars, Style, Turn, Usage, read_transcript, render};

#[derive(clap::Args)]
pub(super) struct Saved {
    /// A request body in any dialect, or an agent's transcript; `-` for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Read the body as chat, responses, anthropic, gemini or ollama [default: judged by its shape]
    #[arg(long, value_parser = dialect)]
    dialect: Option<Dialect>,
    /// The model, as MODEL or UPSTREAM/MODEL [default: the file's]
    #[arg(long)]
    pub(super) model: Option<String>,
}

impl Saved {
    /// Also returns the tokens by which a transcript's own usage exceeds what it holds.
    pub(super) fn load(&self, config: &Config) -> anyhow::Result<(ParsedRequest, Model, u64)> {
        let bytes = read_input(&self.file)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let caches = Arc::new(Caches::new(config.all_markers()));
        let read = |body: Bytes, dialect: Dialect| {
            let read = caches.reader.read(&Endpoint::usual(dialect, ""), body);
            let mut request = read.map_err(|unread| anyhow!("{}: {unread}", self.file.display()))?;
            let model = Model::find(config, self.model.as_deref().unwrap_or(&request.model));
            request.model.clone_from(&model.name);
            anyhow::Ok((ParsedRequest::new(request, b"", "", Arc::clone(&caches)), model))
        };
        if let Some(dialect) = Json::parse(text.as_bytes()).and_then(Dialect::of_body) {
            let (parsed, model) = read(text.into_owned().into(), self.dialect.unwrap_or(dialect))?;
            return Ok((parsed, model, 0));
        }
        let (Loaded { mut conversation, model, .. }, Particulars { first_usage, .. }) = transcript(&self.file, &bytes)?;
        // The whole history is the request that would follow its last turn.
        conversation.turns.push(Turn::default());
        let style = Style { model: model.unwrap_or_default(), ..Style::default() };
        let request_of = |turn: usize| read(render(&conversation, Api::Chat, turn, &style), Dialect::Chat);
        let missing = first_usage.map(|Usage { turn, tokens }| {
            request_of(turn).map(|(then, _)| tokens.saturating_sub(then.estimate(&then.request.items).total()))
        });
        let (parsed, model) = request_of(usize::MAX)?;
        Ok((parsed, model, missing.transpose()?.unwrap_or(0)))
    }
}

/// The conversation in a file, with anything that had to be left out of it reported.
pub(super) fn transcript(file: &Path, bytes: &[u8]) -> anyhow::Result<(Loaded, Particulars)> {
    let read = read_transcript(bytes).map_err(|error| anyhow!(inert(&error.to_string())));
    let (loaded, particulars) = read.with_context(|| file.display().to_string())?;
    loaded.warnings.iter().for_each(|warning| eprintln!("plimsoll: {}: {}", file.display(), inert(warning)));
    Ok((loaded, particulars))
}

/// What the output says of tokens that were taken from a transcript's usage.
pub(super) fn missing_note(tokens: u64) -> String {
    format!(
        "The file lacks its system prompt or tools: {} tokens are added for them, by its own usage.",
        grouped(tokens)
    )
}

fn dialect(name: &str) -> Result<Dialect, &'static str> {
    Dialect::named(name).ok_or("choose chat, responses, anthropic, gemini or ollama")
}
