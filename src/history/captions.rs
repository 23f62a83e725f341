//! What a model reads beside an item's parts: the names and descriptions of attachments, and the passages that a reply
//! cites. Identity leaves them out.

use memchr::memmem;

use super::Json;

const KEYS: [&str; 7] = ["filename", "name", "displayName", "display_name", "title", "context", "cited_text"];
/// A document in a result lies deepest.
const MAX_DEPTH: usize = 7;

/// Each on a line. Only an item that `has_media` or citations is searched.
pub(crate) fn captions(item: Json<'_>, has_media: bool) -> String {
    let mut found = String::new();
    if has_media || memmem::find(item.raw().as_bytes(), b"\"cited_text\"").is_some() {
        collect(item, 0, &mut found);
    }
    found
}

fn collect(value: Json<'_>, depth: usize, found: &mut String) {
    if depth == MAX_DEPTH {
        return;
    }
    for element in value.elements() {
        collect(element, depth + 1, found);
    }
    for (key, field) in value.object().iter() {
        if !field.is_string() {
            collect(field, depth + 1, found);
        } else if KEYS.contains(&&*key) {
            found.extend([&*field.text(), "\n"]);
        }
    }
}
