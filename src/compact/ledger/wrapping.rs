//! What agents put around a tool's result: a label, a header, an envelope, and words that the user has added.

use crate::history::{Json, framed_words};
use crate::text::{Pattern, pattern};

/// The result without Cline's label, and the words that it has framed as the user's at either end.
pub(super) fn without_added_words(output: &str) -> (&str, Vec<&str>) {
    static FRAME: Pattern = pattern!(
        r"(?msx)^(?:The\ user\ provided\ the\ following\ feedback:\n<feedback>
            | (?:\[TASK\ RESUMPTION\].*?)?New\ instructions\ for\ task\ continuation:\n<user_message>)"
    );
    static START: Pattern = pattern!(
        r"(?s)\A(?:The user provided the following feedback:\n<feedback>.*?</feedback>\s*)?(?:\[\w+[^\n]*\] Result:\s*)?"
    );
    let (start, mut rest) = output.split_at(START.all(output).pop().map_or(0, str::len));
    let mut frames = Vec::new();
    for at in FRAME.starts(rest).into_iter().rev() {
        let ends_with_tag = ["</feedback>", "</user_message>"].iter().any(|tag| rest.ends_with(tag));
        let Some((before, frame)) = rest.split_at_checked(at).filter(|_| ends_with_tag) else { break };
        frames.push(frame);
        rest = before.trim_end();
    }
    (rest, frames.into_iter().chain([start]).rev().flat_map(framed_words).collect())
}

/// What the tool itself returned, if a header or an envelope says no more than that all went well.
pub(super) fn without_header(output: &str) -> String {
    static HEADER: Pattern = pattern!(
        r"(?x)\A(?:(?:(?:Chunk\ ID|Wall\ time|Original\ token\ count|Total\ output\ lines)\b[^\n]*
            | Exit\ code:\ 0 | Process\ exited\ with\ code\ 0 | Script\ completed | Command\ executed\.)\n)+Output:\n*"
    );
    let body = HEADER.replace(output, "");
    let fields = Json::parse(body.as_bytes()).map(Json::object).unwrap_or_default();
    let exit_code = fields.get("exit_code").present().unwrap_or(fields.get("metadata").get("exit_code"));
    match exit_code.number() {
        Some(0) if fields.get("output").is_string() => fields.text("output").into_owned(),
        _ => body.to_string(),
    }
}

/// The message, where a result is a JSON object that only wraps one.
pub(super) fn within_envelope(output: &str) -> String {
    let fields =
        Json::parse(output.as_bytes()).filter(|_| output.starts_with('{')).map(Json::object).unwrap_or_default();
    match fields.any(&["error", "output", "message"]).present().filter(|text| text.is_string()) {
        Some(text) if fields.get("feedback").is_string() => {
            format!("{}\n<feedback>{}</feedback>", text.text(), fields.text("feedback"))
        }
        Some(text) => text.text().into_owned(),
        None => output.to_owned(),
    }
}
