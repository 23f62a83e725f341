//! The settings of a request that change what the model reads.

use super::media::Resolution;
use super::{Profile, tools};
use crate::dialect::Request;

/// Every field that [`Settings::read`] looks at, in any dialect.
pub(super) const FIELDS: [&str; 9] = [
    "tool_choice",
    "function_call",
    "thinking",
    "response_format",
    "text",
    "output_config",
    "output_format",
    "generationConfig",
    "generation_config",
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// The instructions that come with tools, if there are any.
    pub tool_prompt: u64,
    pub output_schema: u64,
    pub thinking_prompt: u64,
    pub resolution: Resolution,
}

impl Settings {
    pub fn read(profile: &Profile, request: &Request) -> Self {
        let prompts = &profile.rules.tools;
        let choice = request.any(&["tool_choice", "function_call"]);
        let kind = if choice.is_object() { choice.object().any(&["mode", "type", "name"]) } else { choice };
        let forced = !matches!(&*kind.text(), "" | "auto" | "none");
        let budgeted = request.get("thinking").get("type").text() == "enabled";
        let config = request.any(&["generationConfig", "generation_config"]).object();
        Self {
            tool_prompt: if forced { prompts.forced } else { prompts.free },
            output_schema: tools::output_schema(profile, request.wire().output_schema(request)),
            thinking_prompt: if budgeted { prompts.thinking_budget } else { 0 },
            resolution: Resolution::named(&config.any(&["mediaResolution", "media_resolution"]).text()),
        }
    }
}
