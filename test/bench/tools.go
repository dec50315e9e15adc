package main

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// toolDisk compares cold starts with and without a large tool disk. A guest reads only the parts that it uses, so
// the size should not matter.
func toolDisk(ctx context.Context, b *bench) error {
	const files, fileSize = 324, 1_000_000
	content, harness := make([]byte, fileSize), fixture.Files{}
	_, _ = rand.Read(content)
	for i := range files {
		harness[fmt.Sprint("part-", i)] = content
	}
	store, err := host.OpenImages(b.stateDir())
	if err != nil {
		return err
	}
	if _, err := store.Build(ctx, "harness", func(dst string) error { return fixture.Disk(ctx, dst, harness) }); err != nil {
		return err
	}
	with, without, err := interleave(b.rounds, b.coldStart(ctx, host.ToolDisk{Image: "harness", Path: "/opt/harness"}), b.coldStart(ctx))
	if err != nil {
		return err
	}
	b.record("tools_cold_ms", with, "VMM launch to the result of `true`, with a 324 MB tool disk")
	b.record("tools_vs_cold", with.over(without), "over a cold start without; target: at most 1.05")
	return store.Remove("harness")
}
