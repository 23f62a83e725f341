//! The constants of each family, fitted on requests that pydantic-ai, rig and ruby_llm have recorded.
//!
//! Those for open models, video, most built-in tools, and the tool prompts of the oldest and newest Claude models are
//! guesses. Gemini's follow the Gemini API: Vertex reports less for tools and thinking, and more for output schemas.
//! Claude's prompt for citations (about 550 tokens), and deferred tools that a search has loaded, are not estimated.

use super::Encoding;
use super::family::{Family, Tier, Version};
use super::media::{ImagePrice, Prices};
use super::rules::{Framing, Notation, Rules, Scale, Thinking, ToolPrompt};
use crate::dialect::Dialect;

const O200K: Scale = Scale { encoding: Encoding::O200k, per_token: 100, per_line: 0, per_digit: 0 };
const GEMINI_TEXT: Scale = Scale { per_line: 100, per_digit: 80, ..O200K };

pub(super) fn of(family: Family, dialect: Dialect) -> Rules {
    let tiles = |base, tile| ImagePrice::Tiles { base, tile };
    let patches = |percent| ImagePrice::Patches { percent, high: 1_536, original: 1_536, auto: 1_536 };
    match family {
        Family::EarlyGpt => {
            Rules { text: Scale { encoding: Encoding::Cl100k, ..O200K }, ..gpt4(dialect, tiles(85, 170)) }
        }
        Family::Gpt4o(Tier::Small) => gpt4(dialect, tiles(2_833, 5_667)),
        Family::Gpt41(Tier::Small) => gpt4(dialect, patches(162)),
        Family::Gpt41(Tier::Nano) => gpt4(dialect, patches(246)),
        Family::Gpt4o(_) | Family::Gpt41(_) => gpt4(dialect, tiles(85, 170)),
        Family::O(4, Tier::Small) => o_series(dialect, patches(172)),
        Family::O(..) | Family::GptOss => o_series(dialect, tiles(75, 150)),
        Family::Gpt(version, tier) => {
            let budget = |original, auto| ImagePrice::Patches { percent: 120, high: 2_500, original, auto };
            let image = match tier {
                _ if version >= (5, 6) => budget(30_000, 30_000),
                _ if version >= (5, 5) => budget(10_000, 10_000),
                _ if version >= (5, 4) => budget(10_000, 2_500),
                Tier::Nano => patches(150),
                Tier::Full if version < (5, 2) => tiles(70, 140),
                _ => patches(120),
            };
            gpt5(dialect, version, image)
        }
        Family::Claude(version, tier) => claude(version, tier),
        Family::Gemini(version) => gemini(version),
        Family::Unknown if matches!(dialect, Dialect::Gemini | Dialect::Interactions) => gemini((3, 0)),
        Family::Gemma => open(GEMINI_TEXT),
        Family::SmallVocabulary => open(Scale { per_token: 120, ..GEMINI_TEXT }),
        Family::SingleDigits => open(Scale { per_token: 102, per_digit: 80, ..O200K }),
        Family::Unknown => open(Scale { per_token: 102, ..O200K }),
    }
}

fn gpt4(dialect: Dialect, image: ImagePrice) -> Rules {
    let by_api = |chat, responses| if dialect == Dialect::Responses { responses } else { chat };
    Rules {
        text: O200K,
        framing: Framing {
            request: 3,
            system: 4,
            message: 4,
            call: 6,
            parallel_call: by_api(6, 0),
            argument: None,
            result: by_api(7, 5),
            names_results: true,
        },
        tools: ToolPrompt {
            notation: Notation::TypeScript,
            free: by_api(5, 3),
            forced: by_api(5, 13),
            per_tool: 0,
            schema: Some(by_api(9, 7)),
            own_message: by_api(4, 0),
            thinking_budget: 0,
        },
        thinking: Thinking { kept: false, is_text: false, envelope: 900, per_character: 17 },
        media: Prices { image, page: by_api(220, 25), reads_pages: true, audio_second: 10, video_second: 300 },
    }
}

fn o_series(dialect: Dialect, image: ImagePrice) -> Rules {
    let rules = gpt4(dialect, image);
    Rules {
        framing: Framing { request: 2, call: 9, result: 10, ..rules.framing },
        tools: ToolPrompt { free: 9, forced: 9, schema: Some(6), own_message: 0, ..rules.tools },
        ..rules
    }
}

