//! Tells a model's family and version from its name, which may be prefixed or dated.

/// Major and minor.
pub(super) type Version = (u8, u8);

/// A name without a version is taken for a recent model.
const LATEST: Version = (u8::MAX, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// GPT-3.5, and GPT-4 before 4o.
    EarlyGpt,
    Gpt4o(Tier),
    /// GPT-5 and later.
    Gpt(Version, Tier),
    /// GPT-4.1 and 4.5.
    Gpt41(Tier),
    /// o1, o3 and o4.
    O(u8, Tier),
    GptOss,
    Claude(Version, Tier),
    Gemini(Version),
    /// Open models with a SentencePiece vocabulary of about 32,000.
    SmallVocabulary,
    /// Open models that spend a token on every digit.
    SingleDigits,
    Gemma,
    Unknown,
}

/// The size of a model within its generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    Nano,
    /// Mini or Haiku.
    Small,
    Sonnet,
    Full,
}

impl Family {
    pub fn of(model: &str) -> Self {
        let name = model.to_ascii_lowercase();
        let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let after = |stem: &str| name.rsplit_once(stem).map(|(_, rest)| rest);
        let tier = words().find_map(Tier::named).unwrap_or(Tier::Full);
        if has(&["gpt-oss"]) {
            Self::GptOss
        } else if has(&["llama-2", "llama2", "codellama", "mistral-7b", "mixtral", "phi-3", "phi3", "tinyllama"]) {
            Self::SmallVocabulary
        } else if has(&["qwen", "qwq", "stral", "smollm", "starcoder", "granite", "nemotron"]) {
            Self::SingleDigits
        } else if has(&["gemma"]) {
            Self::Gemma
        } else if let Some(rest) = ["claude", "opus", "sonnet", "haiku"].into_iter().find_map(after) {
            Self::Claude(version(rest).unwrap_or(LATEST), tier)
        } else if let Some(rest) = after("gemini") {
            Self::Gemini(version(rest).unwrap_or(LATEST))
        } else if let Some(rest) = after("gpt-") {
            Self::gpt(rest, tier)
        } else if let Some(number) = words().find_map(|word| word.strip_prefix('o')?.parse().ok()) {
            Self::O(number, tier)
        } else if has(&["codex", "computer-use"]) {
            Self::O(4, tier)
        } else {
            Self::Unknown
        }
    }

    fn gpt(rest: &str, tier: Tier) -> Self {
        match version(rest) {
            _ if rest.starts_with("4o") => Self::Gpt4o(tier),
            // Azure spells 3.5 and 4.1 without the point.
            Some((3 | 35, _) | (4, 0)) => Self::EarlyGpt,
            Some((4 | 41, _)) => Self::Gpt41(tier),
            Some(version) => Self::Gpt(version, tier),
            None => Self::Gpt4o(Tier::Full),
        }
    }
}

impl Tier {
    fn named(word: &str) -> Option<Self> {
        match word {
            "nano" => Some(Self::Nano),
            "mini" | "haiku" => Some(Self::Small),
            "sonnet" => Some(Self::Sonnet),
            _ => None,
        }
    }
}

/// The first short number, and the digit that follows it. Longer numbers are dates.
fn version(name: &str) -> Option<Version> {
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let number = |word: &str, digits: usize| word.parse().ok().filter(|_| word.len() <= digits);
    let major = words.find_map(|word| number(word, 2))?;
    Some((major, words.next().and_then(|word| number(word, 1)).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_and_dates_do_not_hide_the_family() {
        for (name, family) in [
            ("gpt-4-0125-preview", Family::EarlyGpt),
            ("gpt-35-turbo", Family::EarlyGpt),
            ("ft:gpt-4o-mini-2024-07-18:acme::x1", Family::Gpt4o(Tier::Small)),
            ("openai/GPT-4.1-nano", Family::Gpt41(Tier::Nano)),
            ("gpt-5-2025-08-07", Family::Gpt((5, 0), Tier::Full)),
            ("azure/o4-mini", Family::O(4, Tier::Small)),
            ("claude-sonnet-4-20250514", Family::Claude((4, 0), Tier::Sonnet)),
            ("us.anthropic.claude-3-5-haiku-20241022-v1:0", Family::Claude((3, 5), Tier::Small)),
            ("anthropic/claude-opus-4.7", Family::Claude((4, 7), Tier::Full)),
            ("claude-opus-4-1@20250805", Family::Claude((4, 1), Tier::Full)),
            ("models/gemini-2.5-flash-preview-05-20", Family::Gemini((2, 5))),
            ("Qwen3-27B-Claude-4.6-Distilled", Family::SingleDigits),
            ("", Family::Unknown),
        ] {
            assert_eq!(Family::of(name), family, "{name}");
        }
    }
}
