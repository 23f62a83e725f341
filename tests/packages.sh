#!/usr/bin/env bash
# Installs Plimsoll in each way into a clean folder, from local files, checks its version and runs its demo.
#
#     tests/packages.sh [CARGO_PROFILE]
#
# It builds three times, in the release profile unless another is named. The crate and the clone are of the last commit.
set -euo pipefail
profile=${1:-release}
cd "$(dirname "$0")/.."
checkout=$PWD
commit=$(git rev-parse HEAD | cut -c 1-7)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# demo WAY COMMAND...: the demo fails if its conversation does not finish.
demo() {
  env -i HOME="$work" PATH="$PATH" "${@:2}" demo >/dev/null
  [[ $("${@:2}" --version) == *"($commit)" ]]
  echo "$1: installed, and the demo has finished"
}

packaging/build.sh "$work/packages" "$profile"
git clone --quiet . "$work/clone"
cd "$work"

tar -xzf packages/*.tar.gz plimsoll
demo archive ./plimsoll

python3 -m venv python
python/bin/pip install --quiet --disable-pip-version-check --no-index packages/*.whl
demo wheel python/bin/plimsoll

npm install --silent --offline --no-audit --no-fund --prefix node ./packages/*.tgz
(cd node && demo npm npx --offline plimsoll)

cargo package --quiet --locked --no-verify --manifest-path clone/Cargo.toml --target-dir packaged
tar -xzf packaged/package/plimsoll-*.crate
cargo install --quiet --locked --profile "$profile" --root from-crate --path plimsoll-*/
demo crate from-crate/bin/plimsoll

cargo install --quiet --locked --profile "$profile" --root from-git --git "file://$checkout" plimsoll
demo git from-git/bin/plimsoll
