//! Images, documents and recordings are priced as media, and not as their base64 text.

use crate::history::Media;

pub(super) fn price(_media: &Media<'_>) -> u64 {
    1_500
}
