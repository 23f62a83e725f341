//! Images, documents and recordings are priced as media, and not as their base64 text.

mod document;
mod image;
mod payload;
mod prices;
mod recording;
mod resolution;

pub(super) use image::ImagePrice;
use payload::Payload;
pub(super) use prices::Prices;
pub(super) use resolution::Resolution;

use super::Profile;
use crate::history::{Media, MediaKind};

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
        MediaKind::Recording if media.source.starts_with("data:audio/pcm") => recording::pcm_price(prices, payload),
        MediaKind::Recording => recording::price(prices, payload),
    }
}
