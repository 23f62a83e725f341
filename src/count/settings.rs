//! The settings of a request that change what the model reads.

use memchr::memmem;

use super::Profile;
use super::media::Resolution;
use crate::dialect::{Field, Request};

const RESOLUTION: [&str; 2] = ["mediaResolution", "media_resolution"];

pub(super) struct Settings {
    /// The instructions that come with tools, if there are any.
    pub tool_prompt: u64,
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
        // Gemini's config may hold a large schema, so it is parsed only if it may name a resolution.
        let may_name =
            |config: &&Field| RESOLUTION.iter().any(|key| memmem::find(&config.value, key.as_bytes()).is_some());
        let config = request.field(&["generationConfig", "generation_config"]).filter(may_name);
        let config = config.map(|config| config.json().object()).unwrap_or_default();
        Self {
            tool_prompt: if forced { prompts.forced } else { prompts.free },
            thinking_prompt: if budgeted { prompts.thinking_budget } else { 0 },
            resolution: Resolution::named(&config.any(&RESOLUTION).text()),
        }
    }
}
