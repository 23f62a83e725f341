//! Classifies an error, and puts the result to the gate.
#![no_main]

use plimsoll::budget::Settings;
use plimsoll::recover::{Classifier, Evidence};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let diagnosis = &Classifier::default().classify([200, 400, 413, 429][body.len() % 4], body);
    let evidence = Evidence {
        diagnosis,
        settings: &Settings::default(),
        budget: None,
        count: 5_000,
        output_limit: Some(9_000),
        largest_accepted: 0,
        was_resent: false,
        rewrite_is_suspect: true,
    };
    evidence.judge();
});
