#!/usr/bin/env bash
# Builds a wheel and an npm package for this machine, which carry the same binary. It publishes nothing.
#
#     packaging/build.sh FOLDER [CARGO_PROFILE]
#
# Needs cargo, python3 and npm. maturin is installed into $PLIMSOLL_CACHE.
set -euo pipefail
out=$(realpath -m "${1:?name a folder for the packages}")
profile=${2:-release}
cd "$(dirname "$0")/.."

tools=${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/packaging
if [[ ! -x $tools/bin/maturin ]]; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check maturin==1.17.1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/npm/bin"

"$tools/bin/maturin" build --profile "$profile" --out "$work/wheel"
python3 -m zipfile --extract "$work"/wheel/*.whl "$work/unpacked"
mv "$work"/wheel/*.whl "$out"

install -m 755 "$work"/unpacked/*.data/scripts/plimsoll "$work/npm/bin/plimsoll-$(uname -s)-$(uname -m)"
install -m 755 packaging/launcher.sh "$work/npm/bin/plimsoll"
cp LICENSE README.md "$work/npm"
field() { sed -n "/^$1 = /{s/^[^\"]*\"\(.*\)\"$/\1/p;q}" Cargo.toml; }
fields=("name=$(field name)" "version=$(field version)" "description=$(field description)" "license=$(field license)")
cd "$work/npm"
echo '{}' >package.json
npm pkg set "${fields[@]}" bin.plimsoll=bin/plimsoll
npm pack --silent --pack-destination "$out"
