#!/usr/bin/env bash
# Builds each release from the git history, has it compact conversations, and has today's code take over its store.
# It needs redis-server. The releases are kept in $PLIMSOLL_CACHE; the first run takes about ten minutes.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/releases
programs=()
for commit in 07b2b44 22b5f91; do
  program=$cache/plimsoll-$commit
  if [[ ! -x $program ]]; then
    mkdir -p "$cache/$commit"
    git archive "$commit" | tar --extract --touch --directory "$cache/$commit"
    cargo build --quiet --locked --manifest-path "$cache/$commit/Cargo.toml" --target-dir "$cache/target"
    cp "$cache/target/debug/plimsoll" "$program"
  fi
  programs+=("$program")
done
PLIMSOLL_RELEASES=$(IFS=:; echo "${programs[*]}") cargo test --locked --test suite store::upgrades -- --ignored --nocapture