fn gpt5(dialect: Dialect, version: Version, image: ImagePrice) -> Rules {
    let rules = o_series(dialect, image);
    let prompt = if dialect == Dialect::Responses { 9 } else { 91 };
    Rules {
        tools: ToolPrompt { free: prompt, forced: prompt, ..rules.tools },
        thinking: Thinking { kept: version >= (5, 6), ..rules.thinking },
        ..rules
    }
}

fn claude(version: Version, tier: Tier) -> Rules {
    let new_tokenizer = version >= (4, 7);
    let (free, forced) = match (version, tier) {
        (_, Tier::Sonnet) if version >= (5, 0) => (354, 474),
        _ if version >= (4, 8) => (290, 410),
        ((4, 7), _) => (675, 804),
        _ if version >= (4, 5) => (493, 588),
        ((3, _), Tier::Small) => (264, 355),
        _ => (313, 315),
    };
    let kept = match tier {
        Tier::Full => version >= (4, 5),
        _ => version >= (4, 6),
    };
    let (side, most) = if new_tokenizer { (2_576, 4_784) } else { (1_568, 1_568) };
    Rules {
        text: Scale { per_token: if new_tokenizer { 140 } else { 105 }, per_line: 160, ..O200K },
        framing: Framing {
            request: 4,
            system: 1,
            message: 3,
            call: 22,
            parallel_call: 0,
            argument: Some(16),
            result: 20,
            names_results: false,
        },
        tools: ToolPrompt {
            notation: Notation::SpacedJson,
            free,
            forced,
            per_tool: 8,
            schema: Some(if new_tokenizer { 165 } else { 125 }),
            own_message: 0,
            thinking_budget: 29,
        },
        thinking: Thinking { kept, is_text: false, envelope: 350, per_character: if new_tokenizer { 26 } else { 20 } },
        media: Prices {
            image: ImagePrice::Claude { side, most },
            page: 1_590,
            reads_pages: true,
            audio_second: 32,
            video_second: 300,
        },
    }
}

fn gemini(version: Version) -> Rules {
    let (early, third) = (version < (2, 5), version >= (3, 0));
    let since_early = |tokens| if early { 0 } else { tokens };
    Rules {
        text: GEMINI_TEXT,
        framing: Framing {
            request: 0,
            system: since_early(1),
            message: since_early(1),
            call: since_early(6),
            parallel_call: 0,
            argument: early.then_some(0),
            result: if early { 1 } else { 8 },
            names_results: true,
        },
        tools: ToolPrompt {
            notation: if early { Notation::Strings } else { Notation::CompactJson },
            free: 0,
            forced: 0,
            per_tool: 0,
            schema: None,
            own_message: 0,
            thinking_budget: 0,
        },
        thinking: Thinking {
            kept: version >= (3, 5),
            is_text: true,
            envelope: 60,
            per_character: if third { 18 } else { 0 },
        },
        media: Prices {
            image: if third { ImagePrice::Levels } else { ImagePrice::Squares { crops: early } },
            page: if third { 560 } else { 258 },
            reads_pages: false,
            audio_second: if third { 25 } else { 32 },
            video_second: if third { 100 } else { 295 },
        },
    }
}

/// A typical chat template. Some drop old thinking, but counting too much is the safer mistake.
fn open(text: Scale) -> Rules {
    Rules {
        text,
        framing: Framing {
            request: 3,
            system: 4,
            message: 4,
            call: 12,
            parallel_call: 0,
            argument: None,
            result: 8,
            names_results: false,
        },
        tools: ToolPrompt {
            notation: Notation::SpacedJson,
            free: 80,
            forced: 80,
            per_tool: 9,
            schema: Some(0),
            own_message: 4,
            thinking_budget: 0,
        },
        thinking: Thinking { kept: true, is_text: false, envelope: 350, per_character: 20 },
        media: Prices {
            image: ImagePrice::Patches { percent: 100, high: 2_500, original: 2_500, auto: 2_500 },
            page: 250,
            reads_pages: true,
            audio_second: 25,
            video_second: 300,
        },
    }
}
