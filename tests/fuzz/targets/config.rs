//! Parses a config and a models file, and resolves what they say.
#![no_main]

use plimsoll::budget::{Catalog, table};
use plimsoll::config::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    Catalog::parse(text).ok();
    table::lookup("", text);
    // These keys make the parser open files.
    if text.contains("_file") {
        return;
    }
    match Config::parse(text) {
        Err(problems) => assert!(!problems.to_string().is_empty()),
        Ok(config) => {
            for (upstream, model, entry) in config.models() {
                entry.window().map(|window| config.settings(upstream, model).budget(window));
            }
        }
    }
});
