# Builds the source archive and the wheels of a tag, as artifacts. pyproject.toml has their settings.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The release of Highway with which ./dev portability builds for the other systems.
      - run: |
          git clone --depth 1 --branch 1.4.0 https://github.com/google/highway "$RUNNER_TEMP/highway"
          pipx run build --sdist -Ccmake.define.NORMKIT_HIGHWAY_INCLUDE_DIR="$RUNNER_TEMP/highway"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    needs: source
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.runner }}
    steps:
      # From the archive, which shows that it is whole.
      - uses: actions/download-artifact@v5
        with:
          name: source
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - shell: bash
        run: |
          python -m pip install "cibuildwheel>=3.1"
          python -m cibuildwheel --output-dir dist normkit-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
