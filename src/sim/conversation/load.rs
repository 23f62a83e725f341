//! Recognizes and loads a saved conversation.

use serde_json::Value;

use super::builder::{Builder, Particulars};
use super::{Conversation, body, exports, transcript};
use crate::sim::Api;
use crate::sim::json::{self, Lenient};

/// A conversation read from a file.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The script.
    pub conversation: Conversation,
    /// The kind of file.
    pub format: Format,
    /// The API in which the conversation was held.
    pub api: Api,
    /// The last model that the file names.
    pub model: Option<String>,
    /// What was repaired or left out: at most one line for each kind of flaw.
    pub warnings: Vec<String>,
}

/// A kind of saved conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The JSON body of a request. It also stands for the files of OpenCode and Gemini CLI.
    Request,
    /// A Pi transcript.
    Pi,
    /// A Claude Code transcript.
    ClaudeCode,
    /// A Codex rollout.
    Codex,
}

/// Why a file cannot be played.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file is not JSON or JSON Lines.
    #[error("line {line} is not valid JSON: {reason}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        /// What the parser found.
        reason: String,
    },
    /// The JSON is of no known kind.
    #[error("this is neither a request body nor a transcript of Claude Code, Codex, Gemini CLI, OpenCode or Pi")]
    UnknownFormat,
    /// There is nothing to play.
    #[error("the file holds no messages")]
    Empty,
}

impl Conversation {
    /// Reads a request body in any API, or the transcript of an agent that is known. Of several bodies, one a line, it
    /// reads the first. The text is UTF-8, or UTF-16 with a byte order mark. Memory is proportional to `bytes`.
    pub fn load(bytes: &[u8]) -> Result<Loaded, LoadError> {
        read(bytes).map(|(loaded, _)| loaded)
    }
}

/// [`Conversation::load`], with all that the file tells.
pub(crate) fn read(bytes: &[u8]) -> Result<(Loaded, Particulars), LoadError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut warnings = Vec::new();
    if malformed {
        warnings.push("bytes that are not valid text were replaced".to_owned());
    }
    let rows = rows(&text, &mut warnings)?;
    let first = rows.first().ok_or(LoadError::Empty)?;
    let mut script = Builder::default();
    let (format, api, model) = if let Some(api) = body::detect(first) {
        if rows.len() > 1 {
            warnings.push(format!("the file holds {} requests; only the first is used", rows.len()));
        }
        body::read(api, first, &mut script);
        (Format::Request, api, first["model"].as_str())
    } else if rows.iter().any(transcript::is_codex) {
        (Format::Codex, Api::Responses, transcript::codex(&rows, &mut script))
    } else if rows.iter().any(|row| row.get("parentUuid").is_some()) {
        (Format::ClaudeCode, Api::Anthropic, transcript::claude_code(&rows, &mut script))
    } else if rows.iter().any(|row| row["type"] == "session" || (row["type"] == "message" && row.has("message"))) {
        let (api, model) = transcript::pi(&rows, &mut script);
        (Format::Pi, api, model)
    } else if exports::is_opencode(first) {
        (Format::Request, Api::Chat, exports::opencode(first, &mut script))
    } else if let Some(messages) = exports::gemini_messages(&rows) {
        (Format::Request, Api::Gemini, exports::gemini(&messages, &mut script))
    } else if let Some(history) = exports::gemini_history(first) {
        exports::gemini_saved(history, &mut script);
        (Format::Request, Api::Gemini, None)
    } else {
        return Err(LoadError::UnknownFormat);
    };
    let (conversation, particulars) = script.finish(&mut warnings);
    if conversation.turns.is_empty() {
        return Err(LoadError::Empty);
    }
    Ok((Loaded { conversation, format, api, model: model.map(str::to_owned), warnings }, particulars))
}

/// The file's JSON values: the whole of it, or one a line.
fn rows(text: &str, warnings: &mut Vec<String>) -> Result<Vec<Value>, LoadError> {
    let whole = match json::parse(text.as_bytes()) {
        Ok(value) => return Ok(vec![value]),
        Err(error) => error,
    };
    let mut rows = Vec::new();
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).peekable();
    while let Some((number, line)) = lines.next() {
        match json::parse(line.as_bytes()) {
            Ok(row) => rows.push(row),
            // A first line that only opens an object is the start of one document over many lines.
            Err(_) if rows.is_empty() && line.trim() == "{" => return Err(syntax(whole.line(), &whole)),
            Err(error) if error.is_eof() && !rows.is_empty() && lines.peek().is_none() => {
                warnings.push(format!("line {number}, the last, is cut off and was left out"));
            }
            Err(error) => return Err(syntax(number, &error)),
        }
    }
    Ok(rows)
}

fn syntax(line: usize, error: &serde_json::Error) -> LoadError {
    LoadError::Syntax { line, reason: error.to_string().replace(&format!(" line {}", error.line()), "") }
}
