SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.ONESHELL:
.SILENT:

CACHE := $(or $(WAXVM_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/waxvm)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
FUZZTIME ?= 15s
SOAKTIME ?= 30m
FAULTS ?= 100000
SEED ?= 1
PREFIX ?= /usr/local
ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))

ASSETS := $(addprefix bin/assets/,vmlinux base.img boot.img waxvm-vsock version)
TEST_IMAGE_PACKAGES := dbus fuse3 gdb iproute2 libcap2-bin nodejs python3-fusepy strace systemd-sysv

# The groups of host/packaging/setup that a target needs.
NEEDS := run build test
# A stock image is installed through this command where user namespaces are refused.
export WAXVM_SUDO ?= sudo --preserve-env=http_proxy,https_proxy,no_proxy

BUF := github.com/bufbuild/buf/cmd/buf@v1.75.0
ACTIONLINT := github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PROTOC_GEN_GO := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GEN_GO_GRPC := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags grpcnotrace
# Nearly all of a guest's programs stay in its memory. So their functions get less padding than Go's default,
# and the packages in which a call spends little time are built without inlining.
COLD_PACKAGES := compress/... crypto/... encoding/asn1 encoding/json fmt log/... math/big reflect regexp/... text/... vendor/... \
	net/... time golang.org/x/net/idna golang.org/x/text/... google.golang.org/genproto/... google.golang.org/protobuf/... \
	$(addprefix google.golang.org/grpc/,balancer/... resolver/... internal/binarylog internal/channelz internal/resolver/...) \
	$(addprefix ./guest/internal/,btrfs checkpoints diffrelay disks egress keep machine ports records shell systemd tenantns truststore) \
	./proto/waxvm/v1
GUEST_BUILD := $(GO_BUILD) -ldflags '-s -w -funcalign=8' $(COLD_PACKAGES:%=-gcflags=%=-l)
# The build tags that our files ask for, other than Go's own, so that lint sees those files too.
OWN_TAGS = $(shell grep -rh --include='*.go' '^//go:build ' . | cut -d' ' -f2- | grep -oP '(?<![!\w])\w+' | \
	grep -vxF "$$(go tool dist list | tr / '\n')" | grep -vxE 'cgo|ignore|race|unix' | sort -u | paste -sd,)
WITH_ASSETS := WAXVM_ASSETS="$(CURDIR)/bin/assets"
COMPAT_TEST := $(WITH_ASSETS) go test ./test/compat -count=1 -timeout 1h -tags compat,slow
# Suites run side by side, one for each core. So a suite runs fewer tests at once than Go would by default.
PARALLEL ?= $(shell echo $$(($$(nproc) > 4 ? $$(nproc) / 2 : 2)))

# $(call place,FROM,TO) gives TO the bytes of FROM, by rename: running VMs hold the old file.
define place
if ! cmp -s "$1" "$2"; then
	(umask 022 && mkdir -p "$$(dirname "$2")")
	ln -f "$1" "$2.$$$$" 2>/dev/null || cp "$1" "$2.$$$$"
	chmod a+rX "$2.$$$$"
	mv -f "$2.$$$$" "$2"
fi
endef

# $(call build_all,TARGET...) makes the targets side by side.
build_all = $(MAKE) --no-print-directory -j $1

# Where user namespaces are refused, as on Ubuntu 24.04, a few tests make theirs through sudo. They can't ask for a password,
# so this asks now, and keeps sudo from forgetting it until the recipe ends.
define keep_sudo
if ((EUID != 0)) && ! unshare --map-root-user true 2>/dev/null; then
	echo "This user can't make a user namespace, so a few tests use sudo."
	sudo true
	while sleep 60 && sudo -n true; do :; done &>/dev/null &
	trap "kill $$!" EXIT
fi
endef

# $(call use,TOOL...) puts pinned tools on PATH, building each into the cache on first use.
define use
for tool in $1; do
	dir="$(CACHE)/tools/$${tool##*/}"
	[[ -x $$dir/$$(basename "$${tool%@*}") ]] || { echo "installing $$tool"; GOBIN="$$dir" go install "$$tool"; }
	PATH="$$dir:$$PATH"
