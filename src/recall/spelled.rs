//! Where a passage lies in the bytes of its item, so that it can be quoted without parsing all of a long message.

use std::num::NonZeroU8;

use memchr::memmem;

use crate::history::{Json, quote};

/// A passage is looked for only so far after the last that was found, which keeps the work linear.
const REACH: usize = 8 << 10;
/// A call's arguments may be JSON inside a string, and so escaped twice.
const MAX_ESCAPES: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Spelled {
    start: u32,
    bytes: u16,
    /// How many times it is escaped.
    escapes: NonZeroU8,
}

impl Spelled {
    /// Looks for `text` in `item` from `cursor` on, and moves that past it.
    pub fn find(text: &str, item: &[u8], cursor: &mut usize) -> Option<Self> {
        let near = item.get(*cursor..item.len().min(*cursor + REACH))?;
        let mut spelled = text.to_owned();
        for escapes in 1..=MAX_ESCAPES {
            spelled = quote(&spelled).strip_prefix('"')?.strip_suffix('"')?.to_owned();
            if let Some(start) = memmem::find(near, spelled.as_bytes()).map(|at| *cursor + at) {
                *cursor = start + spelled.len();
                let (start, bytes) = (start.try_into().ok()?, spelled.len().try_into().ok()?);
                return Some(Self { start, bytes, escapes: escapes.try_into().ok()? });
            }
        }
        None
    }

    /// What `item` has there. The agent may have spelled it otherwise since, so the caller checks the text.
    pub fn read(self, item: &[u8]) -> Option<String> {
        let start = self.start as usize;
        let spelled = str::from_utf8(item.get(start..start + usize::from(self.bytes))?).ok()?.to_owned();
        (0..self.escapes.get())
            .try_fold(spelled, |text, _| Some(Json::parse(format!("\"{text}\"").as_bytes())?.text().into()))
    }
}
