//! PDFs by their pages, and other files by their text or size.

use lopdf::{Document, LoadOptions};
use memchr::memmem;

use super::{ImagePrice, Payload, Resolution, image};
use crate::count::Profile;

/// A remote document is taken to have so many pages.
const ASSUMED_PAGES: u64 = 3;
/// The text of a page that cannot be read.
const ASSUMED_TEXT: u64 = 600;
/// A page's share of a file whose pages cannot be found.
const BYTES_PER_PAGE: usize = 50_000;
/// A larger file is only searched for its pages.
const MAX_PARSED: usize = 16 << 20;
/// No provider takes a larger file inline.
const MAX_DECODED: usize = 64 << 20;
/// What all object streams together may inflate to.
const MAX_INFLATED: usize = 64 << 20;
/// What the content of one page may inflate to.
const MAX_PAGE_CONTENT: usize = 1 << 20;
/// The text of so many pages stands for the rest.
const SAMPLED_PAGES: usize = 8;

struct Pages {
    count: u64,
    /// The tokens on an average page.
    text: u64,
}

impl Pages {
    fn unread(count: u64) -> Self {
        Self { count, text: ASSUMED_TEXT }
    }
}

pub(super) fn price(profile: &Profile, payload: Option<Payload<'_>>, resolution: Resolution) -> u64 {
    let prices = &profile.rules.media;
    let pages = match payload {
        None => Pages::unread(ASSUMED_PAGES),
        Some(payload) => {
            let file = payload.head(MAX_DECODED);
            let is_pdf = memmem::find(file.get(..1_024).unwrap_or(&file), b"%PDF-").is_some();
            match std::str::from_utf8(&file) {
                _ if is_pdf => parse(profile, &file).unwrap_or_else(|| Pages::unread(search(&file))),
                Ok(text) if !text.is_empty() => return profile.text(text),
                _ => Pages::unread(by_size(payload.size())),
            }
        }
    };
    let asked = image::level(resolution).filter(|_| matches!(prices.image, ImagePrice::Levels));
    pages.count * (asked.unwrap_or(prices.page) + if prices.reads_pages { pages.text } else { 0 })
}

fn parse(profile: &Profile, file: &[u8]) -> Option<Pages> {
    if file.len() > MAX_PARSED {
        return None;
    }
    let read = || {
        let streams = memmem::find_iter(file, b"/ObjStm").count();
        let options = LoadOptions { max_decompressed_size: Some(MAX_INFLATED / streams.max(8)), ..Default::default() };
        let document = Document::load_mem_with_options(file, options).ok()?;
        let pages: Vec<u32> = document.get_pages().into_keys().collect();
        let step = pages.len().div_ceil(SAMPLED_PAGES).max(1);
        let sample = pages.iter().step_by(step).filter(|_| profile.rules.media.reads_pages);
        let texts: Vec<u64> = sample.map(|page| page_text(profile, &document, *page)).collect();
        let text = texts.iter().sum::<u64>().checked_div(texts.len() as u64).unwrap_or(0);
        (!pages.is_empty()).then_some(Pages { count: pages.len() as u64, text })
    };
    std::panic::catch_unwind(read).ok()?
}

/// A page without text is probably a scan, which the model reads in another way.
fn page_text(profile: &Profile, document: &Document, page: u32) -> u64 {
    let text = document.extract_text_with_limit(&[page], MAX_PAGE_CONTENT).unwrap_or_default();
    if text.trim().is_empty() { ASSUMED_TEXT } else { profile.text(&text) }
}

/// Counts the page objects that are not compressed.
fn search(file: &[u8]) -> u64 {
    let is_page = |at: &usize| {
        let value = file.get(at + b"/Type".len()..).unwrap_or_default().trim_ascii_start();
        value.strip_prefix(b"/Page").is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphabetic))
    };
    match memmem::find_iter(file, b"/Type").filter(is_page).count() {
        0 => by_size(file.len()),
        pages => pages as u64,
    }
}

fn by_size(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_PAGE).max(1) as u64
}
