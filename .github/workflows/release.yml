# Makes a draft release for a tag. docs/contributing/releasing.md has the steps around it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Compare the tag with the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: .ci/package

  binaries:
    strategy:
      matrix:
        include:
          # In an older Debian, so that the programs run with an older C library.
          - {runner: ubuntu-24.04, container: "rust:1.95-bookworm", platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm", platform: linux-arm64}
          - {runner: macos-15, container: "", platform: darwin-arm64}
          - {runner: macos-15-intel, container: "", platform: darwin-amd64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo install --locked --path crates/cli --root built
      - run: built/bin/kubectl-deltas lab
      - name: Make the archive
        run: |
          cp LICENSE built/bin/
          tar -czf "kubectl-deltas-$PLATFORM.tar.gz" -C built/bin kubectl-deltas kubectl_complete-deltas LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: kubectl-deltas-*.tar.gz

  release:
    needs: [packages, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: .ci/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist/*.tar.gz >dist/deltas.yaml
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