done
endef

.PHONY: build cached-assets assets install uninstall dist dist-sources stage demo demo-agent test test-quick test-slow test-e2b test-fleet test-newcomer test-kvm soak compat compat-quick bench bench-kvm fuzz lint generate setup clean help always

build: bin/waxvm cached-assets ## build bin/waxvm and its assets, and copy those to the cache

cached-assets: $(ASSETS)
	for asset in $(notdir $(ASSETS)); do
		$(call place,bin/assets/$$asset,$(CACHE)/assets/$$asset)
	done

# waxvm setup runs this in a copy of the module, which has no .git and no nested modules.
assets: ## build only the assets, in bin/assets
	$(call build_all,$(ASSETS)) || { host/packaging/setup --check build; exit 1; }

install: stage ## set up, build, and copy waxvm and its assets to PREFIX, with sudo if that takes it
	host/packaging/install "$(ROOT)" bin/stage

uninstall: ## remove waxvm from PREFIX; sessions and the cache stay
	host/packaging/install "$(ROOT)"

dist: stage ## set up, build, and make a tarball, a Debian package, a container image and a Helm chart in bin/dist
	host/packaging/dist bin/stage bin/dist

dist-sources: dist ## also put there a tar of the sources that the GPL asks a distributor for
	host/packaging/sources bin/stage bin/dist

stage: NEEDS := run build
stage: setup
	echo "building waxvm" >&2
	$(call build_all,bin/waxvm $(ASSETS))
	host/packaging/stage bin/stage

# The demo waits for nothing that it doesn't use, not even the command.
demo demo-agent: NEEDS := run build
demo: setup ## set up, build, and show a sealed guest at work
	$(call build_all,cached-assets bin/obj/demo)
	$(WITH_ASSETS) bin/obj/demo

demo-agent: setup ## set up, build, and show the example harness at work, with a stand-in for the model
	$(call build_all,$(ASSETS) bin/harness.img)
	$(WITH_ASSETS) go run ./host/examples/agent -harness bin/harness.img $(if $(DEMO_KEY_FILE),-key-file '$(DEMO_KEY_FILE)')

# The longest suite starts first, so that the others run beside it.
test: setup ## set up, build, and run the tests, on real guests
	$(keep_sudo)
	$(call build_all,build bin/test/tools.img bin/harness.img)
	$(WITH_ASSETS) GORACE=atexit_sleep_ms=0 go test -race -vet=off -count=1 -timeout 45m -parallel $(PARALLEL) ./test/lifecycle ./...

# Outside the guest suites, a test file has the build constraint !quick if it boots a guest or runs a program that setup installs.
test-quick: ## run the tests that need no guest, no assets and no setup
	go test -count=1 -tags quick $$(go list ./... | grep -v /waxvm/test/) ./test/bench ./test/docs

# Some slow tests need the whole machine, so these suites run one at a time.
test-slow: NEEDS += slow
test-slow: setup ## set up, build, and run the tests that take too long for make test
	$(call build_all,build bin/test/tools.img bin/harness.img bin/test/arm64 bin/test/containers)
	$(WITH_ASSETS) go test -race -count=1 -timeout 2h -p 1 -tags slow -run '^TestSlow' ./...

test-e2b: setup ## set up, build, and test with E2B's SDKs and two frameworks' suites; RUN=PATTERN picks some parts
	$(keep_sudo)
	$(call build_all,build bin/test/tools.img)
	$(WITH_ASSETS) go test ./test/e2b -v -count=1 -timeout 2h -parallel $(PARALLEL) -tags e2b -run '^TestSDKs$$/($(value RUN))'

test-fleet: NEEDS += kvm
test-fleet: setup ## set up, build, and test the chart and a fleet, with a real Kubernetes API server; RUN=PATTERN picks some
	tools=$$(test/fleet/tools)
	$(call build_all,build bin/test/tools.img)
	PATH="$$tools:$$PATH" $(WITH_ASSETS) go test ./test/fleet -v -count=1 -timeout 2h -parallel $(PARALLEL) -tags fleet -run '$(value RUN)'
	$(if $(value RUN),,go test ./host/internal/simulation -count=1 -timeout 1h -run '^TestSimulationOfFleet$$' -fleet-faults 1000)

