//! Reads a tool call's arguments, as JSON and as a shell command, and text for markers, literals and paths.
#![no_main]

use plimsoll::compact::{Activity, literals, one_line};
use plimsoll::dialect::Endpoint;
use plimsoll::history::{Call, Markers, quote};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for arguments in [text.to_owned(), format!(r#"{{"command":{}}}"#, quote(text))] {
        Activity::of(&Call { id: "".into(), name: "tool".into(), arguments: arguments.into() });
    }
    assert!(Markers::default().own(text).len() <= text.len());
    literals(text);
    one_line(text, 9);
    Endpoint::of(text).map(|endpoint| endpoint.generate_path("m"));
});
