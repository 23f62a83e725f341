//! Loads a saved conversation, and spells it as a request that the simulator then judges.
#![no_main]

use plimsoll::sim::{Api, Conversation, Rules, Style, check, render};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let api = Api::ALL[bytes.len() % 5];
    check(api, bytes, Rules::default()).ok();
    if let Ok(loaded) = Conversation::load(bytes) {
        render(&loaded.conversation, api, usize::MAX, &Style::default());
    }
});
