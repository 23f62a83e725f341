//! What a path says about a request.

use super::Dialect;
use super::bedrock::{self, ModelCall, Operation};

/// A path that Plimsoll manages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub dialect: Dialect,
    pub purpose: Purpose,
    /// The path before the dialect's own ending, such as `/v1`.
    pub base: String,
    /// The model or Azure deployment that the path names.
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    /// Only asks how many tokens the request has.
    Count,
    /// The agent's own compaction.
    Compact,
}

const ENDINGS: [(&str, Dialect, Purpose); 8] = [
    ("/chat/completions", Dialect::Chat, Purpose::Generate),
    ("/responses", Dialect::Responses, Purpose::Generate),
    ("/responses/input_tokens", Dialect::Responses, Purpose::Count),
    ("/responses/compact", Dialect::Responses, Purpose::Compact),
    ("/messages", Dialect::Anthropic, Purpose::Generate),
    ("/messages/count_tokens", Dialect::Anthropic, Purpose::Count),
    ("/interactions", Dialect::Interactions, Purpose::Generate),
    ("/api/chat", Dialect::Ollama, Purpose::Generate),
];

impl Endpoint {
    /// Picks the dialect by the ending of `path`, which has no query.
    pub fn of(path: &str) -> Option<Self> {
        if let Some(ModelCall { prefix, model, operation }) = ModelCall::at(path) {
            return match operation {
                Operation::Converse => Some(Self::of_bedrock(Dialect::Converse, prefix, Some(model))),
                Operation::Invoke => Some(Self::of_bedrock(Dialect::Anthropic, prefix, Some(model))),
                Operation::CountTokens => None,
            };
        }
        let path = path.trim_end_matches('/');
        let by_ending = ENDINGS.iter().find_map(|&(ending, dialect, purpose)| {
            let base = path.strip_suffix(ending)?;
            let model = base.rsplit_once("/deployments/").map(|(_, name)| name.to_owned());
            Some(Self { dialect, purpose, base: base.to_owned(), model })
        });
        by_ending.or_else(|| Self::of_google(path))
    }

    fn of_bedrock(dialect: Dialect, prefix: &str, model: Option<String>) -> Self {
        Self { dialect, purpose: Purpose::Generate, base: format!("{prefix}{}", bedrock::BASE), model }
    }

    pub(crate) fn is_bedrocks(&self) -> bool {
        self.dialect.is_like_anthropic() && self.base.ends_with(bedrock::BASE)
    }

    /// Google's paths end in `/models/MODEL:METHOD`.
    fn of_google(path: &str) -> Option<Self> {
        let (resource, method) = path.rsplit_once(':').or_else(|| path.rsplit_once("%3A"))?;
        let (base, model) = resource.rsplit_once("/models/").map_or((resource, None), |(base, m)| (base, Some(m)));
        let claude = base.ends_with("/publishers/anthropic");
        let (dialect, purpose, model) = match method {
            "generateContent" | "streamGenerateContent" => (Dialect::Gemini, Purpose::Generate, model),
            "countTokens" => (Dialect::Gemini, Purpose::Count, model),
            "rawPredict" if claude && model == Some("count-tokens") => (Dialect::Anthropic, Purpose::Count, None),
            "rawPredict" | "streamRawPredict" if claude => (Dialect::Anthropic, Purpose::Generate, model),
            _ => return None,
        };
        Some(Self { dialect, purpose, base: base.to_owned(), model: model.map(str::to_owned) })
    }

    /// The usual endpoint of a dialect under an upstream's URL, whose path may already end in a version.
    pub fn usual(dialect: Dialect, upstream_path: &str) -> Self {
        let versioned = upstream_path.split('/').any(is_version);
        let version = match dialect {
            Dialect::Converse => return Self::of_bedrock(dialect, upstream_path, None),
            _ if versioned => "",
            Dialect::Ollama => "",
            Dialect::Gemini | Dialect::Interactions => "/v1beta",
            _ => "/v1",
        };
        let base = format!("{}{version}", upstream_path.trim_end_matches('/'));
        Self { dialect, purpose: Purpose::Generate, base, model: None }
    }

    /// The path without its version, where a server describes itself.
    pub fn root(&self) -> &str {
        self.base.rsplit_once('/').filter(|(_, last)| is_version(last)).map_or(&self.base, |(root, _)| root)
    }

    /// The path beside this one at which `model` generates a whole reply.
    pub fn generate_path(&self, model: &str) -> String {
        let base = &self.base;
        match self.dialect {
            Dialect::Chat => match base.rsplit_once("/deployments/") {
                Some((azure, _)) => format!("{azure}/deployments/{model}/chat/completions"),
                None => format!("{base}/chat/completions"),
            },
            Dialect::Responses => format!("{base}/responses"),
            Dialect::Converse => bedrock::path(base, model, "converse"),
            Dialect::Anthropic if self.is_bedrocks() => bedrock::path(base, model, "invoke"),
            Dialect::Anthropic if base.ends_with("/publishers/anthropic") => {
                format!("{base}/models/{model}:rawPredict")
            }
            Dialect::Anthropic => format!("{base}/messages"),
            Dialect::Gemini if base.ends_with("/v1internal") => format!("{base}:generateContent"),
            Dialect::Gemini => format!("{base}/models/{model}:generateContent"),
            Dialect::Interactions => format!("{base}/interactions"),
            Dialect::Ollama => format!("{base}/api/chat"),
        }
    }
}

fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
