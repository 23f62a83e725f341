//! Loads a saved conversation, and spells it as a request that the simulator then judges.
#![no_main]

use plimsoll::import;
use plimsoll::sim::{Api, Rules, Script, Style, check, render};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let api = Api::ALL[bytes.len() % 5];
    check(api, bytes, Rules::default()).ok();
    if let Ok(loaded) = import::read(bytes) {
        loaded.request();
        render(&Script::of(&loaded).conversation, api, usize::MAX, &Style::default());
    }
});
