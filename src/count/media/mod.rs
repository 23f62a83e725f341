//! Images, documents and recordings are priced as media, and not as their base64 text.

mod document;
mod image;
mod payload;
mod recording;

pub(super) use image::ImagePrice;
use payload::Payload;

use super::Profile;
use crate::history::{Media, MediaKind};

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Prices {
    pub image: ImagePrice,
    /// A page of a PDF, without its text.
    pub page: u64,
    /// The text of a page is charged too.
    pub reads_pages: bool,
    pub audio_second: u64,
    /// With its sound.
    pub video_second: u64,
}

/// OpenAI's `detail` or Gemini's `mediaResolution`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resolution {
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

pub(super) fn price(profile: &Profile, media: &Media<'_>) -> u64 {
    let prices = &profile.rules.media;
    let payload = Payload::of(&media.source);
    let resolution = match Resolution::named(&media.detail) {
        Resolution::Default => profile.resolution,
        own => own,
    };
    match media.kind {
        MediaKind::Image => prices.image.of(payload, resolution),
        MediaKind::Document => document::price(profile, payload, resolution),
        MediaKind::Recording => recording::price(prices, payload),
    }
}
