name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the version comes from the tag
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache: false # a release takes nothing from other runs

      - run: make dist-sources VERSION="$GITHUB_REF_NAME"

      - name: Boot a guest from the package
        run: |
          sudo apt-get install -y ./bin/dist/waxvm_*.deb
          cd / && sudo waxvm doctor --boot

      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: bin/dist
          compression-level: 0

  # Only this job may write, and it runs nothing that the build has downloaded.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -c SHA256SUMS
          docs=$GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/docs
          flags=(--verify-tag --notes "See the [changelog]($docs/changelog.md), and [how to install]($docs/install.md).")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" SHA256SUMS waxvm*
