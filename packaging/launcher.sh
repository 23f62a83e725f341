#!/bin/sh
# The npm package's command. It becomes the binary for this machine, so signals and the exit code are the binary's own.
binary=$(dirname "$(readlink -f "$0")")/plimsoll-$(uname -s)-$(uname -m)
if [ ! -x "$binary" ]; then
  echo "plimsoll: this package has no binary for $(uname -sm); build one with cargo" >&2
  exit 1
fi
exec "$binary" "$@"
