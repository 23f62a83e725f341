//! Reads a server's description of its models in every known form.
#![no_main]

use plimsoll::budget::discovery::{described, listed, llama_cpp, lm_studio, ollama};
use plimsoll::history::Json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(json) = Json::parse(text.as_bytes()) else { return };
    for read in [described, listed, llama_cpp, lm_studio, ollama] {
        assert!(read(json, "m:latest").and_then(|finding| finding.window).is_none_or(|window| window > 0));
    }
});
