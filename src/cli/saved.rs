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
use crate::import::{self, Missing, Transcript};

#[derive(clap::Args)]
pub(super) struct Saved {
    /// A request body in any dialect, or an agent's transcript; `-` for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Read the body as chat, responses, anthropic, gemini, interactions, ollama or converse [default: judged by its shape]
    #[arg(long, value_parser = dialect)]
    dialect: Option<Dialect>,
    /// The model, as MODEL or UPSTREAM/MODEL [default: the file's]
    #[arg(long)]
    pub(super) model: Option<String>,
}

/// What a transcript's own usage tells of its size.
pub(super) struct Recorded {
    pub missing: Missing,
    pub last_usage: Option<u64>,
}

impl Saved {
    pub(super) fn load(&self, config: &Config) -> anyhow::Result<(ParsedRequest, Model, Recorded)> {
        let transcript = transcript(&self.file)?;
        let name = self.model.as_deref().or(transcript.model.as_deref());
        let model = Model::find(config, name.unwrap_or_default());
        let caches = Arc::new(Caches::new(config.all_markers()));
        let dialect =
            self.dialect.filter(|_| transcript.format == import::Format::Request).unwrap_or(transcript.dialect);
        let read = |body: Bytes| {
            let read = caches.reader.read(&Endpoint::usual(dialect, ""), body);
            let mut request = read.map_err(|unread| anyhow!("{}: {unread}", self.file.display()))?;
            request.model.clone_from(&model.name);
            anyhow::Ok(ParsedRequest::new(request, b"", "", Arc::clone(&caches)))
        };
        let missing = transcript.first_measured().map(|(body, usage)| {
            read(body).map(|first| usage.saturating_sub(first.estimate(&first.request.items).total()))
        });
        let (missing, last_usage) = (Missing::of(missing.transpose()?.unwrap_or(0)), transcript.usage().pop());
        Ok((read(transcript.request())?, model, Recorded { missing, last_usage: last_usage.map(|it| it.tokens) }))
    }
}

/// The conversation in a file, with anything that had to be left out of it reported.
pub(super) fn transcript(file: &Path) -> anyhow::Result<Transcript> {
    let read = import::read(&read_input(file)?).map_err(|error| anyhow!(inert(&error.to_string())));
    read.with_context(|| file.display().to_string()).inspect(|transcript| warn(file, &transcript.warnings))
}

pub(super) fn warn(file: &Path, warnings: &[String]) {
    for warning in warnings {
        eprintln!("plimsoll: {}: {}", file.display(), inert(warning));
    }
}

/// What the output says of tokens that were taken from a transcript's usage.
pub(super) fn missing_note(Missing { prompt, history }: Missing) -> Option<String> {
    let (prompt, earlier) = (Some(grouped(prompt)).filter(|_| prompt > 0)?, grouped(history));
    Some(match history {
        0 => {
            format!("The file lacks its system prompt or tools: {prompt} tokens are added for them, by its own usage.")
        }
        _ => format!(
            "The file starts in the middle of a conversation. By its own usage, {earlier} tokens are added for the earlier \
             turns, beside an assumed {prompt} for the system prompt and tools."
        ),
    })
}

fn dialect(name: &str) -> Result<Dialect, &'static str> {
    Dialect::named(name).ok_or("choose chat, responses, anthropic, gemini, interactions, ollama or converse")
}
