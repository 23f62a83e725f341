#!/usr/bin/env bash
# Runs the image's file system under chroot, as the image's user, in a network namespace that has only loopback.
#
# Usage: tests/image.sh BINARY
set -euo pipefail

if ((EUID != 0)) || ! unshare --net true; then
  echo "skipped: this needs root and network namespaces"
  [[ ${PLIMSOLL_REQUIRE_ALL:-} != 1 ]]
  exit
fi
image=$(mktemp -d)
trap 'rm -rf "$image"' EXIT
chmod 755 "$image"
sh "$(dirname "$0")/../docker/assemble.sh" "$1" "$image"

inside() {
  set -euo pipefail
  ip link set lo up
  plimsoll=(env -i PLIMSOLL_LISTEN=0.0.0.0:8787 PLIMSOLL_ADMIN_LISTEN=0.0.0.0:8788 PLIMSOLL_DATA_DIR=/data
    "$(command -v chroot)" --userspec 65532:65532 "$1" /plimsoll)
  if "${plimsoll[@]}" health 2>/dev/null; then exit 1; fi
  "${plimsoll[@]}" serve --upstream http://127.0.0.1:9 2>/dev/null &
  for _ in {1..100}; do
    "${plimsoll[@]}" health 2>/dev/null && [[ -s $1/data/plimsoll.db ]] && break
    sleep 0.1
  done >/dev/null
  "${plimsoll[@]}" health
  kill -TERM $!
  wait $!
}
unshare --net bash -c "$(declare -f inside); inside \"\$1\"" bash "$image"
[[ $(stat --format '%u %a' "$image/data/plimsoll.db") == '65532 600' && ! -e $image/bin ]]
echo "the image's file system serves, reports its health, keeps its data private and stops on SIGTERM"
