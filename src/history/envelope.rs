//! What a gateway puts around a message: its id, its sender and its time.

use std::borrow::Cow;

use serde_json::{Deserializer, Map, Value};

use crate::text::{Pattern, first_characters, pattern};

/// An envelope lies within so many characters at either end of its message.
const REACH: usize = 2_000;
/// An object with so many keys of this kind is one.
const MIN_KEYS: usize = 2;
static KEY: Pattern = pattern!(r"(?i)id$|sender|^from$|^user|author|time|date|^ts$|_at$|channel|^chat|platform");

/// What a person typed, without any envelope.
pub(crate) fn typed(text: &str) -> Cow<'_, str> {
    static HEADERS: Pattern = pattern!(
        r"(?imx) \A\s*[\[(][^\])\n]*(?:\d:\d\d|\d{4}-\d\d-\d\d|\b(?:19|20)\d\d\b)[^\])\n]*[\])]:?
        | \A(?:\s*(?:from|to|sender|date|time(?:stamp)?|sent|(?:message|chat|user)?[-_\ ]?id|channel):[^\n]*\n){2,}
        | <(?:meta|metadata|envelope|message[-_]info)\b[^>]*(?:/>|>[^<]*</[\w-]+>)"
    );
    static OBJECT: Pattern = pattern!(r"(?m)^(?:[^\n{]{1,80}:[ \n])?(?:```(?:json)?\n)?\{");
    let (mut pieces, mut done) = (Vec::new(), 0);
    let near_an_end = |start: &usize| *start < REACH || text.len() - start < REACH;
    for start in OBJECT.starts(text).into_iter().filter(near_an_end) {
        let object = text.get(start..).and_then(|rest| Some(start + rest.find('{')?));
        let Some((object, (length, inside))) = object.and_then(|at| Some((at, envelope(text.get(at..)?)?))) else {
            continue;
        };
        if let Some(before) = text.get(done..start) {
            pieces.extend([before.to_owned(), inside]);
            done = object + length;
        }
    }
    if pieces.is_empty() {
        return HEADERS.replace(text, "");
    }
    pieces.extend(text.get(done..).map(str::to_owned));
    let pieces: Vec<&str> = pieces.iter().map(|piece| piece.trim().trim_start_matches("```")).collect();
    HEADERS.replace(pieces.join("\n").trim(), "").into_owned().into()
}

/// The day that the envelope of a message states, in its own words.
pub(crate) fn date_on(text: &str) -> Option<&str> {
    static DATE: Pattern = pattern!(r"\b\d{4}-\d\d-\d\d|\b(?:\d\d? \p{Lu}\w{2,8},?|\p{Lu}\w{2,8} \d\d?,) \d{4}\b");
    let typed = typed(text);
    DATE.all(first_characters(text, REACH).0).into_iter().find(|date| !typed.contains(date))
}

/// The length of the envelope with which `text` begins, and any message inside it.
fn envelope(text: &str) -> Option<(usize, String)> {
    let mut objects = Deserializer::from_str(first_characters(text, REACH).0).into_iter::<Map<String, Value>>();
    let fields = objects.next()?.ok().filter(|it| it.keys().filter(|key| KEY.matches(key)).count() >= MIN_KEYS)?;
    let inside = ["text", "message", "content", "body"].iter().find_map(|key| fields.get(*key)?.as_str());
    Some((objects.byte_offset(), inside.unwrap_or_default().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_is_taken_off_in_any_usual_form_and_tells_the_date() {
        for text in [
            "{\"id\": \"m1\", \"sender\": \"a\", \"time\": \"2026-03-04T10:00\"}\nWhere is it?",
            "Message info:\n```json\n{\n \"message_id\": 1,\n \"timestamp\": \"2026-03-04\"\n}\n```\n\nWhere is it?",
            "{\"from\": \"a\", \"date\": \"2026-03-04\", \"text\": \"Where is it?\"}",
            "[Wed 2026-03-04 10:00 UTC] Where is it?",
            "From: a\nDate: 2026-03-04\n\nWhere is it?",
        ] {
            assert_eq!((typed(text).trim(), date_on(text)), ("Where is it?", Some("2026-03-04")), "{text}");
        }
    }

    #[test]
    fn a_persons_own_json_and_dates_stay() {
        for text in ["Why is this refused?\n{\"id\": 1, \"size\": 2}", "It is due on 2026-03-04."] {
            assert_eq!((&*typed(text), date_on(text)), (text, None));
        }
    }
}
