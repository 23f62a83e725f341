//! Reads saved conversations: request bodies, and the transcripts of known agents.
//!
//! A transcript becomes the history that its agent would send, in that agent's own dialect. The agent's summaries are
//! left out, and the history that they replaced is kept. Memory is proportional to the file.

mod claude_code;
mod codex;
mod gemini;
pub(crate) mod json;
mod opencode;
mod pi;
mod rows;
mod transcript;

use serde_json::Value;

use crate::dialect::Dialect;
use crate::history::Json;
use json::{Lenient, blocks};
pub use rows::LoadError;
pub use transcript::{Format, Missing, Transcript, Usage};

/// Of several request bodies, one a line, it reads the first. The text is UTF-8, or UTF-16 with a byte order mark.
pub fn read(bytes: &[u8]) -> Result<Transcript, LoadError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut warnings = Vec::new();
    if is_malformed {
        warnings.push("bytes that are not valid text were replaced".to_owned());
    }
    let rows = rows::parse(&text, &mut warnings)?;
    let first = rows.first().ok_or(LoadError::Empty)?;
    let mut transcript = if let Some(transcript) = request(first) {
        if rows.len() > 1 {
            warnings.push(format!("the file holds {} requests; only the first is used", rows.len()));
        }
        transcript
    } else if rows.iter().any(codex::is_its_row) {
        codex::read(&rows)
    } else if rows.iter().any(claude_code::is_its_row) {
        claude_code::read(&rows)
    } else if rows.iter().any(pi::is_its_row) {
        pi::read(&rows)
    } else {
        opencode::read(first).or_else(|| gemini::read(&rows)).ok_or(LoadError::UnknownFormat)?
    };
    transcript.warnings.splice(0..0, warnings);
    if transcript.entries.is_empty() { Err(LoadError::Empty) } else { Ok(transcript) }
}

/// The JSON values of a file: the whole of it, or one a line.
pub fn rows(bytes: &[u8]) -> Result<Vec<Value>, LoadError> {
    rows::parse(&encoding_rs::UTF_8.decode(bytes).0, &mut Vec::new())
}

fn request(body: &Value) -> Option<Transcript> {
    let dialect = Dialect::of_body(Json::parse(body.to_string().as_bytes())?)?;
    let keys = dialect.wire().keys();
    let mut fields = keys.envelopes.iter().find_map(|key| body.get(key)).unwrap_or(body).clone();
    let history = fields.as_object_mut()?.shift_remove(keys.history)?;
    let mut transcript = Transcript { fields, ..Transcript::new(Format::Request, dialect) };
    transcript.note_model(body.str("model"));
    blocks(&history).iter().for_each(|item| transcript.push(item.clone(), None));
    Some(transcript)
}
