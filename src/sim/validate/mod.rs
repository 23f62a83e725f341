//! Refuses the histories that real providers refuse.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use super::api::{Api, Route};
use super::invalid::Invalid;
use super::request::Request;

/// The rules on which real providers differ. All are on by default.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Chat roles alternate from a first user message, no user follows a tool, and no assistant is last.
    pub strict_chat: bool,
    /// Anthropic thinking is valid only after the prefix that it was written for.
    pub bind_thinking: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self { strict_chat: true, bind_thinking: true }
    }
}

/// Validates an uncompressed request body as the provider would, and returns its input tokens.
pub fn check(api: Api, body: &[u8], rules: Rules) -> Result<u64, Invalid> {
    let request = Request::read(&Route::plain(api), body)?;
    validate(&request, rules)?;
    Ok(request.tokens())
}

pub(super) fn validate(request: &Request, rules: Rules) -> Result<(), Invalid> {
    let key = request.api.history_key();
    let history = &request.body[key];
    let well_formed = match history.as_array() {
        Some(items) => !items.is_empty() && items.iter().all(|item| item.is_object()),
        None => request.api == Api::Responses && history.is_string(),
    };
    require!(well_formed, "empty_history", "{key}: at least one message is required");
    match request.api {
        Api::Chat => chat::validate(request, rules.strict_chat),
        Api::Ollama => chat::validate(request, false),
        Api::Responses => responses::validate(request),
        Api::Anthropic => anthropic::validate(request, rules.bind_thinking),
        Api::Gemini => gemini::validate(request),
    }
}

/// Returns an [`Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($holds:expr, $rule:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(Invalid::new($rule, format!($($message)+)));
        }
    };
}
pub(super) use require;
