//! Media is priced by what it shows, and not by its length.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use lopdf::{Document, Object, Stream, dictionary};
use plimsoll::dialect::Dialect;
use serde_json::{Value, json};

use super::{estimate, words};

fn price(model: &str, block: Value) -> u64 {
    estimate(Dialect::Chat, model, &json!({"messages": [{"role": "user", "content": [block]}]})).items[0].media
}

fn url(bytes: &[u8]) -> String {
    format!("data:application/octet-stream;base64,{}", STANDARD.encode(bytes))
}

fn image(model: &str, url: &str, detail: &str) -> u64 {
    price(model, json!({"type": "image_url", "image_url": {"url": url, "detail": detail}}))
}

fn file(model: &str, bytes: &[u8]) -> u64 {
    price(model, json!({"type": "file", "file": {"file_data": url(bytes)}}))
}

fn png(width: u32, height: u32) -> Vec<u8> {
    [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", &width.to_be_bytes()[..], &height.to_be_bytes(), &[8; 4_000]].concat()
}

fn pdf(pages: usize, text: &str) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let tree = document.new_object_id();
    let font = document.add_object(dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Courier"});
    let content = document.add_object(Stream::new(dictionary! {}, format!("BT /F1 9 Tf ({text}) Tj ET").into()));
    let resources = dictionary! {"Font" => dictionary! {"F1" => font}};
    let page = dictionary! {"Type" => "Page", "Parent" => tree, "Contents" => content, "Resources" => resources};
    let kids: Vec<Object> = (0..pages).map(|_| document.add_object(page.clone()).into()).collect();
    document.objects.insert(tree, dictionary! {"Type" => "Pages", "Count" => pages as i64, "Kids" => kids}.into());
    let catalog = document.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    document.trailer.set("Root", catalog);
    let mut bytes = Vec::new();
    document.save_modern(&mut bytes).unwrap();
    bytes
}

#[test]
fn an_image_is_priced_by_its_dimensions_and_the_models_formula() {
    for (model, width, height, detail, tokens) in [
        ("gpt-4o", 1_024, 1_024, "high", 765),
        ("gpt-4o", 2_048, 4_096, "auto", 1_105),
        ("gpt-4o", 2_048, 4_096, "low", 85),
        ("gpt-4o-mini", 100, 100, "auto", 8_500),
        ("gpt-4.1-mini", 1_024, 1_024, "auto", 1_659),
        ("gpt-5.4", 3_200, 3_200, "auto", 3_000),
        ("gpt-5.5", 3_200, 3_200, "auto", 12_000),
        ("claude-sonnet-4-5", 1_000, 1_000, "", 1_296),
        ("claude-sonnet-4-5", 4_000, 4_000, "", 1_521),
        ("claude-opus-4-7", 4_000, 4_000, "", 4_761),
        ("gemini-2.5-flash", 384, 200, "", 258),
        ("gemini-2.5-flash", 1_500, 700, "", 516),
        ("gemini-3-pro-preview", 10, 10, "", 1_120),
    ] {
        assert_eq!(image(model, &url(&png(width, height)), detail), tokens, "{model} {width}x{height} {detail}");
    }
}

#[test]
fn a_jpegs_dimensions_are_found_behind_its_metadata() {
    let metadata = [b"\xff\xe1\xff\xff", &[0xfb; 0xfffd][..]].concat().repeat(3);
    let jpeg = [b"\xff\xd8", &metadata[..], b"\xff\xc0\0\x11\x08\0\x38\0\x54", &[0; 20]].concat();
    assert_eq!(image("claude-opus-4-5", &URL_SAFE_NO_PAD.encode(jpeg), ""), 2 * 3);
}

#[test]
fn remote_broken_or_absurd_images_get_a_bounded_price() {
    let absurd = [png(u32::MAX, u32::MAX), png(u32::MAX, 1), png(0, 0)].map(|bytes| url(&bytes));
    for source in absurd.iter().map(String::as_str).chain(["https://example.com/a.png", "data:,é!", ""]) {
        for model in ["gpt-4o", "gpt-5.6", "claude-opus-5", "gemini-2.0-flash", "local"] {
            assert!((1..=36_000).contains(&image(model, source, "")), "{model}");
        }
    }
}

#[test]
fn a_requests_media_resolution_applies_to_its_images() {
    let part = json!({"inlineData": {"mimeType": "image/png", "data": STANDARD.encode(png(900, 900))}});
    let body =
        json!({"contents": [{"parts": [part]}], "generationConfig": {"mediaResolution": "MEDIA_RESOLUTION_LOW"}});
    assert_eq!(estimate(Dialect::Gemini, "gemini-3-flash", &body).items[0].media, 280);
}

#[test]
fn a_pdf_is_priced_by_its_pages_and_their_text() {
    assert_eq!(file("gemini-2.5-pro", &pdf(40, "Hello")), 40 * 258);
    let [short, long] = [10, 1_010].map(|count| file("gpt-4o", &pdf(40, &words(count))));
    assert_eq!(long - short, 40 * 1_000);
}

#[test]
fn a_damaged_pdf_still_has_a_price() {
    let whole = pdf(3, "Hello");
    for length in (10..whole.len()).step_by(37) {
        assert!((1_590..10_000).contains(&file("claude-opus-4-5", &whole[..length])), "{length}");
    }
    let nested = format!("%PDF-1.4\n1 0 obj {} endobj trailer <</Root 1 0 R>>", "[".repeat(100_000));
    assert!(file("claude-opus-4-5", nested.as_bytes()) > 0);
    assert_eq!(file("gemini-2.5-pro", b"%PDF-1.4 /Type /Pages /Type /Page /Type/Page>>"), 2 * 258);
}

#[test]
fn a_text_file_is_counted_as_text() {
    assert_eq!(file("gpt-4o", words(300).as_bytes()), 300);
}

#[test]
fn a_recording_is_priced_by_its_duration() {
    let wav = [b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\0\0\0\0", &16_000_u32.to_le_bytes()[..]].concat();
    let mp3 = b"ID3\x04\0\0\0\0\0\x02\0\0\xff\xfb\x90".to_vec();
    let mp4 = [b"\0\0\0\x10ftypisom....mvhd", &[0; 12][..], &600_u32.to_be_bytes(), &1_200_u32.to_be_bytes()].concat();
    for (mut bytes, tokens) in [(wav, 3 * 32), (mp3, 3 * 32), (mp4, 2 * 295)] {
        bytes.resize(48_000, 0);
        let block = json!({"type": "input_audio", "input_audio": {"data": STANDARD.encode(bytes)}});
        assert_eq!(price("gemini-2.5-flash", block), tokens);
    }
}
