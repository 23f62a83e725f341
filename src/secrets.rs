//! Keeps keys out of the text that Plimsoll writes: summaries, ledgers, recalls, stored turns and the dashboard.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::text::{Pattern, pattern};

/// It has no character that JSON escapes, so it may stand in JSON as well as in plain text.
const MASK: &str = "[secret hidden]";
/// Shorter values are stand-ins such as `ollama`, which may occur in any text.
const MIN_KEY: usize = 8;
/// The bytes of the longest private key in use, with room for line numbers and quotes.
const MAX_PRIVATE_KEY: usize = 16 << 10;

/// One request's own credentials. Well-known shapes of key are masked with or without any.
#[derive(Clone, Default)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self(keys.into_iter().filter(|key| key.len() >= MIN_KEY).map(str::to_owned).collect())
    }

    /// `text` may be plain or JSON.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.are_in(text) { self.mask_part(text, 0..text.len()).into() } else { text.into() }
    }

    /// A part of `text`, in which even the piece of a key that lies mostly outside it is masked.
    pub fn mask_part(&self, text: &str, part: Range<usize>) -> String {
        let (mut masked, mut done) = (String::new(), part.start);
        for span in self.spans(text).into_iter().filter(|span| span.start < part.end && span.end > part.start) {
            if span.start >= done || masked.is_empty() {
                masked.extend([text.get(done..span.start).unwrap_or_default(), MASK]);
            }
            done = done.max(span.end);
        }
        masked + text.get(done..part.end).unwrap_or_default()
    }

    pub fn are_in(&self, text: &str) -> bool {
        !self.spans(text).is_empty()
    }

    /// By their start. They may overlap.
    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = well_known(text);
        for key in self.0.iter() {
            spans.extend(memchr::memmem::find_iter(text.as_bytes(), key).map(|at| at..at + key.len()));
            // A label may end in the middle of a key.
            let is_cut = |length: &usize| key.get(..*length).is_some_and(|start| text.ends_with(start));
            spans.extend((MIN_KEY..key.len().min(text.len() + 1)).rfind(is_cut).map(|it| text.len() - it..text.len()));
        }
        spans.sort_by_key(|span| span.start);
        spans
    }
}

fn well_known(text: &str) -> Vec<Range<usize>> {
    static PREFIXED: Pattern = pattern!(
        r"(?x-u)
        (?:sk-|glpat-|xai-|nvapi-|pplx-|pypi-|xox[abeprs]-|ya29\.|AIza)[\w-]{20,}
        | (?:gh[oprsu]_|github_pat_|gsk_|hf_|npm_|r8_|[rs]k_(?:live|test)_)\w{20,}
        | (?:AKIA|ASIA)[A-Z\d]{16}\b
        | ABSK[\w+/=]{40,}
        | eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+"
    );
    // Inside a JSON string, a line break is spelled with a backslash.
    static PRIVATE: Pattern = pattern!(
        r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z\d+/=\s:,-]|\\[nrt/])*?-----END [A-Z ]*PRIVATE KEY-----"
    );
    static AWS_SECRET: Pattern = pattern!(r#"(?i-u)secret_?access_?key[\\"'\s:=]{1,8}([A-Za-z\d+/]{40})"#);
    let span = |found: &str| {
        let start = found.as_ptr().addr() - text.as_ptr().addr();
        start..start + found.len()
    };
    // In the middle of a word or of Base64, a prefix is chance. A name such as `sk-learn-classifier-demo` is no key.
    let is_key = |found: &&str| {
        let before = text.get(..span(found).start).unwrap_or_default().trim_end_matches(['-', '_', '+', '/']);
        let follows_escape = [r"\n", r"\r", r"\t"].iter().any(|escape| before.ends_with(escape));
        (follows_escape || !before.ends_with(|c: char| c.is_ascii_alphanumeric()))
            && found.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    let prefixed = PREFIXED.all(text).into_iter().filter(is_key);
    prefixed.chain(PRIVATE.all(text)).chain(private_key_lines(text)).chain(AWS_SECRET.all(text)).map(span).collect()
}

/// The lines of a private key that is numbered, quoted or cut off. What stands between them stays, so JSON stays valid.
fn private_key_lines(text: &str) -> impl Iterator<Item = &str> {
    static BEGINNING: Pattern = pattern!(r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY-----");
    static LINE: Pattern = pattern!(r"\\+(?:u[[:xdigit:]]{4}|.)|([A-Za-z0-9+/=]{40,})");
    let mut done = 0;
    BEGINNING.starts(text).into_iter().flat_map(move |start| {
        let end = text.floor_char_boundary(start + MAX_PRIVATE_KEY);
        let key = text.get(start.max(done)..end).unwrap_or_default();
        let key = key.split("-----END ").next().unwrap_or_default();
        done = start.max(done) + key.len();
        LINE.all(key).into_iter().filter(|line| line.contains(|c: char| c.is_ascii_uppercase()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_in_plain_text_and_in_json() {
        let (secrets, tail) = (Secrets::new(["made-up-key", "none"]), "aB3".repeat(14));
        let pem = format!("-----BEGIN RSA PRIVATE KEY-----\n{tail}\n-----END RSA PRIVATE KEY-----");
        let shaped = ["sk-ant-", "ghp_", "AIza", "xoxb-"].map(|prefix| format!("{prefix}{tail}"));
        for key in shaped.into_iter().chain(["made-up-key".into(), format!("AKIA{}", "Q7".repeat(8)), pem]) {
            let (text, expected) = (format!("none:\n{key}\nB=\"{key}\""), format!("none:\n{MASK}\nB=\"{MASK}\""));
            assert_eq!(secrets.mask(&text), expected);
            assert_eq!(secrets.mask(&serde_json::json!(text).to_string()), serde_json::json!(expected).to_string());
        }
    }

    #[test]
    fn keys_are_masked_in_diffs_defaults_listings_and_nested_json() {
        let (key, begin) = ("aB3".repeat(21), "-----BEGIN PRIVATE KEY-----");
        let nested = serde_json::json!({"private_key": format!("{begin}\n{key}\n{key}\n")}).to_string();
        for text in [
            format!("@@\n-sk-proj-{key}\n"),
            format!("${{KEY:-sk-proj-{key}}}"),
            format!("1→{begin}\n2→{key}\n3→{key}"),
            format!("\"{begin}\\n\" +\n\"{key}\\n\""),
            nested,
        ] {
            let in_json = Secrets::default().mask(&serde_json::json!(text).to_string()).into_owned();
            assert_eq!(serde_json::from_str::<String>(&in_json).unwrap(), Secrets::default().mask(&text));
            assert!(!in_json.contains("aB3"), "{in_json}");
        }
    }

    #[test]
    fn what_only_resembles_a_key_stays() {
        for text in [
            "pip install sk-learn-classifier-demo-tools",
            "task-1234567890123456789012345",
            "gAAA-sk-A1b2C3d4E5f6G7h8I9j0K1",
        ] {
            assert_eq!(Secrets::default().mask(text), text);
        }
    }

    #[test]
    fn a_piece_of_a_key_is_masked_too() {
        let secrets = Secrets::new(["made-up-key-4417"]);
        assert_eq!(secrets.mask("use made-up-ke"), format!("use {MASK}"));
        assert_eq!(secrets.mask_part("use made-up-key-4417 now", 14..24), format!("{MASK} now"));
    }
}
