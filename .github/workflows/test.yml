# This workflow has not yet been run on GitHub. docs/limits.md lists what has been run.
name: test

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # pip's cache may bring a build to a machine with another processor.
  CMAKE_ARGS: -DGGML_NATIVE=off

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: bash .ci/run

  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.13" }
          - { os: ubuntu-latest, python: "3.11", pins: --constraint .ci/lowest.txt }
          - { os: macos-latest, python: "3.13" }
          - { os: windows-latest, python: "3.11" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      # Hosted macOS machines have no usable GPU.
      CMAKE_ARGS: -DGGML_NATIVE=off -DGGML_METAL=off
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - uses: actions/cache@v4
        with:
          path: ~/.cache/strictcall
          key: starters-${{ runner.os }}-${{ hashFiles('adapters/strictcall/models/starter/*.py') }}
      - run: pip install -e ".[dev]" ${{ matrix.pins }}
      - run: strictcall doctor
      - run: pytest

  conda:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: test
          create-args: python=3.12 pip llama-cpp-python llama.cpp=*=cpu*
      - run: pip install -e ".[dev]"
      - run: strictcall doctor
      - run: pytest

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: docker build -t strictcall .
      - run: docker run --rm strictcall demo

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [checks, tests, conda, image]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install build && python -m build
      - name: The tag is the version
        run: test -f "dist/strictcall-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
