//! The layout's rules.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

const PURE: [&str; 7] = ["history", "dialect", "count", "budget", "compact", "recover", "exchange"];
const EDGE: [&str; 6] = ["config", "store", "proxy", "admin", "sim", "cli"];

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "rs") => {
            vec![(path.into(), std::fs::read_to_string(path).unwrap())]
        }
        Err(_) => Vec::new(),
    }
}

fn assert_absent(module: &str, words: &[String]) {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
    assert!(!files.is_empty());
    for (file, text) in files {
        assert_eq!(words.iter().find(|word| text.contains(*word)), None, "{}", file.display());
    }
}

#[test]
fn imports_point_up_the_list() {
    let modules = [&PURE[..], &EDGE].concat();
    for (place, module) in modules.iter().enumerate() {
        assert_absent(module, &modules[place + 1..].iter().map(|later| format!("crate::{later}")).collect::<Vec<_>>());
    }
}

#[test]
fn policy_touches_no_socket_file_or_clock() {
    let impure = ["tokio::", "hyper::", "std::fs", "std::net", "std::env", "Instant", "SystemTime", "tracing::"]
        .map(String::from);
    PURE.iter().for_each(|module| assert_absent(module, &impure));
}

#[test]
fn the_simulated_provider_shares_no_code_with_the_rewriter() {
    let ours = PURE.map(|module| format!("crate::{module}"));
    ["sim/provider", "sim/validate", "sim/wire"].iter().for_each(|module| assert_absent(module, &ours));
}
