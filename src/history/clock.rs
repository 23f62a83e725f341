//! The time of day that a front end writes into the first message on every request.

use std::borrow::Cow;

use crate::text::{Pattern, pattern};

/// `text` without its times and dates. `None` if it tells no time: a date alone is more likely the user's own.
pub(crate) fn without_clock(text: &str) -> Option<Cow<'_, str>> {
    static TIME: Pattern = pattern!(r"(?-u)\d:\d\d|\b1[6-9]\d{8}(?:\d{3})?\b");
    static TIME_OR_DATE: Pattern = pattern!(
        r"(?ix-u)
        \d\d?:\d+(?::\d+(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b)?
        | \b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b
        | \b\d{1,4}[-/.]\d\d?[-/.]\d{1,4}
        | \b(?:\d\d?\s)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?\s\d{1,4}(?:st|nd|rd|th)?(?:,?\s\d{4})?\b
        | \b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    );
    TIME.matches(text).then(|| TIME_OR_DATE.replace(text, "#"))
}

#[cfg(test)]
mod tests {
    use super::without_clock;

    #[test]
    fn two_readings_of_one_clock_are_the_same_text() {
        for (early, late) in [
            ("Now: 2026-12-29T23:59:58.120Z. Hi.", "Now: 2026-12-30T00:00:01.5Z. Hi."),
            ("It is Tuesday, December 29, 2026 at 9:05 AM", "It is Friday, January 1, 2027 at 11:45 PM"),
            ("Tue, 29 Dec 2026 10:00:00 GMT", "Wed, 30 Dec 2026 07:10:09 GMT"),
            ("time=1798218075", "time=1798218099"),
        ] {
            assert!(without_clock(early).is_some() && without_clock(early) == without_clock(late), "{early}");
        }
    }

    #[test]
    fn other_numbers_and_dates_alone_stay() {
        assert_eq!(without_clock("Book it for 2026-12-29."), None);
        assert_ne!(without_clock("10:30, account 1111"), without_clock("10:30, account 2222"));
    }
}
