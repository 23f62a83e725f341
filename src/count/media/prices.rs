//! What a model charges for each kind of media.

use super::image::ImagePrice;

#[derive(Clone, Copy, Debug, Hash)]
pub(in crate::count) struct Prices {
    pub image: ImagePrice,
    /// A page of a PDF, without its text.
    pub page: u64,
    /// The text of a page is charged too.
    pub reads_pages: bool,
    pub audio_second: u64,
    /// With its sound.
    pub video_second: u64,
}
