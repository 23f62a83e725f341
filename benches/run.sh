#!/usr/bin/env bash
# Measures Plimsoll beside nginx and LiteLLM, in a network namespace that has only loopback.
#
#     benches/run.sh [SECTION]... [4KB|400KB|2MB|20MB]...
#
# The sections are latency, thinking, baseline, unread, real, tls, first-sight, streams, throughput, stall, footprint,
# recall, indexes, burst, jobs, http2, items and dashboard. Real text needs PLIMSOLL_CORPUS, and baseline another
# release build of Plimsoll in PLIMSOLL_BASELINE.
# Needs Linux, nginx, ip and python3. LiteLLM is installed into $PLIMSOLL_CACHE; PLIMSOLL_LITELLM=0 leaves it out.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! nginx=$(PATH=$PATH:/usr/sbin command -v nginx); then
    echo "skipped: nginx is not installed"
    exit 0
fi
litellm=
if [[ ${PLIMSOLL_LITELLM:-1} != 0 ]]; then
    venv=${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/bench
    litellm=$venv/bin/litellm
    if [[ ! -x $litellm ]]; then
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet 'litellm[proxy]==1.108.22'
    fi
fi
bench=$(cargo bench --locked --bench overhead --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/overhead-[0-9a-f]*\)".*/\1/p')
unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    env -i NGINX="$nginx" LITELLM="$litellm" BASELINE="${PLIMSOLL_BASELINE:-}" \
    CONVERSATION="${PLIMSOLL_CORPUS:-}/conversations/refactor.json" "$bench" "$@"
