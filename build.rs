//! Finds the commit that `--version` names: in `PLIMSOLL_COMMIT`, in a packaged crate's record, or in git.

use std::path::Path;
use std::process::Command;

const SHORT: usize = 7;

fn main() {
    println!("cargo::rerun-if-env-changed=PLIMSOLL_COMMIT");
    let given = std::env::var("PLIMSOLL_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(packaged).or_else(checked_out).unwrap_or("unknown".into());
    println!("cargo::rustc-env=BUILT_FROM={}", commit.get(..SHORT).unwrap_or(&commit));
}

fn packaged() -> Option<String> {
    let record: serde_json::Value = serde_json::from_slice(&std::fs::read(".cargo_vcs_info.json").ok()?).ok()?;
    record["git"]["sha1"].as_str().map(str::to_owned)
}

/// Only of this folder's own repository, and not of one that it was copied into.
fn checked_out() -> Option<String> {
    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(["--git-dir", ".git"]).args(arguments).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // Git adds a line to this log whenever HEAD moves.
    let log = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    if Path::new(&log).exists() {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["rev-parse", "HEAD"])
}
