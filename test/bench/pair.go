package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/bench/internal/baseline"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/plain"
)

// A baselineGuest is a plain guest that runs the init in internal/baseline/init.
type baselineGuest struct {
	*plain.Guest
	runs *grpc.ClientConn
}

// withPair calls use with an awake session and a baseline guest, which have the same size and the same files.
func (b *bench) withPair(ctx context.Context, use func(*host.Session, *baselineGuest) error) error {
	root, err := plain.MakeRoot(ctx, ".")
	if err != nil {
		return err
	}
	image, err := b.imageOf(ctx, root)
	if err != nil {
		return err
	}
	s, err := b.host.Create(ctx, "paired", host.Spec{Image: image, IdleTimeout: -1})
	if err != nil {
		return err
	}
	if err = s.Wake(ctx); err == nil {
		err = b.withBaseline(ctx, plain.Spec{Root: root}, func(g *baselineGuest) error { return use(s, g) })
	}
	return errors.Join(err, b.host.Remove(ctx, s.Name()))
}

// imageOf returns the name of an image with a plain root's files, which it builds on first use.
func (b *bench) imageOf(ctx context.Context, root plain.Root) (string, error) {
	const name = "plain"
	store, err := host.OpenImages(b.stateDir())
	if err != nil {
		return "", err
	}
	images, err := store.List()
	if err == nil && !slices.ContainsFunc(images, func(i host.Image) bool { return i.Name == name }) {
		_, err = store.Build(ctx, name, func(dst string) error {
			_, err := rootfs.Build(ctx, dst, root.File("root.tar"), rootfs.Options{})
			return err
		})
	}
	return name, err
}

// withOverlay calls use with a baseline guest whose root is an overlay on an image, as a session's is.
func (b *bench) withOverlay(ctx context.Context, use func(*baselineGuest) error) error {
	root, err := plain.MakeRoot(ctx, ".")
	if err != nil {
		return err
	}
	image := filepath.Join(b.scratch, "overlay-image.img")
	defer os.Remove(image)
	if _, err := rootfs.Build(ctx, image, root.File("root.tar"), rootfs.Options{}); err != nil {
		return err
	}
	return b.withBaseline(ctx, plain.Spec{Root: root, Image: image, KernelArgs: baseline.OverlayVariable + "=1"}, use)
}

func (b *bench) withBaseline(ctx context.Context, spec plain.Spec, use func(*baselineGuest) error) (err error) {
	if spec.Init, err = fixture.Program(ctx, "test/bench/internal/baseline/init"); err != nil {
		return err
	}
	return b.withPlain(ctx, spec, func(guest *plain.Guest) error {
		runs, err := grpc.NewClient("passthrough:///baseline",
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return guest.Dial(ctx, baseline.PortRun) }),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
		if err != nil {
			return err
		}
		defer runs.Close()
		return use(&baselineGuest{guest, runs})
	})
}

// run makes one RPC, in which the guest forks a program and waits for it. Without args, the RPC does nothing.
func (g *baselineGuest) run(ctx context.Context, args ...string) error {
	return g.runs.Invoke(ctx, baseline.RunMethod, wrapperspb.String(strings.Join(args, "\x00")), new(emptypb.Empty))
}
