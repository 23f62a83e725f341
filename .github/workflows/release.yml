# Builds the archive, the wheel and the npm package for each platform, and the image for each Linux architecture.
# They become artifacts of the run. Nothing is published.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  packages:
    strategy:
      fail-fast: false
      matrix:
        # The older Ubuntu gives binaries that need an older glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Check that the tag names the version
        if: github.ref_type == 'tag'
        run: grep -F "version = \"${GITHUB_REF_NAME#v}\"" <(head -n 3 Cargo.toml)
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: packaging/build.sh dist
      - name: Run the demo from the archive
        run: |
          mkdir unpacked
          tar -xzf dist/*.tar.gz -C unpacked
          unpacked/plimsoll --version
          unpacked/plimsoll demo
      - uses: actions/upload-artifact@v7
        with:
          name: packages-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build the image and try it
        run: |
          image=plimsoll:$(grep -m 1 '^version = ' Cargo.toml | cut -d '"' -f 2)
          docker build --file docker/Dockerfile --build-arg "PLIMSOLL_COMMIT=$GITHUB_SHA" --tag "$image" .
          docker run --rm --tmpfs /tmp "$image" demo
          docker save "$image" | gzip >"plimsoll-image-$(uname -m).tar.gz"
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.runner }}
          path: plimsoll-image-*.tar.gz
          if-no-files-found: error
