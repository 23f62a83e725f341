//! The tokens of one item, with its framing.

use super::rules::Notation;
use super::{Profile, media, tools};
use crate::history::{Call, Json, Message, Output, Part, Size};

/// Where the provider's own tools and summaries keep text that only the provider can read.
const ENCRYPTED: &str = r#""encrypted_content":""#;
const SPACED: &str = r#""encrypted_content": ""#;
/// An image that the model made comes back as base64 in its call.
const GENERATED_IMAGE: u64 = 1_500;

pub(super) fn size(profile: &Profile, message: &Message<'_>) -> Size {
    let framing = &profile.rules.framing;
    let first_read = message.last_compaction().unwrap_or(0);
    let mut size = Size::default();
    if has_header(profile, message) {
        size.text += framing.message;
    }
    if !message.name.is_empty() {
        size.text += 1 + profile.text(&message.name);
    }
    let calls = message.calls().count() as u64;
    if calls > 1 {
        size.text += calls * framing.parallel_call;
    }
    let (mut readable, mut behind_seals) = (0, 0);
    for part in message.parts.iter().skip(first_read) {
        match part {
            Part::Text(text) => size.text += profile.text(text),
            Part::Thinking { text, sealed } => {
                readable += profile.text(text);
                behind_seals += profile.sealed(*sealed);
            }
            Part::Call(call) if call.name == "image_generation" && call.arguments.contains(r#""result":"#) => {
                size.media += GENERATED_IMAGE
            }
            Part::Call(made) if made.name == "agent_message" => size.text += partly_encrypted(profile, &made.arguments),
            Part::Call(made) => size.text += call(profile, made),
            Part::Output(output) => {
                size.text += framing.result + result(profile, output);
                size.media += output.media.iter().map(|media| media::price(profile, media)).sum::<u64>();
            }
            Part::Media(media) => size.media += media::price(profile, media),
            Part::Compaction(json) => size.text += compaction(profile, *json),
            Part::Setting(json) => size.text += setting(profile, *json),
            Part::Other(json) => size.text += partly_encrypted(profile, &json.text_or_canonical()),
        }
    }
    if profile.rules.thinking.is_text {
        size.text += std::mem::take(&mut readable);
    }
    // What can be read of thinking is the sealed text again, or a summary of it.
    Size { thinking: readable.max(behind_seals), ..size }
}

/// To OpenAI's models each call and result is a message, whose header is part of its price.
fn has_header(profile: &Profile, message: &Message<'_>) -> bool {
    let spoken = |part: &Part<'_>| match part {
        Part::Text(text) => !text.is_empty(),
        Part::Call(_) | Part::Output(_) | Part::Thinking { .. } => false,
        _ => true,
    };
    let only_text = message.parts.iter().all(|part| matches!(part, Part::Text(_)));
    profile.rules.tools.notation != Notation::TypeScript || only_text || message.parts.iter().any(spoken)
}

fn call(profile: &Profile, call: &Call<'_>) -> u64 {
    let framing = &profile.rules.framing;
    let object = || Json::parse(call.arguments.as_bytes()).filter(|json| json.is_object()).map(Json::object);
    let arguments = match framing.argument.and_then(|tags| Some((tags, object()?))) {
        Some((tags, object)) => {
            object.iter().map(|(key, value)| tags + profile.text(&key) + profile.text(&value.text_or_canonical())).sum()
        }
        None => profile.text(&call.arguments),
    };
    // A result does not know its tool's name, so the call pays for both.
    framing.call + profile.text(&call.name) * (1 + u64::from(framing.names_results)) + arguments
}

/// Only a result that must stay as it is comes from the provider. In any other, ciphertext is just text.
fn result(profile: &Profile, output: &Output<'_>) -> u64 {
    if output.body.is_none() { partly_encrypted(profile, &output.text) } else { profile.text(&output.text) }
}

fn compaction(profile: &Profile, block: Json<'_>) -> u64 {
    let fields = block.object();
    let readable = profile.text(&fields.get("content").text_or_canonical());
    readable.max(profile.sealed(fields.get("encrypted_content").raw().len()))
}

fn setting(profile: &Profile, setting: Json<'_>) -> u64 {
    match setting.get("tools").present() {
        Some(tools) => {
            tools::definitions(profile, tools.object().any(&["add", "replace"]).present().unwrap_or(tools)).unwrap_or(0)
        }
        None => profile.text(&setting.canonical()),
    }
}

/// Counts JSON, with encrypted values at the size of what they hide.
fn partly_encrypted(profile: &Profile, json: &str) -> u64 {
    let json = json.replace(SPACED, ENCRYPTED);
    let mut pieces = json.split(ENCRYPTED);
    let opening = profile.text(pieces.next().unwrap_or_default());
    let rest = pieces.map(|piece| {
        let (sealed, plain) = piece.split_once('"').unwrap_or(("", piece));
        profile.sealed(sealed.len()) + profile.text(plain)
    });
    opening + rest.sum::<u64>()
}
