#!/usr/bin/env bash
# The official openai and anthropic Python SDKs each hold a conversation of three windows with a real model.
#
# Usage: PLIMSOLL_GGUF=model.gguf tests/llama.sh
# Needs llama-server on PATH, and a python3 with the packages in tests/llama/requirements.txt.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ! -f ${PLIMSOLL_GGUF:-} ]] || ! command -v llama-server >/dev/null; then
  echo "skipped: needs llama-server on PATH, and a chat model in PLIMSOLL_GGUF"
  exit 0
fi
if [[ -z ${PLIMSOLL_BIN:-} ]]; then
  cargo build --locked --quiet
  PLIMSOLL_BIN=${CARGO_TARGET_DIR:-target}/debug/plimsoll
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$(python3 -c 'import sys; print(sys.executable)')
env -i HOME="$scratch" "$python" -u tests/llama/conversation.py \
  "$(command -v llama-server)" "$PLIMSOLL_GGUF" "$PLIMSOLL_BIN" "$scratch"
