//! Reads a saved conversation as the request that it stands for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytes::Bytes;

use super::shared::{Model, read_input};
use super::terminal::inert;
use crate::compact::{Caches, ParsedRequest};
use crate::config::Config;
use crate::dialect::{Dialect, Endpoint};
use crate::history::Json;
use crate::sim::{Conversation, Loaded, Style, Turn, render};

#[derive(clap::Args)]
pub(super) struct Saved {
    /// A request body in any dialect, or a Pi, Claude Code or Codex transcript; `-` for standard input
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
    pub(super) fn load(&self, config: &Config) -> anyhow::Result<(ParsedRequest, Model)> {
        let bytes = read_input(&self.file)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let (body, dialect) = match Json::parse(text.as_bytes()).and_then(Dialect::of_body) {
            Some(dialect) => (Bytes::from(text.into_owned()), self.dialect.unwrap_or(dialect)),
            None => (as_request(transcript(&self.file, &bytes)?), Dialect::Chat),
        };
        let caches = Arc::new(Caches::new(config.all_markers()));
        let read = caches.reader.read(&Endpoint::usual(dialect, ""), body);
        let mut request = read.map_err(|unread| anyhow!("{}: {unread}", self.file.display()))?;
        let model = Model::find(config, self.model.as_deref().unwrap_or(&request.model));
        request.model.clone_from(&model.name);
        Ok((ParsedRequest::new(request, b"", "", caches), model))
    }
}

/// The conversation in a file, with anything that had to be left out of it reported.
pub(super) fn transcript(file: &Path, bytes: &[u8]) -> anyhow::Result<Loaded> {
    let loaded = Conversation::load(bytes).map_err(|error| anyhow!(inert(&error.to_string())));
    let loaded = loaded.with_context(|| file.display().to_string())?;
    loaded.warnings.iter().for_each(|warning| eprintln!("plimsoll: {}: {}", file.display(), inert(warning)));
    Ok(loaded)
}

/// The Chat request that would follow the last turn.
fn as_request(Loaded { mut conversation, model, .. }: Loaded) -> Bytes {
    conversation.turns.push(Turn::default());
    render(
        &conversation,
        crate::sim::Api::Chat,
        usize::MAX,
        &Style { model: model.unwrap_or_default(), ..Style::default() },
    )
}

fn dialect(name: &str) -> Result<Dialect, &'static str> {
    Dialect::named(name).ok_or("choose chat, responses, anthropic, gemini or ollama")
}
