#!/bin/sh
# Gathers the image's whole file system: the binary, the libraries that it loads, and the root certificates.
#
# Usage: assemble.sh BINARY FOLDER
set -eu
mkdir -p "$2/data" "$2/etc/ssl/certs"
cp "$1" "$2/plimsoll"
ldd "$1" | grep -o '/[^ ]*' | xargs -I '{}' cp --parents --dereference '{}' "$2"
cp /etc/ssl/certs/ca-certificates.crt "$2/etc/ssl/certs/"
echo 'hosts: files dns' >"$2/etc/nsswitch.conf"
# The volume must be writable under a builder that copies only a folder's content and not its owner.
touch "$2/data/.keep"
chown -R 65532:65532 "$2/data"
