#!/usr/bin/env bash
# Builds an archive, a wheel and an npm package for this machine, which carry the same binary. It publishes nothing.
#
#     packaging/build.sh FOLDER [CARGO_PROFILE]
#
# Needs cargo, Python and npm, and on Windows Git's bash. maturin is installed into $PLIMSOLL_CACHE.
set -euo pipefail
mkdir -p "${1:?name a folder for the packages}"
out=$(cd "$1" && pwd)
profile=${2:-release}
cd "$(dirname "$0")/.."

python=python3 programs=bin binary=plimsoll
platform=$(node --print 'process.platform + "-" + process.arch')
if [[ $platform == win32-* ]]; then
  python=python programs=Scripts binary=plimsoll.exe
fi
tools=${PLIMSOLL_CACHE:-$HOME/.cache/plimsoll}/packaging
if [[ ! -x $tools/$programs/maturin ]]; then
  "$python" -m venv "$tools"
  "$tools/$programs/pip" install --quiet --disable-pip-version-check maturin==1.17.1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/files"

"$tools/$programs/maturin" build --profile "$profile" --out "$work/wheel"
"$python" -m zipfile --extract "$work"/wheel/*.whl "$work/unpacked"
mv "$work"/wheel/*.whl "$out"

field() { grep -m 1 "^$1 = " Cargo.toml | cut -d '"' -f 2; }
install -m 755 "$work"/unpacked/*.data/scripts/"$binary" "$work/files"
cp LICENSE README.md CHANGELOG.md "$work/files"
tar -czf "$out/plimsoll-$(field version)-$platform.tar.gz" -C "$work/files" "$binary" LICENSE README.md CHANGELOG.md

# The package's command is the binary itself, so signals and the exit code are its own.
fields=("name=plimsoll-$platform" "version=$(field version)" "description=$(field description)" "license=$(field license)")
cd "$work/files"
echo '{}' >package.json
npm pkg set "${fields[@]}" "os[0]=${platform%-*}" "cpu[0]=${platform#*-}" "bin.plimsoll=$binary"
npm pack --silent --pack-destination "$out"
