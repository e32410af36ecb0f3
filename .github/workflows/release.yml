# Builds a wheel and a VS Code extension for each platform, and drafts a release with them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04, target: x86_64 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64 }
          - { platform: darwin-x64, runner: macos-15-intel, target: x86_64 }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64 }
          - { platform: win32-x64, runner: windows-2025, target: x64 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          # glibc 2.17: Ascend hosts often run old distributions.
          manylinux: "2014"
          args: --release --locked --strip --out dist
      - run: pip install dist/*.whl && hotfuse hotspots examples/llama --profile examples/llama/profile
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/*.whl

  release:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          path: dist
      - run: |
          scripts/setup extension_packages
          for folder in dist/*; do
            scripts/package-extension "$folder"/*.whl "$(basename "$folder")"
          done
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" --draft dist/*/*
        env:
          GH_TOKEN: ${{ github.token }}
