# Hosted runners lack cgroup v1, so the cluster tests of .ci/run cannot run here.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [test, lint, api, vuln]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the API check reads the released commit
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.target == 'lint'
        with:
          init-shell: none
      - run: make ${{ matrix.target }}

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: go install sigs.k8s.io/kind@v0.31.0
      - run: examples/kind/run.sh --timeout 10m
      - run: examples/kind/demo.sh
