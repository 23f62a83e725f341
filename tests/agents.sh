#!/usr/bin/env bash
# Has real agents work through `plimsoll run` against the simulated provider, and prints what happened.
#
#     tests/agents.sh [NAME]...
#
# The names are those in `all` below. `python` and `typescript` are the programs in docs/examples.
# The agents are installed into $PLIMSOLL_CACHE, and run in a network namespace that has only loopback.
# What cannot be installed or isolated is skipped, unless PLIMSOLL_REQUIRE_ALL=1 makes that a failure.
# PLIMSOLL_AGENTS_KEEP=DIR keeps each run's folder, with its requests and logs.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A packages=(
    [claude]=@anthropic-ai/claude-code@2.1.358
    [codex]=@openai/codex@0.177.3
    [codex-socket]=@openai/codex@0.177.3
    [gemini]=@google/gemini-cli@0.72.0
    [opencode]=opencode-ai@1.19.5
    [pi]=@earendil-works/pi-coding-agent@1.10.0
    [sdk]=openai-agents@0.28.0
    [python]=openai@3.76.1
    [typescript]=openai@7.79.0
    [vercel]='@ai-sdk/openai@4.0.133 ai@7.1.5'
    [chain]=openai@3.76.1
    [socket]='websockets@17.4 botocore@1.45.11 openai@3.76.1'
    [socket-to-http]='websockets@17.4 botocore@1.45.11 openai@3.76.1'
    [background]='websockets@17.4 botocore@1.45.11 openai@3.76.1'
    [bedrock-openai]='websockets@17.4 botocore@1.45.11 openai@3.76.1'
    [interactions]=google-genai@3.12.0
    [mantle]='anthropic[bedrock]@2.25.0'
    [aider]=aider-chat@0.86.2
    [litellm]=litellm@1.115.1
    [converse]=boto3@1.45.9
    [invoke]=boto3@1.45.9
    [bedrock-key]=boto3@1.45.9
    [claude-bedrock]=@anthropic-ai/claude-code@2.1.358
)
all=(claude codex codex-socket gemini opencode pi sdk python typescript vercel chain socket socket-to-http background
    interactions aider litellm converse invoke bedrock-key bedrock-openai mantle claude-bedrock)
cache=$(realpath -m "${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/agents")
status=0

skip() {
    echo "skipped $1: $2"
    if [[ ${PLIMSOLL_REQUIRE_ALL:-} == 1 ]]; then status=1; fi
}

isolated() {
    unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

node_is_recent() {
    node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2219 ? 1 : 0)' 2>/dev/null
}

find_node() {
    node_is_recent && return
    PATH=$cache/node/bin:$PATH
    node_is_recent && return
    micromamba create --quiet --yes --prefix "$cache/node" --override-channels --channel conda-forge nodejs=22 &&
        hash -r && node_is_recent
}

is_python() {
    [[ " claude claude-bedrock codex codex-socket gemini opencode pi typescript vercel " != *" $1 "* ]]
}

# install AGENT FOLDER
install() {
    local package
    read -ra package <<<"${packages[$1]}"
    if ! is_python "$1"; then find_node || return; fi
    [[ -e $2/installed ]] && return
    if is_python "$1"; then
        python3 -m venv "$2" && "$2/bin/pip" install --quiet "${package[@]/@/==}" || return
    else
        npm install --ignore-scripts --no-audit --no-fund --prefix "$2" "${package[@]}" || return
    fi
    touch "$2/installed"
}

# program AGENT FOLDER. Install scripts are off, so two agents run straight from their native packages.
program() {
    local arch=x64
    if [[ $(uname -m) == aarch64 ]]; then arch=arm64; fi
    case $1 in
    claude*) echo "$2/node_modules/@anthropic-ai/claude-code-linux-$arch/claude" ;;
    opencode) echo "$2/node_modules/opencode-linux-$arch/bin/opencode" ;;
    aider) echo "$2/bin/aider" ;;
    typescript | vercel) command -v node ;;
    codex-socket) echo "$2/node_modules/.bin/codex" ;;
    *) if is_python "$1"; then echo "$2/bin/python"; else echo "$2/node_modules/.bin/$1"; fi ;;
    esac
}

if (($# == 0)); then set -- "${all[@]}"; fi
for agent; do
    if [[ -z $agent || -z ${packages[$agent]:-} ]]; then
        echo "unknown agent '$agent'; choose from: ${all[*]}" >&2
        exit 2
    fi
done
if ! isolated true 2>/dev/null; then
    skip "$*" "cannot make a network namespace (this needs unshare, ip and user namespaces)"
    exit "$status"
fi

mkdir -p "$cache"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tests=$(cargo test --test suite --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/suite-[0-9a-f]*\)".*/\1/p')

table='| Agent | Version | Windows | Requests | Refused | Compactions | Summaries | Recalled | Seconds | Without Plimsoll |
|---|---|---|---|---|---|---|---|---|---|'
for agent; do
    version=${packages[$agent]##*@}
    folder=$cache/${packages[$agent]//[^[:alnum:].]/-}
    if ! install "$agent" "$folder" >"$scratch/log" 2>&1; then
        tail -n 5 "$scratch/log" >&2
        skip "$agent" "cannot install ${packages[$agent]}"
        continue
    fi
    echo "running $agent $version" >&2
    node=$(command -v node || echo /usr/bin/node)
    if isolated env -i PATH="${node%/*}:/usr/bin:/bin" AGENT="$agent" AGENT_PROGRAM="$(program "$agent" "$folder")" \
        AGENT_FOLDER="$folder" AGENT_ROW="$scratch/$agent" AGENT_KEEP="${PLIMSOLL_AGENTS_KEEP:-}" \
        "$tests" agents:: --ignored >"$scratch/log" 2>&1; then
        table+=$'\n'"| $agent | $version | $(<"$scratch/$agent") |"
    else
        cat "$scratch/log" >&2
        table+=$'\n'"| $agent | $version | FAILED |"
        status=1
    fi
done
echo "$table"
exit "$status"
