# Advisories come without a commit, so this also runs by the clock.
name: Audit

on:
  schedule:
    - cron: "17 4 * * *"
  pull_request:
    paths: [Cargo.lock, deny.toml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          arguments: --locked --workspace
          command: check advisories
