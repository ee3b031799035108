name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The recorded compiler messages and the lints are those of one release.
      - run: rustup toolchain install 1.95.0 --profile default && rustup default 1.95.0
      - run: ./dev test
