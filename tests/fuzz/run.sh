#!/usr/bin/env bash
# Fuzzes each parser for SECONDS, one on each core at a time. Needs cargo-fuzz; the stable toolchain will do.
#
# Usage: tests/fuzz/run.sh [SECONDS [TARGET]...]
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:-600}

# With a second Cargo.toml in the repository, `cargo install --git` would ask which package is meant.
cp manifest.toml Cargo.toml
cargo fuzz build --fuzz-dir . --dev --sanitizer none
python3 seed.py
failed=0
printf '%s\n' "${@:2}" | grep . >corpus/targets || cargo fuzz list --fuzz-dir . >corpus/targets
# shellcheck disable=SC2016
xargs -P "$(nproc)" -n 1 sh -c 'cargo fuzz run --fuzz-dir . --dev --sanitizer none "$1" -- \
  -max_total_time="$0" -max_len=4096 -timeout=60 >"corpus/$1.log" 2>&1' "$seconds" <corpus/targets || failed=1
grep -E '^Done |panicked|ERROR' corpus/*.log
exit "$failed"
