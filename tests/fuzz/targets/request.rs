//! Reads, counts and compacts a body in every dialect. What comes out must be JSON, and warm reads agree with cold.
#![no_main]

use std::sync::{Arc, LazyLock};

use plimsoll::budget::{Settings, Source, Window};
use plimsoll::compact::{Caches, OutgoingHistory, ParsedRequest, Plan, Reason, SizeUnit};
use plimsoll::dialect::{Dialect, Endpoint};
use plimsoll::history::Json;

static CACHES: LazyLock<Arc<Caches>> = LazyLock::new(Arc::default);

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for dialect in Dialect::ALL {
        let read = || CACHES.reader.read(&Endpoint::usual(dialect, ""), body.to_vec().into());
        let Ok(request) = read() else { continue };
        assert!(Json::parse(body).is_some());
        assert!(read().unwrap().items.iter().map(|item| &item.raw).eq(request.items.iter().map(|item| &item.raw)));
        assert!(Json::parse(request.with_output_limit(body, 7).unwrap().as_bytes()).is_some());
        request.wire().can_continue(&request);

        let parsed = ParsedRequest::new(request, b"", "", Arc::clone(&CACHES));
        let budget = Settings::default().budget(Window::new(1 + body.len() as u64 / 3, Source::Config));
        let checkpoint = Plan::new(&parsed, None, budget, SizeUnit::Tokens(1.0)).insisting().adopt(None, Reason::Hard);
        if let Some(rewritten) = OutgoingHistory::of(&parsed, checkpoint.as_ref()).body(&parsed) {
            assert!(Json::parse(&rewritten.concat()).is_some());
        }
    }
});
