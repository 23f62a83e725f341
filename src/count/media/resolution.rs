//! The resolution at which a request wants its media read.

/// OpenAI's `detail` or Gemini's `mediaResolution`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::count) enum Resolution {
    Default,
    Low,
    Medium,
    High,
    Highest,
}

impl Resolution {
    pub fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().trim_start_matches("media_resolution_") {
            "low" => Self::Low,
            "medium" => Self::Medium,
            "high" => Self::High,
            "original" | "ultra_high" => Self::Highest,
            _ => Self::Default,
        }
    }
}
