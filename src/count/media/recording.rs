//! Audio and video by their duration, read from the header or guessed from the size.

use memchr::memmem;

use super::{Payload, Prices};

/// A remote recording is taken for so many seconds of video.
const ASSUMED_SECONDS: u64 = 15;
/// How much of each end of a file is searched for its header.
const SEARCHED: usize = 256 << 10;
/// Bytes a second where the file does not say: 64 kbit/s of audio, 1 Mbit/s of video.
const AUDIO_RATE: u64 = 8_000;
const VIDEO_RATE: u64 = 125_000;
/// 16 bits at 24 kHz, as OpenAI returns them.
const PCM_RATE: u64 = 48_000;
/// A header that claims a lower rate than this is wrong.
const MIN_RATE: u64 = 200;
/// In kbit/s, by the index in a frame's header.
const MPEG1_RATES: [u64; 15] = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG2_RATES: [u64; 15] = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];

pub(super) fn price(prices: &Prices, payload: Option<Payload<'_>>) -> u64 {
    let Some(payload) = payload else { return ASSUMED_SECONDS * prices.video_second };
    let head = payload.head(SEARCHED);
    let is = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let is_video = (is(4, b"ftyp") && !is(8, b"M4A")) || is(0, b"\x1a\x45\xdf\xa3") || is(8, b"AVI ");
    let at_rate = |rate: u64| (payload.size() as u64 * 1_000).checked_div(rate);
    let stated = if is(4, b"ftyp") {
        mp4_milliseconds(&head).or_else(|| mp4_milliseconds(&payload.tail(SEARCHED)))
    } else if is(8, b"WAVE") {
        wav_rate(&head).and_then(at_rate)
    } else {
        mp3_rate(&head).and_then(at_rate)
    };
    let (usual_rate, second) =
        if is_video { (VIDEO_RATE, prices.video_second) } else { (AUDIO_RATE, prices.audio_second) };
    let milliseconds = stated.filter(|stated| Some(*stated) <= at_rate(MIN_RATE)).or(at_rate(usual_rate));
    (milliseconds.unwrap_or(0) * second).div_ceil(1_000)
}

/// Raw samples have no header.
pub(super) fn pcm_price(prices: &Prices, payload: Option<Payload<'_>>) -> u64 {
    payload.map_or(0, |payload| (payload.size() as u64 * prices.audio_second).div_ceil(PCM_RATE))
}

fn after<'a>(bytes: &'a [u8], tag: &[u8]) -> Option<&'a [u8]> {
    bytes.get(memmem::find(bytes, tag)? + tag.len()..)
}

fn wav_rate(head: &[u8]) -> Option<u64> {
    Some(u32::from_le_bytes(*after(head, b"fmt ")?.get(12..)?.first_chunk()?).into())
}

/// The rate of the first frame, which follows any ID3 tag.
fn mp3_rate(head: &[u8]) -> Option<u64> {
    let tag = match head.strip_prefix(b"ID3") {
        Some(rest) => 10 + rest.get(3..7)?.iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)),
        None => 0,
    };
    let [sync, version, rate] = *head.get(tag..)?.first_chunk()?;
    let rates = if version & 0x08 == 0 { MPEG2_RATES } else { MPEG1_RATES };
    let is_layer_3 = sync == 0xff && version & 0xe6 == 0xe2;
    rates.get(usize::from(rate >> 4)).filter(|_| is_layer_3).map(|kilobits| kilobits * 125)
}

fn mp4_milliseconds(bytes: &[u8]) -> Option<u64> {
    let header = after(bytes, b"mvhd")?;
    let (scale, duration) = if *header.first()? == 0 { (12..16, 16..20) } else { (20..24, 24..32) };
    let number = |span| header.get(span).map(|bytes: &[u8]| bytes.iter().fold(0, |n, byte| n << 8 | u64::from(*byte)));
    number(duration)?.checked_mul(1_000)?.checked_div(number(scale)?).filter(|milliseconds| *milliseconds > 0)
}