test-newcomer: NEEDS := build
test-newcomer: setup ## as root: run make demo and make test as an ordinary user, on a fresh system that is presented as Ubuntu
	work=$$(mktemp -d -p /var/tmp waxvm-newcomer.XXXXXX) && trap 'rm -rf "$$work"' EXIT
	test/newcomer/run "$$work/root" bash -ec 'if unshare --user true; then exit 1; fi; time make demo; time make test'

test-kvm bench-kvm: NEEDS += kvm
test-kvm: setup ## run the guest tests on Firecracker, with KVM or in an emulated machine; RUN=PATTERN picks some
	test/kvm/run --check
	$(call build_all,build bin/test/tools.img bin/harness.img $(if $(findstring TestSlow,$(value RUN)),bin/test/containers))
	test/kvm/run

soak: setup ## simulate FAULTS faults, then inject real ones for SOAKTIME, both from SEED
	$(keep_sudo)
	go test ./host/internal/simulation -count=1 -timeout 0 -v -run '^TestSimulation' -faults $(FAULTS) -fleet-faults $$(($(FAULTS) / 20)) -seed $(SEED)
	$(call build_all,build bin/test/tools.img)
	$(WITH_ASSETS) go test ./test/lifecycle -count=1 -timeout 0 -v -run '^TestFaultCampaign$$' -soak $(SOAKTIME) -seed $(SEED)

compat: compat-quick ## also check that today's code opens what the release stored, and runs its manual's commands
	$(call build_all,bin/harness.img)
	release=$$(test/compat/release bin/waxvm assets)
	$(COMPAT_TEST) -run '^TestCompat' -skip '^TestCompatQuick' -release "$$release"

compat-quick: setup ## check, without guests, that the release's gRPC API and the names in its manual still hold
	$(call use,$(BUF))
	release=$$(test/compat/release bin/waxvm)
	buf breaking proto --against "$$release/proto"
	$(call build_all,build bin/test/tools.img)
	$(COMPAT_TEST) -run '^TestCompatQuick' -release "$$release"

bench: setup ## set up, build, print the benchmarks and write bin/bench.json
	$(call build_all,build bin/test/tools.img)
	$(WITH_ASSETS) go run ./test/bench

bench-kvm: setup ## run the start, call and fork benchmarks on Firecracker, as test-kvm would, and write bin/kvm/bench.json
	test/kvm/run --check
	$(call build_all,assets)
	test/kvm/bench

fuzz: ## run each fuzz target for FUZZTIME
	grep -ro --include='*_test.go' '^func Fuzz\w*' . | while IFS=': ' read -r file _ target; do
		echo "$$target in $${file%/*}"
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "$${file%/*}"
	done

