#!/usr/bin/env bash
# Fuzzes every parser at once, for SECONDS each. Needs cargo-fuzz; the stable toolchain will do.
#
# Usage: tests/fuzz/run.sh [SECONDS]
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:-600}
fuzz() { cargo fuzz "$1" --fuzz-dir . --dev --sanitizer none "${@:2}"; }

fuzz build
python3 seed.py
jobs=()
for target in $(cargo fuzz list --fuzz-dir .); do
  fuzz run "$target" -- -max_total_time="$seconds" -max_len=4096 -timeout=60 >"corpus/$target.log" 2>&1 &
  jobs+=("$!")
done
failed=0
for job in "${jobs[@]}"; do
  wait "$job" || failed=1
done
grep -E '^Done |panicked|ERROR' corpus/*.log
exit "$failed"
