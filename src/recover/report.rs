//! Finds an error's own words in a reply, and leaves behind whatever the reply echoes of the request.

use serde_json::Value;

use super::numbers::Numbers;
use super::pattern::error_pattern;
use crate::text::Pattern;

/// What an error says about itself.
#[derive(Default)]
pub(super) struct Report {
    /// Its messages and codes as written, one per line.
    pub text: String,
    /// Counts that it gives in fields of their own.
    pub numbers: Numbers,
    /// A status that it gives in a field, which is the only one that an error inside a stream has.
    pub status: Option<u16>,
}

impl Report {
    pub(super) fn read(body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(&body[..body.len().min(MAX_BODY_BYTES)]);
        let body = body.trim_start_matches('\u{feff}').trim();
        let mut report = Self::default();
        match serde_json::from_str::<Value>(body) {
            Ok(value) => report.walk(&value, 0),
            // JSON that was cut short may still hold a whole error.
            Err(_) => match body.split_once("\"error\":").and_then(|(_, rest)| leading_json(rest)) {
                Some((error, _)) => report.walk(&error, 0),
                None => report.read_text(body, 0),
            },
        }
        report
    }

    /// The text in the form that the general rules expect: lowercase words, plain digits, and the word `outcap` for
    /// every name of the output limit, which would otherwise read as a limit on all tokens.
    pub(super) fn normalized(&self) -> String {
        let text = URL.replace(&self.text, " ");
        let text = CAMEL_CASE.replace(&text, "${1}_${2}").to_lowercase();
        let text = OUTPUT_PARAMETER.replace(&text, "outcap").replace("&gt;", ">").replace("\\u003e", ">");
        text.replace(['`', '\'', '"', '\\', '*'], "").replace('_', " ")
    }

    fn walk(&mut self, value: &Value, depth: usize) {
        if depth > MAX_DEPTH {
            return;
        }
        match value {
            Value::String(text) => self.read_text(text, depth),
            Value::Array(items) => items.iter().take(MAX_ITEMS).for_each(|item| self.walk(item, depth + 1)),
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.read_field(key, value, depth + 1)),
            _ => {}
        }
    }

    fn read_field(&mut self, key: &str, value: &Value, depth: usize) {
        match (key.to_ascii_lowercase().replace('_', "").as_str(), value) {
            ("nctx" | "contextlength" | "contextwindow" | "maxcontextlength" | "maxmodellen", _) => {
                self.numbers.limit = self.numbers.limit.or(value.as_u64());
            }
            ("nprompttokens" | "prompttokens" | "inputtokens", _) => {
                self.numbers.input = self.numbers.input.or(value.as_u64());
            }
            ("code" | "status" | "statuscode", Value::Number(code)) => {
                let status = code.as_u64().and_then(|code| u16::try_from(code).ok());
                self.status = self.status.or(status.filter(|status| (400..600).contains(status)));
            }
            // These wrap a reply, whose other fields are the user's or the model's words.
            ("response" | "choices" | "delta", Value::Object(_) | Value::Array(_)) => {
                let reply = value.get(0).unwrap_or(value);
                let outcomes = ["error", "finish_reason", "stop_reason"].iter().filter_map(|key| reply.get(key));
                outcomes.for_each(|outcome| self.walk(outcome, depth));
            }
            ("metadata", _) => {
                ["raw", "error_type"].iter().filter_map(|key| value.get(key)).for_each(|it| self.walk(it, depth));
            }
            (key, _) if OWN_FIELDS.contains(&key) => self.walk(value, depth),
            _ => {}
        }
    }

    /// Gateways quote the provider's JSON inside a message of their own.
    fn read_text(&mut self, text: &str, depth: usize) {
        if self.text.len() >= MAX_TEXT_BYTES || depth > MAX_DEPTH {
            return;
        }
        let echo = ECHO.regex().and_then(|echo| echo.find(text)).map_or(text.len(), |echo| echo.start());
        if let Some(start) = text[..echo].find('{')
            && let Some((inner, rest)) = leading_json(&text[start..])
        {
            self.push(&text[..start]);
            self.walk(&inner, depth + 1);
            self.read_text(rest, depth + 1);
        } else {
            self.push(&text[..echo]);
        }
    }

    fn push(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let unquoted = QUOTED_VALUE.replace(text, "$1");
        let text = MARKUP.replace(&unquoted, " ");
        let line = join_digit_groups(&text.split_whitespace().collect::<Vec<_>>().join(" "));
        // A repeated message would have its counts added twice.
        if !line.is_empty() && !self.text.lines().any(|seen| seen == line) {
            self.text.push_str(&line[..line.floor_char_boundary(MAX_TEXT_BYTES.saturating_sub(self.text.len()))]);
            self.text.push('\n');
        }
    }
}

fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, text.get(values.byte_offset()..)?))
}

fn join_digit_groups(text: &str) -> String {
    let Some(grouped) = GROUPED_DIGITS.regex() else { return text.to_owned() };
    grouped.replace_all(text, |found: &regex::Captures<'_>| found[0].replace([',', '_'], "")).into_owned()
}

/// The fields that hold an error or describe it, in lowercase and without underscores.
#[rustfmt::skip]
const OWN_FIELDS: &[&str] = &[
    "error", "errors", "innererror", "cause", "body", "data", "raw", "baseresp", "originalmessage",
    "message", "msg", "errormessage", "errormsg", "errmsg", "statusmsg", "errordescription", "description",
    "detail", "details", "title", "reason", "code", "errorcode", "type", "errortype", "status",
];

/// Where a message starts to quote the request.
static ECHO: Pattern = error_pattern!(
    r#"['"](?:input|instructions|messages|contents?|prompt|tools)\\?['"]: ?\\?['"\[{]|input_value=
    |[Rr]equest(?: body| payload)?(?: was)?: ?[\[{]|Messages: `?\["#,
);
static QUOTED_VALUE: Pattern = error_pattern!(
    r#"([Vv]alue:?|string|variant|[Gg]ot:?|[Rr]eceived:?) (?:'[^']{20,}'|"[^"]{20,}"|`[^`]{20,}`)
    |'[^']{20,}' (?:is not|does not match)"#,
);
static MARKUP: Pattern = error_pattern!(r"(?s)<style.*?</style>|<script.*?</script>|</?[a-zA-Z!][^<>]*>");
static GROUPED_DIGITS: Pattern = error_pattern!(r"\b\d{1,3}(?:[,_]\d{3})+\b");
static URL: Pattern = error_pattern!(r"https?://[!-~]+");
static CAMEL_CASE: Pattern = error_pattern!("([a-z])([A-Z])");
static OUTPUT_PARAMETER: Pattern = error_pattern!(
    r"\bmax_(?:(?:new_|completion_|output_)?tokens(?:_to_sample)?|gen_len)\b|\b(?:n|num)_predict\b
    |\bmax(?:imum)? (?:number of )?(?:new|completion|output) tokens",
);

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_DEPTH: usize = 12;
const MAX_ITEMS: usize = 8;
