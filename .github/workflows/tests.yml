name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # PyTorch's CUDA libraries and two builds of the crates need the room.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: scripts/check

  crates:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: scripts/check-install targets features candle
