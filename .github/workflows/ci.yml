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
    env:
      FIRECRACKER_VERSION: v1.16.1
      WAXVM_ACCEL: kvm
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # make compat-quick reads the release from history
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"

      - name: Set up
        run: |
          grep -qw -e vmx -e svm /proc/cpuinfo || { echo "this runner has no KVM"; exit 1; }
          make setup
          # udev would undo a chmod whenever a package is installed.
          echo 'KERNEL=="kvm", MODE="0666"' | sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload-rules && sudo udevadm trigger --settle --name-match=kvm
          echo "KERNEL_SOURCE=$(kernel-config/source --package)" >>"$GITHUB_ENV"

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
          path: ~/.cache/waxvm/kernel
          key: kernel-${{ env.KERNEL_SOURCE }}-${{ hashFiles('kernel-config/*') }}

      - name: Test a first guest
        run: make -j build && bin/waxvm doctor --boot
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
