#!/usr/bin/env bash
# The official Python clients hold long chats through Plimsoll with a real model, on a real Ollama and llama.cpp.
#
# Usage: PLIMSOLL_GGUF=model.gguf tests/local.sh [PATTERN]    (only the cases whose name matches)
#        PLIMSOLL_GGUF=SmolLM2-1.7B.gguf tests/local.sh --prose [CHATS]    (its summaries, and what a recall costs in time)
#        PLIMSOLL_GGUF=MiniLM.gguf tests/local.sh --meaning [de]   (recall by meaning, also from a German question)
# tests/local/bert_to_gguf.py converts a MiniLM.
# Needs ollama and llama-server on PATH, a ChatML model, and a python3 with the packages in tests/local/requirements.txt.
# The servers run in a network namespace that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

isolated() {
  unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

if [[ ! -f ${PLIMSOLL_GGUF:-} ]] || ! hash llama-server ollama 2>/dev/null || ! isolated true 2>/dev/null; then
  echo "skipped: needs ollama and llama-server on PATH, a chat model in PLIMSOLL_GGUF, and network namespaces"
  [[ ${PLIMSOLL_REQUIRE_ALL:-} != 1 ]]
  exit
fi
if [[ -z ${PLIMSOLL_BIN:-} ]]; then
  cargo build --locked --quiet
  PLIMSOLL_BIN=${CARGO_TARGET_DIR:-target}/debug/plimsoll
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$(python3 -c 'import sys; print(sys.executable)')
script=main
if [[ ${1:-} == --* ]]; then
  script=${1#--}
  shift
fi
isolated env -i HOME="$scratch" "$python" -B -u "tests/local/$script.py" "$(realpath "$(command -v llama-server)")" \
  "$(realpath "$(command -v ollama)")" "$(realpath "$PLIMSOLL_GGUF")" "$PLIMSOLL_BIN" "$scratch" "${1:-}"
