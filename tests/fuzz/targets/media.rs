//! Prices the bytes as an image, a document and a recording, for each family with formulas of its own.
#![no_main]

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll::compact::{Caches, ParsedRequest};
use plimsoll::dialect::{Dialect, Endpoint};

static CACHES: LazyLock<Arc<Caches>> = LazyLock::new(Arc::default);

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let data = BASE64_STANDARD.encode(file);
    let parts = ["image/png", "application/pdf", "audio/wav", "video/mp4"]
        .map(|kind| format!(r#"{{"inlineData":{{"mimeType":"{kind}","data":"{data}"}}}}"#))
        .join(",");
    for model in ["gpt-4o", "gpt-5", "claude-opus-4-7", "gemini-2.5-pro", "gemini-3-pro"] {
        let body = format!(r#"{{"model":"{model}","contents":[{{"role":"user","parts":[{parts}]}}]}}"#);
        let request = CACHES.reader.read(&Endpoint::usual(Dialect::Gemini, ""), body.into()).unwrap();
        let parsed = ParsedRequest::new(request, b"", "", Arc::clone(&CACHES));
        assert!(parsed.estimate(&parsed.request.items).total() < u64::from(u32::MAX));
    }
});
