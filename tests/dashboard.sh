#!/bin/sh
# Type-checks and lints the dashboard's scripts and the TypeScript programs. It needs Node.js and npm.
# With --write, it also formats them.
# The tests in a browser are `cargo test --test suite dashboard`.
set -eu
cd "$(dirname "$0")/dashboard"

examples=../../docs/examples
npm ci --no-audit --no-fund --silent
(cd "$examples" && npm install --ignore-scripts --no-package-lock --no-audit --no-fund --silent)
node_modules/.bin/biome check --error-on-warnings --config-path . "$@" ../../src/admin/page "$examples"/*.ts ../suite/agents/clients/*.ts ../windows/*.cjs
node_modules/.bin/tsc --project .
node_modules/.bin/tsc --project "$examples"
