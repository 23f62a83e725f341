//! The rules that only some providers have, and those that take a memory of earlier requests.

use super::Options;
use crate::sim::json::Lenient;
use crate::sim::tokens::count_media;
use crate::sim::validate::require;
use crate::sim::{Invalid, Request};

/// `extends` says whether the request begins with the last one that was accepted.
pub(super) fn check(options: &Options, request: &Request, extends: bool) -> Result<(), Invalid> {
    let items = request.items();
    require!(
        extends || !request.is_resumed(),
        "resumption_request_changed",
        "messages: differs from the paused request, and must not"
    );
    let bare = items.iter().position(|item| item["role"] == "assistant" && item.str("reasoning_content").is_empty());
    if let Some(index) = bare.filter(|_| options.needs_reasoning_content) {
        let message =
            format!("thinking is enabled but reasoning_content is missing in assistant message at index {index}");
        return Err(Invalid::new("reasoning_content", message));
    }
    if let Some(most) = options.max_media {
        let media: usize = items.iter().map(count_media).sum();
        require!(media <= most, "media_cap", "Too much media: 0 document pages + {media} images > {most}");
    }
    let (key, length, most) = (request.api.history_key(), items.len(), options.max_items.unwrap_or(usize::MAX));
    require!(
        length <= most,
        "item_cap",
        "Invalid '{key}': array too long. Expected an array with maximum length {most}, but got an array with length \
         {length} instead."
    );
    Ok(())
}
