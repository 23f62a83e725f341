//! The five APIs and their paths.

use std::fmt;

/// A provider's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Anthropic,
    /// Gemini `generateContent`.
    Gemini,
    /// Ollama's native chat.
    Ollama,
}

/// What a request asks of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A reply.
    Generate,
    /// The size of the input.
    CountTokens,
    /// `/responses/compact`.
    Compact,
}

impl Api {
    pub const ALL: [Self; 5] = [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini, Self::Ollama];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.to_string().eq_ignore_ascii_case(name))
    }

    /// The path and query of a request for a reply, to append to a base URL that stops before `/v1`.
    pub fn path(self, model: &str, stream: bool) -> String {
        match self {
            Self::Chat => "/v1/chat/completions".into(),
            Self::Responses => "/v1/responses".into(),
            Self::Anthropic => "/v1/messages".into(),
            Self::Gemini if stream => format!("/v1beta/models/{model}:streamGenerateContent?alt=sse"),
            Self::Gemini => format!("/v1beta/models/{model}:generateContent"),
            Self::Ollama => "/api/chat".into(),
        }
    }

    /// The body's field that holds the history.
    pub fn history_key(self) -> &'static str {
        match self {
            Self::Responses => "input",
            Self::Gemini => "contents",
            Self::Chat | Self::Anthropic | Self::Ollama => "messages",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What a request's URL says.
#[derive(Clone, Debug)]
pub(super) struct Route {
    pub api: Api,
    pub endpoint: Endpoint,
    pub model: Option<String>,
    /// The path itself asks for a stream.
    pub stream: bool,
    /// Gemini streams events rather than one JSON array.
    pub sse: bool,
    /// The path is Bedrock's, which stands before the Anthropic API.
    pub bedrock: Option<Operation>,
    /// The path is that of Gemini's Interactions API, which stands before the Responses API.
    pub is_interaction: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Converse,
    Invoke,
}

impl Route {
    pub fn plain(api: Api) -> Self {
        Self {
            api,
            endpoint: Endpoint::Generate,
            model: None,
            stream: false,
            sse: false,
            bedrock: None,
            is_interaction: false,
        }
    }

    pub fn find(path: &str, query: &str) -> Option<Self> {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        if let Some((model, operation)) = path.strip_prefix("/model/").and_then(|rest| rest.rsplit_once('/')) {
            let bedrock = Some(match operation {
                "converse" | "converse-stream" => Operation::Converse,
                "invoke" | "invoke-with-response-stream" => Operation::Invoke,
                _ => return None,
            });
            let (model, stream) = (Some(model.to_owned()), operation.ends_with("stream"));
            return Some(Self { model, stream, bedrock, ..Self::plain(Api::Anthropic) });
        }
        let &(ending, api, endpoint) = ENDINGS.iter().find(|(ending, ..)| path.ends_with(ending))?;
        let named = path.rsplit_once("/models/").or_else(|| path.rsplit_once("/deployments/"));
        Some(Self {
            api,
            endpoint,
            model: named.and_then(|(_, rest)| rest.strip_suffix(ending)).map(str::to_owned),
            stream: ending.starts_with(":stream"),
            sse: query.split('&').any(|pair| pair == "alt=sse"),
            bedrock: None,
            is_interaction: ending == "/interactions",
        })
    }
}

const ENDINGS: [(&str, Api, Endpoint); 14] = [
    ("/interactions", Api::Responses, Endpoint::Generate),
    ("/chat/completions", Api::Chat, Endpoint::Generate),
    ("/responses", Api::Responses, Endpoint::Generate),
    ("/responses/compact", Api::Responses, Endpoint::Compact),
    ("/responses/input_tokens", Api::Responses, Endpoint::CountTokens),
    ("/messages", Api::Anthropic, Endpoint::Generate),
    ("/messages/count_tokens", Api::Anthropic, Endpoint::CountTokens),
    ("/count-tokens:rawPredict", Api::Anthropic, Endpoint::CountTokens),
    (":rawPredict", Api::Anthropic, Endpoint::Generate),
    (":streamRawPredict", Api::Anthropic, Endpoint::Generate),
    (":generateContent", Api::Gemini, Endpoint::Generate),
    (":streamGenerateContent", Api::Gemini, Endpoint::Generate),
    (":countTokens", Api::Gemini, Endpoint::CountTokens),
    ("/api/chat", Api::Ollama, Endpoint::Generate),
];
