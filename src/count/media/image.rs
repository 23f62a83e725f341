//! Each provider's formula for an image.

use super::{Payload, Resolution};

/// An image that is remote or unreadable is taken to be this large.
const ASSUMED: Extent = Extent { width: 1_024, height: 768 };
/// How much is decoded in search of the dimensions. A JPEG states them after its metadata.
const HEADS: [usize; 3] = [1 << 10, 96 << 10, 2 << 20];
const MAX_SIDE: usize = 1 << 20;
/// Gemini 2 makes its tiles so that this many span the short side.
const GEMINI_CROPS: f64 = 1.5;
const GEMINI_TILE: u64 = 258;

#[derive(Clone, Copy, Debug, Hash)]
pub(in crate::count) enum ImagePrice {
    /// OpenAI's 512-pixel tiles.
    Tiles { base: u64, tile: u64 },
    /// OpenAI's 32-pixel patches: the price of a hundred, and the most that each level of detail allows.
    Patches { percent: u64, high: u64, original: u64, auto: u64 },
    /// 28-pixel patches, within a longest side and a most tokens.
    Claude { side: u64, most: u64 },
    /// Gemini 2's 768-pixel tiles. Before 2.5, smaller crops and an overview.
    Squares { crops: bool },
    /// Gemini 3's fixed price for each resolution.
    Levels,
}

impl ImagePrice {
    pub(super) fn of(self, payload: Option<Payload<'_>>, resolution: Resolution) -> u64 {
        let image = payload.and_then(Extent::read).unwrap_or(ASSUMED);
        match (self, resolution) {
            (Self::Tiles { base, .. }, Resolution::Low) => base,
            (Self::Tiles { base, tile }, _) => {
                let fitted = image.shrunk(2_048, image.long());
                base + tile * fitted.shrunk(768, fitted.short()).cells(512)
            }
            (Self::Patches { percent, high, original, auto }, _) => {
                let patches = match resolution {
                    Resolution::Low => image.shrunk(512, image.long()).cells(32),
                    Resolution::Medium | Resolution::High => image.cells_within(32, high),
                    Resolution::Highest => image.cells_within(32, original),
                    Resolution::Default => image.cells_within(32, auto),
                };
                (patches * percent).div_ceil(100)
            }
            (Self::Claude { side, most }, _) => image.shrunk(side, image.long()).cells_within(28, most),
            (Self::Squares { .. }, Resolution::Low) => 64,
            (Self::Squares { .. }, _) if image.long() <= 384 || resolution == Resolution::Medium => GEMINI_TILE,
            (Self::Squares { crops }, _) => {
                let fitted = image.shrunk(3_072, image.long());
                let side = if crops { ((fitted.short() as f64 / GEMINI_CROPS) as u64).clamp(256, 768) } else { 768 };
                GEMINI_TILE * (fitted.cells(side) + u64::from(crops))
            }
            (Self::Levels, _) => level(resolution).unwrap_or(1_120),
        }
    }
}

/// What Gemini 3 charges for an image or a page at a stated resolution.
pub(super) fn level(resolution: Resolution) -> Option<u64> {
    match resolution {
        Resolution::Default => None,
        Resolution::Low => Some(280),
        Resolution::Medium => Some(560),
        Resolution::High => Some(1_120),
        Resolution::Highest => Some(2_240),
    }
}

/// Both sides are at least one pixel.
#[derive(Clone, Copy)]
struct Extent {
    width: u64,
    height: u64,
}

impl Extent {
    fn read(payload: Payload<'_>) -> Option<Self> {
        // The parser does arithmetic on lengths that the file states.
        let parse = |length| std::panic::catch_unwind(|| imagesize::blob_size(&payload.head(length)).ok()).ok()?;
        let size = HEADS.into_iter().find_map(parse)?;
        let side = |pixels: usize| pixels.clamp(1, MAX_SIDE) as u64;
        Some(Self { width: side(size.width), height: side(size.height) })
    }

    fn long(self) -> u64 {
        self.width.max(self.height)
    }

    fn short(self) -> u64 {
        self.width.min(self.height)
    }

    /// Scaled so that a side of `from` pixels has at most `to`.
    fn shrunk(self, to: u64, from: u64) -> Self {
        let scale = |side: u64| (side * to.min(from) / from).max(1);
        Self { width: scale(self.width), height: scale(self.height) }
    }

    fn cells(self, side: u64) -> u64 {
        self.width.div_ceil(side) * self.height.div_ceil(side)
    }

    /// The cells of the largest copy that has at most `most`.
    fn cells_within(self, side: u64, most: u64) -> u64 {
        let copies =
            (1..=self.long().div_ceil(side).min(most)).rev().map(|cells| self.shrunk(cells * side, self.long()));
        copies.map(|copy| copy.cells(side)).find(|cells| *cells <= most).unwrap_or(most)
    }
}
