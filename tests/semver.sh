#!/usr/bin/env bash
# Checks that a program written against the last release still compiles.
#
# Needs cargo-semver-checks on PATH, and the release's commit in this repository.
set -euo pipefail
cd "$(dirname "$0")/.."

release=07b2b44
if ! hash cargo-semver-checks 2>/dev/null || ! git cat-file -e "$release" 2>/dev/null; then
  echo "skipped: needs cargo-semver-checks on PATH, and the commit $release"
  [[ ${PLIMSOLL_REQUIRE_ALL:-} != 1 ]]
  exit
fi
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Only rustdoc may see this variable. Build scripts watch it, and the next build would start over.
printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$scratch/rustdoc"
chmod +x "$scratch/rustdoc"

# describe FOLDER FILE. Left to itself, the tool would resolve and check all dependencies anew, twice.
describe() {
  (cd "$1" && RUSTDOC=$scratch/rustdoc cargo rustdoc --quiet --lib --target-dir "$target" -- \
    -Z unstable-options --output-format json --document-private-items --document-hidden-items --cap-lints allow)
  mv "$target/doc/plimsoll.json" "$2"
}

git archive "$release" --prefix release/ | tar -x -C "$scratch"
# With today's versions of the dependencies, which have been checked already.
cp Cargo.lock "$scratch/release/"
describe "$scratch/release" "$scratch/before.json"
describe . "$scratch/after.json"
cargo semver-checks --baseline-rustdoc "$scratch/before.json" --current-rustdoc "$scratch/after.json" --release-type minor
