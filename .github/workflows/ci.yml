name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kvm:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The build wants Debian. The jailer wants the runner's KVM and its cgroups.
    container:
      image: golang:1.26-bookworm
      options: --init --privileged --cgroupns=host
    defaults:
      run:
        shell: bash
    env:
      FIRECRACKER_VERSION: v1.16.1
      WAXVM_ACCEL: kvm
      WAXVM_CACHE: /var/cache/waxvm
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # make compat-quick reads the release from history
          persist-credentials: false

      - name: Set up
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          grep -qw -e vmx -e svm /proc/cpuinfo || { echo "this runner has no KVM"; exit 1; }
          chmod 666 /dev/kvm # one test runs as an ordinary user
          make setup
          echo "KERNEL_SOURCE=$(dpkg-query -W -f "\${Version}" linux-source-6.12)" >>"$GITHUB_ENV"

      - name: Install Firecracker's release
        working-directory: /opt
        run: |
          release=$FIRECRACKER_VERSION-x86_64
          curl -fsSL --retry 3 --remote-name-all \
            "https://github.com/firecracker-microvm/firecracker/releases/download/$FIRECRACKER_VERSION/firecracker-$release.tgz"{,.sha256.txt}
          sha256sum -c "firecracker-$release.tgz.sha256.txt"
          tar --no-same-owner -xf "firecracker-$release.tgz"
          echo "WAXVM_FIRECRACKER=/opt/release-$release/firecracker-$release" >>"$GITHUB_ENV"

      - name: Cache the kernel
        uses: actions/cache@v4
        with:
          path: ${{ env.WAXVM_CACHE }}/kernel
          key: kernel-${{ env.KERNEL_SOURCE }}-${{ hashFiles('kernel-config/*') }}

      - run: make test-quick
      - run: make lint
      - run: make compat-quick
      - run: make test
        env:
          WAXVM_VMM: qemu
      - run: make test-kvm
      - run: make bench

      - uses: actions/upload-artifact@v4
        with:
          name: bench
          path: bin/bench.json
