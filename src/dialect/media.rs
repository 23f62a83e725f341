//! Media and citations in spellings that a release has read as mere JSON, or as having no source.
//!
//! An item is still identified as it was read then, so these are read in a second step.

use super::Dialect;
use crate::history::{Json, Media, MediaKind, Message, Output, Part};

/// An item that has none of these needs no second look.
const MARKS: [&str; 3] = ["\"audio_url\"", "\"frames\"", "\"input_audio\""];
const CONVERSE_MARKS: [&str; 2] = ["\"guardContent\"", "\"citationsContent\""];

pub(super) fn may_have_later_kinds(dialect: Dialect, item: Json<'_>) -> bool {
    // Inside a string, the closing quote would be escaped.
    let marks: &[&str] = match dialect {
        Dialect::Responses | Dialect::Chat => &MARKS,
        Dialect::Converse => &CONVERSE_MARKS,
        _ => &[],
    };
    marks.iter().any(|it| item.raw().contains(it))
}

/// Adds them to `message`, which is the wire format's reading of `item`.
pub(super) fn add_later_kinds<'a>(dialect: Dialect, item: Json<'a>, message: &mut Message<'a>) {
    match dialect {
        Dialect::Responses => responses(item, message),
        Dialect::Converse => converse(message),
        _ => chat(item, message),
    }
}

/// A guarded image, and sentences with citations.
fn converse(message: &mut Message<'_>) {
    for part in &mut message.parts {
        let Part::Other(block) = *part else { continue };
        if let Some(bytes) = block.get("guardContent").get("image").get("source").get("bytes").present() {
            *part = Media::part(MediaKind::Image, bytes, Json::NULL);
        } else if let Some(cited) = block.get("citationsContent").get("content").present() {
            *part = Part::Text(cited.elements().iter().map(|it| it.get("text").text()).collect::<String>().into());
        }
    }
}

/// vLLM's `audio_url`.
fn chat<'a>(item: Json<'a>, message: &mut Message<'a>) {
    let recording = |block: Json<'a>| {
        let audio = block.get("audio_url").present()?;
        Some(Media::part(MediaKind::Recording, audio.get("url").present().unwrap_or(audio), Json::NULL))
    };
    for part in &mut message.parts {
        match part {
            Part::Other(block) => *part = recording(*block).unwrap_or(Part::Other(*block)),
            Part::Output(output) => {
                let blocks = item.get("content").elements();
                let recordings: Vec<Part<'a>> = blocks.iter().copied().filter_map(recording).collect();
                if !recordings.is_empty() {
                    let texts = blocks.iter().filter_map(|block| Some(Part::Text(block.get("text").present()?.text())));
                    refill(output, texts.chain(recordings).collect());
                }
            }
            _ => {}
        }
    }
}

/// Audio by URL or file, and the frames and audio of a video read.
fn responses<'a>(item: Json<'a>, message: &mut Message<'a>) {
    let (fields, is_audio) = (item.object(), |block: &Json<'_>| block.get("type").text() == "input_audio");
    let mut sources = fields.any(&["content", "output"]).elements().into_iter().filter(is_audio);
    let mut add_source = |media: &mut Media<'a>| {
        let block = if media.kind == MediaKind::Recording { sources.next() } else { None };
        if let Some(source) = block.and_then(|block| block.object().any(&["audio_url", "file_id"]).present()) {
            media.source = source.text();
        }
    };
    let video = fields.get("output").object();
    for part in &mut message.parts {
        match part {
            Part::Media(media) => add_source(media),
            Part::Output(output) if video.has("frames") || video.has("audio") => {
                let frames =
                    video.get("frames").elements().into_iter().map(|it| (MediaKind::Image, it.get("image_url")));
                let audio = video.get("audio").get("audio_url").present().map(|url| (MediaKind::Recording, url));
                refill(output, frames.chain(audio).map(|(kind, url)| Media::part(kind, url, Json::NULL)).collect());
                // A string may stand in its place.
                output.body = Some(fields.get("output"));
            }
            Part::Output(output) => output.media.iter_mut().for_each(&mut add_source),
            _ => {}
        }
    }
}

/// Gives a result this text, and adds this media.
fn refill<'a>(output: &mut Output<'a>, content: Vec<Part<'a>>) {
    let Output { text, media, .. } = Output::new("".into(), content, None);
    output.text = text;
    output.media.extend(media);
}
