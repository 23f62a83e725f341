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
use crate::import::{self, Transcript};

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
        Ok((read(transcript.request())?, model, missing.transpose()?.unwrap_or(0)))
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
pub(super) fn missing_note(tokens: u64) -> String {
    format!(
        "The file lacks its system prompt or tools: {} tokens are added for them, by its own usage.",
        grouped(tokens)
    )
}

fn dialect(name: &str) -> Result<Dialect, &'static str> {
    Dialect::named(name).ok_or("choose chat, responses, anthropic, gemini or ollama")
}
