//! Errors about how many of something a request has, or about the size of one part. They read normalized text.

use super::pattern::error_pattern;
use crate::compact::Cap;
use crate::text::Pattern;

/// Anthropic limits the size of each image more tightly in a request that has more than these.
const FEW_IMAGES: u64 = 20;

pub(super) fn cap(text: &str) -> Option<Cap> {
    text.lines().filter(|line| !TOKENS.matches(line)).find_map(|line| {
        let place = PLACE.regex()?.captures(line).and_then(|groups| groups.get(1)?.as_str().parse().ok());
        let words = PLACE.replace(line, " ");
        let limit = LIMIT
            .regex()?
            .captures(&words)
            .and_then(|groups| groups.iter().skip(1).flatten().next()?.as_str().parse().ok());
        if words.contains("many-image") {
            Some(Cap::Media(Some(FEW_IMAGES)))
        } else if !EXCESS.matches(&words) || limit == Some(0) {
            // Where none is allowed, it is the shape that is wrong.
            None
        } else if MEDIA.matches(&words) && !ONE_PART.matches(&words) {
            Some(Cap::Media(limit))
        } else if place.is_some() {
            place.map(Cap::Part)
        } else {
            ITEMS.matches(&words).then_some(Cap::Items(limit))
        }
    })
}

static TOKENS: Pattern = error_pattern!(r"\btokens?\b|context|outcap|cache control");
/// The path to one item, as in `messages.3.content.0` or `input[3].call_id`.
static PLACE: Pattern = error_pattern!(r"\b(?:messages|input|contents)[.\[](\d+)\]?(?:[.\[][a-z0-9\]]+)*");
static EXCESS: Pattern = error_pattern!(
    r"too (?:many|much|long|large)|exceed|at most|up to \d|maximum|\bmax\b|(?:more|fewer|less) than|\blimit|\d > \d|最多|超过",
);
static MEDIA: Pattern = error_pattern!(
    r"\b(?:images|image\(s\)|media|documents|pages|videos|audios?|attachments|files)(?:\W|$)|\b(?:1|one) image\b|图片",
);
static ONE_PART: Pattern = error_pattern!(
    r"\bbytes\b|\d ?[kmg]i?b\b|pixels|dimension|resolution|duration|seconds|(?:per|in a single|in one|each) (?:message|file|document|pdf)",
);
static ITEMS: Pattern = error_pattern!(
    r"\b(?:too many|number of|count of) (?:input )?(?:messages|items|turns|contents)\b|\b\d+ (?:messages|turns)\b|messages? count
    |\b(?:messages|input|contents)\b[: ]+(?:array too long|(?:list|array|input|value) (?:should|must) have|max(?:imum)? number of items)",
);
static LIMIT: Pattern = error_pattern!(
    r"> ?(\d+)\b|(?:at most|up to|maximum|\bmax\b|limit|more than|allowed)\D{0,40}(\d+)\b|(\d+) (?:images|messages) (?:allowed|max)",
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recover::Classifier;

    #[test]
    fn a_cap_is_told_from_other_limits() {
        let (media, items) = (|limit| Some(Cap::Media(Some(limit))), |limit| Some(Cap::Items(Some(limit))));
        for (message, cap) in [
            ("Too much media: 0 document pages + 101 images > 100", media(100)),
            ("At most 4 image(s) may be provided in one prompt.", media(4)),
            ("Exceeded maximum number of images (50) allowed in the request.", media(50)),
            ("too many images and documents: 21 + 0 > 20", media(20)),
            ("Total number of images exceeds the maximum allowed of 8.", media(8)),
            ("A maximum of 100 PDF pages may be provided.", media(100)),
            (
                "messages.7.content.1.image.source.base64.data: At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels",
                media(20),
            ),
            (
                "Invalid 'messages': array too long. Expected an array with maximum length 2048, but got an array with length 2050 instead.",
                items(2_048),
            ),
            ("Too many messages: 1001 > 1000", items(1_000)),
            ("messages: List should have at most 100 items after validation, not 101", items(100)),
            (
                "messages.3.content.0.image.source.base64: image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
                Some(Cap::Part(3)),
            ),
            (
                "Invalid 'input[9].output': string too long. Expected a string with maximum length 10485760",
                Some(Cap::Part(9)),
            ),
            ("Invalid 'tools': array too long. Expected an array with maximum length 128", None),
            ("Invalid 'input[5].content': array too long. Expected an array with maximum length 0, but got 1", None),
            ("Images must be at most 20 MB.", None),
            ("Total tokens of images and text exceed the maximum", None),
            ("A maximum of 4 blocks with cache_control may be provided. Found 5.", None),
            ("messages.27.content.0: Invalid `signature` in `thinking` block", None),
            ("This model does not support images.", None),
        ] {
            let body = serde_json::json!({"error": {"message": message}}).to_string();
            assert_eq!(Classifier::default().cap(400, body.as_bytes()), cap, "{message}");
            assert_eq!(Classifier::default().cap(429, body.as_bytes()), None);
        }
    }
}
