#!/usr/bin/env bash
# Builds Plimsoll for Windows, and runs the demo, `serve`, the commands and `run` under Wine, in a network namespace
# that has only loopback. The agent is a Node.js program for Windows, behind a shim that npm has written.
#
#     tests/windows.sh
#
# Needs Debian's gcc-mingw-w64-x86-64-win32, wine and wine64, and npm and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! hash x86_64-w64-mingw32-gcc wine npm micromamba 2>/dev/null || ! unshare --map-root-user --net true; then
  echo "skipped: this needs MinGW, Wine, npm, micromamba and network namespaces"
  [[ ${PLIMSOLL_REQUIRE_ALL:-} != 1 ]]
  exit
fi
tools=${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/windows
conda() { [[ -d $tools/$1 ]] || micromamba create --quiet --yes --no-deps --prefix "$tools/$1" --channel conda-forge "${@:2}"; }
conda rust rust-src=1.95
conda node --platform win-64 nodejs=20

# The standard library is built too, so that no toolchain for Windows is needed.
__CARGO_TESTS_ONLY_SRC_ROOT=$tools/rust/lib/rustlib/src/rust/library RUSTC_BOOTSTRAP=1 CARGO_PROFILE_DEV_OPT_LEVEL=0 \
  cargo build --quiet --locked -Zbuild-std --target x86_64-pc-windows-gnu --target-dir "$tools/target"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bin="$work/with space"
mkdir -p "$bin/node_modules/agent"
cp "$tools/target/x86_64-pc-windows-gnu/debug/plimsoll.exe" "$tools/node/node.exe" "$bin"
cp tests/windows/agent.cjs "$bin/node_modules/agent"
# Wine 8 lacks the library from which Rust takes random numbers.
x86_64-w64-mingw32-gcc -shared -o "$bin/bcryptprimitives.dll" tests/windows/random.c -ladvapi32
node -e 'require(process.argv[1])(process.argv[2], process.argv[3])' \
  "$(npm root --global)/npm/node_modules/cmd-shim" "$bin/node_modules/agent/agent.cjs" "$bin/agent"

unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
  env -i HOME="$work" PATH="$PATH" LANG=C.UTF-8 WINEDEBUG=-all python3 tests/windows/check.py "$bin"
