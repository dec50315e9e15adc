package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

const (
	// rebuildRounds is low because an emulated guest takes minutes to install a compiler.
	rebuildRounds = 1

	mirrorHost = "mirror.example.com"
)

// twoStages is a Dockerfile that compiles a program in one stage, and installs it beside a package in another.
var twoStages = `FROM base AS compiler
RUN ` + fixture.InstallFrom("https://"+mirrorHost, "gcc", "libc6-dev") + `
COPY hello.c /
RUN gcc -O2 -o /hello /hello.c

FROM base
RUN ` + fixture.InstallFrom("https://"+mirrorHost, "jq") + `
COPY --from=compiler /hello /usr/local/bin/
`

// rebuild times a Dockerfile's build with no cache, and then its build with the last line changed.
func rebuild(ctx context.Context, b *bench) (err error) {
	baseTar, err := exec.CommandContext(ctx, "rootfs/stock/base").Output()
	if err != nil {
		return err
	}
	packages, err := fixture.DebianMirror(strings.TrimSpace(string(baseTar)), "gcc", "libc6-dev", "jq")
	if err != nil {
		return err
	}
	mirror, certificate := fixture.HTTPS(http.FileServer(http.Dir(packages)))
	defer mirror.Close()
	h, err := b.openHost(host.Config{BuildStock: fixture.BuildStock})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	dir, err := os.MkdirTemp(b.scratch, "context-")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "hello.c"), []byte("#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n"), 0o644); err != nil {
		return err
	}
	guest := host.Spec{
		Allow: []string{mirrorHost}, ConnectTo: map[string]string{mirrorHost + ":443": mirror.Listener.Addr().String()}, UpstreamCA: certificate,
	}
	build := func(dockerfile string, noCache bool) (float64, error) {
		if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644); err != nil {
			return 0, err
		}
		took, err := timed(func() error {
			_, err := imagebuild.Build(ctx, h, "rebuilt", imagebuild.Options{Context: dir, Guest: guest, NoCache: noCache})
			return err
		})
		return milliseconds(took), err
	}

	// The first build of all also makes the builder's image, and saves a blank VM.
	if _, err := build("FROM scratch\nCOPY hello.c /\n", true); err != nil {
		return err
	}
	first, again := make(samples, rebuildRounds), make(samples, rebuildRounds)
	for round := range rebuildRounds {
		if first[round], err = build(twoStages+"RUN hello >/first\n", true); err != nil {
			return err
		}
		if again[round], err = build(twoStages+"RUN hello >/again\n", false); err != nil {
			return fmt.Errorf("the second build: %w", err)
		}
	}
	b.record("build_ms", first, "a Dockerfile of two stages, which installs gcc and jq from a mirror on loopback, to a stored image")
	b.record("rebuild_ms", again, "the same again, with its last line, a `RUN`, changed")
	b.record("rebuild_vs_build", again.over(first), "target: at most 0.3")
	return h.Images().Remove("rebuilt")
}
