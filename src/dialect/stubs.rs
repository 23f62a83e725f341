//! Short stand-ins for the images of a history that the provider holds. Such a history is put together for every request,
//! but its images are needed only when it is uploaded again.
//!
//! A stub is the start of its image, which states the dimensions, then a mark and a hash. Stored checkpoints are found
//! by hashes of items with stubs, so this is a format.

use std::ops::Range;

use memchr::{memchr, memmem, memrchr};

use super::listed;
use crate::history::Json;

const MIN_IMAGE_BYTES: usize = 32 << 10;
/// These lengths keep a stub valid base64.
const KEPT_SYMBOLS: usize = 2_048;
const MARK: &str = "PlimsollStub";
const HASH_SYMBOLS: usize = 64;

/// An image as a JSON string, and the hash in its stub.
#[derive(Clone)]
pub(crate) struct Image {
    pub hash: String,
    pub json: String,
}

/// The item with stubs, and the images for which those stand.
pub(crate) fn stubbed(item: String) -> (String, Vec<Image>) {
    let Some(json) = (item.len() > MIN_IMAGE_BYTES).then(|| Json::parse(item.as_bytes())).flatten() else {
        return (item, Vec::new());
    };
    let content = json.object().any(&["content", "output", "result"]);
    let (mut edits, mut images) = (Vec::new(), Vec::new());
    for block in listed(content).into_iter().map(Json::object) {
        let source = match &*block.text("type") {
            "input_image" | "computer_screenshot" => block.get("image_url"),
            "image" => block.get("data"),
            _ => continue,
        };
        let raw = source.raw();
        let start = raw.get(..raw.find(',').unwrap_or(0) + 1 + KEPT_SYMBOLS).filter(|start| !start.contains('\\'));
        if let Some(start) = start.filter(|_| source.is_string() && raw.len() > MIN_IMAGE_BYTES) {
            let hash = blake3::hash(raw.as_bytes()).to_hex().to_string();
            edits.push((source, format!("{start}{MARK}{hash}\"")));
            images.push(Image { hash, json: raw.to_owned() });
        }
    }
    (json.replacing(edits), images)
}

/// The place of each stub in `json`, with its quotes, and its hash.
pub(crate) fn find(json: &[u8]) -> impl Iterator<Item = (Range<usize>, &str)> {
    memmem::find_iter(json, MARK).filter_map(|at| {
        let (before, rest) = json.split_at(at + MARK.len());
        let hash = rest.get(..HASH_SYMBOLS).filter(|_| memchr(b'"', rest) == Some(HASH_SYMBOLS))?;
        Some((memrchr(b'"', before)?..before.len() + HASH_SYMBOLS + 1, std::str::from_utf8(hash).ok()?))
    })
}

/// With each of `images` in the place of its stub.
pub(crate) fn restored(json: &[u8], images: &[Image]) -> Vec<u8> {
    let (mut whole, mut next) = (Vec::new(), 0);
    for (place, hash) in find(json) {
        if let Some((before, image)) = json.get(next..place.start).zip(images.iter().find(|it| it.hash == hash)) {
            whole.extend_from_slice(before);
            whole.extend_from_slice(image.json.as_bytes());
            next = place.end;
        }
    }
    whole.extend_from_slice(json.get(next..).unwrap_or_default());
    whole
}