lint: ## check the formatting, the protos, the generated code, all Go, Python and TypeScript code, and the workflow
	$(call use,$(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) $(GOLANGCI_LINT) $(ACTIONLINT))
	gofmt -l . | awk '{ print $$0 ": run gofmt -w" } END { exit NR > 0 }'
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT
	cp -r proto "$$fresh" && find "$$fresh" -name '*.pb.go' -delete
	(cd "$$fresh/proto" && buf lint && buf generate)
	diff -ru proto "$$fresh/proto" || { echo "the generated code is stale; run make generate"; exit 1; }
	go vet -tags '$(OWN_TAGS)' ./...
	golangci-lint run --build-tags '$(OWN_TAGS)'
	golangci-lint run --build-tags '$(subst kvm,,$(OWN_TAGS))' ./test/docs ./test/e2b ./test/images # for the files that the tag kvm rules out
	(cd host/examples/harness && CGO_ENABLED=0 GOFLAGS=-trimpath golangci-lint run) # as it is built, so its SDK is compiled once
	go run ./test/lint
	actionlint .github/workflows/*.yml

generate: ## regenerate the Go code in proto/
	$(call use,$(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC))
	cd proto && buf generate

setup: ## install the packages that building and testing need; beyond Debian and Ubuntu, list them
	host/packaging/setup $(NEEDS)

clean: ## remove bin/; the cache keeps the kernel, the images and the tools
	rm -rf bin

help: ## list these targets
	awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

# Go and the scripts know what is up to date, so the rules below always ask them.
# Programs that share packages are built one after another, so that no package is compiled twice.

bin/waxvm: always | bin/assets/waxvm-vsock
	$(GO_BUILD) -ldflags '-s -w -X github.com/waxvm/waxvm/host/internal/assets.version=$(VERSION)' -o bin/obj/ ./host/cmd/waxvm
	$(call place,bin/obj/waxvm,$@)

bin/obj/demo: always | bin/assets/waxvm-vsock
	$(GO_BUILD) -ldflags '-s -w' -o $@ ./host/examples/demo

bin/assets/waxvm-vsock: always | bin/obj/mkdisk
	$(GO_BUILD) -ldflags '-s -w' -o bin/obj/ ./host/cmd/waxvm-vsock
	$(call place,bin/obj/waxvm-vsock,$@)

bin/assets/version: always
	umask 022 && mkdir -p bin/obj
	echo "$(VERSION) $$(go env GOARCH)" >bin/obj/version.new && mv bin/obj/version{.new,}
	$(call place,bin/obj/version,$@)

bin/assets/vmlinux: always
	kernel=$$(kernel-config/build)
	$(call place,$$kernel,$@)

bin/assets/boot.img: bin/obj/mkdisk
	$(GUEST_BUILD) -o bin/obj/ ./guest/cmd/...
	rootfs/stock/boot bin/obj/waxvm-{init,tenant,ssh,runc,layers} | $< bin/obj/boot.img /dev/stdin
	$(call place,bin/obj/boot.img,$@)

# A disk is cached beside its tar, named after the mkdisk that made it.
bin/test/tools.img: ADDED := $(TEST_IMAGE_PACKAGES)
bin/assets/base.img bin/test/tools.img: bin/obj/mkdisk
	tar=$$(rootfs/stock/base $(ADDED))
	disk=$${tar%/*}/$$(sha256sum <$< | cut -c-16).img
	[[ -e $$disk ]] || { rm -f "$${tar%/*}"/*.img; $< "$$disk" "$$tar"; }
	$(call place,$$disk,$@)

bin/harness.img: bin/obj/mkdisk
	umask 022 && mkdir -p bin/obj/harness
	(cd host/examples/harness && $(GO_BUILD) -ldflags '-s -w' -o "$(CURDIR)/bin/obj/harness/" .)
	$< bin/obj/harness.img bin/obj/harness
	$(call place,bin/obj/harness.img,$@)

# These are files, and not made by the tests, so that an emulated machine can have them too.
bin/test/containers: bin/obj/mkdisk always
	mkdir -p $@
	$< $@/docker.img stock:docker
	tar=$$(rootfs/stock/base postgresql)
	$(call place,$$tar,$@/postgres.tar)

# The assets of arm64 guests on this machine, with a smaller base image.
bin/test/arm64: bin/obj/mkdisk bin/assets/waxvm-vsock always
	kernel=$$(kernel-config/build --arch arm64)
	tar=$$(test/arm64/root)
	GOARCH=arm64 $(GUEST_BUILD) -o bin/obj/arm64/ ./guest/cmd/...
	rootfs/stock/boot bin/obj/arm64/waxvm-{init,tenant,ssh,runc} | $< -platform linux/arm64 bin/obj/arm64/boot.img /dev/stdin
	$< -platform linux/arm64 bin/obj/arm64/base.img "$$tar"
	for asset in "$$kernel" bin/obj/arm64/{boot,base}.img bin/assets/waxvm-vsock; do
		$(call place,$$asset,$@/$${asset##*/})
	done

bin/obj/mkdisk: always
	umask 022 && mkdir -p $(@D)
	$(GO_BUILD) -ldflags '-s -w' -o $@ ./rootfs/internal/mkdisk
