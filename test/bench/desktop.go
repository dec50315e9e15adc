package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/plain"
	"github.com/waxvm/waxvm/test/internal/replica"
)

// maxDesktopRounds is low since an emulated desktop takes most of a minute to boot.
const maxDesktopRounds = 5

// desktopTimeout is longer than the time that systemd gives the desktop to start.
const desktopTimeout = 6 * time.Minute

// awaitDesktop is a command that returns once the panel and the background are on the screen.
const awaitDesktop = "systemctl start desktop.service"

// plainDesktop is a script that prints the image's files as a tar, after two changes for a plain guest. The guest
// runs awaitDesktop for each connection to vsock port 23. It also starts no getty, which would wait for a serial
// port that no udev announces.
const plainDesktop = `set -e; cd /etc/systemd/system; mkdir -p sockets.target.wants
printf '[Socket]\nListenStream=vsock::23\nAccept=yes\n' >await.socket
printf '[Service]\nExecStart=sh -c "` + awaitDesktop + ` && echo drawn"\nStandardOutput=socket\n' >await@.service
ln -s ../await.socket sockets.target.wants
ln -s /dev/null serial-getty@.service
exec tar -C / --one-file-system --numeric-owner -c .`

func desktopBoot(ctx context.Context, b *bench) (err error) {
	image, err := b.addDesktop(ctx)
	if err != nil {
		return err
	}
	root, err := b.plainDesktopRoot(ctx, image)
	if err != nil {
		return err
	}
	var desktopVM replica.Template
	if err := b.withDesktop(ctx, "none", func(s *host.Session) (err error) {
		desktopVM, err = b.captureVM(ctx, s)
		return err
	}); err != nil {
		return err
	}
	ours := func() (took time.Duration, err error) {
		err = b.withDesktop(ctx, "", func(s *host.Session) (err error) {
			took, err = timed(s.Command(ctx, "sh", "-c", awaitDesktop).Run)
			return err
		})
		return took, err
	}
	theirs := func() (took time.Duration, err error) {
		err = b.withPlain(ctx, plain.Spec{Root: root, VM: desktopVM}, func(g *plain.Guest) error {
			conn, err := g.Dial(ctx, 23)
			if err != nil {
				return err
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(desktopTimeout)) // if this fails, an interrupt still ends the wait
			if said, err := io.ReadAll(conn); string(said) != "drawn\n" {
				return errors.Join(fmt.Errorf("the plain desktop did not start: %q", said), err)
			}
			took = time.Since(g.VM.Launched)
			return nil
		})
		return took, err
	}
	paused, err := b.host.Create(ctx, "paused-desktop", host.Spec{Image: "desktop", IdleTimeout: -1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.host.Remove(ctx, paused.Name())) }()
	// The first run of resume is a boot, and falls in the warm-up round.
	resume := func() (time.Duration, error) {
		took, err := timed(paused.Command(ctx, "sh", "-c", awaitDesktop+" && xdotool getmouselocation").Run)
		return took, errors.Join(err, checkRestored(ctx, paused), paused.Pause(ctx))
	}
	times, err := alternate(min(b.rounds, maxDesktopRounds), ours, theirs, resume)
	if err != nil {
		return err
	}
	sealed, plain, restored := times[0], times[1], times[2]
	b.record("desktop_ms", sealed, "VMM launch to a drawn desktop, in a new session of `stock:desktop`")
	b.record("desktop_plain_ms", plain, "the same files, kernel and size, booted straight into systemd from a plain disk")
	b.record("desktop_vs_plain", sealed.over(plain), "target: at most 1.15")
	b.record("desktop_restore_ms", restored, "a paused desktop's resume, to an answer from its systemd and its X server")
	b.record("desktop_restore_vs_cold", restored.over(sealed), "target: at most 0.1")
	return nil
}

// addDesktop builds stock:desktop into the store, as the image "desktop".
func (b *bench) addDesktop(ctx context.Context) (host.Image, error) {
	store, err := host.OpenImages(b.stateDir())
	if err != nil {
		return host.Image{}, err
	}
	return store.Build(ctx, "desktop", func(dst string) error {
		_, err := rootfs.Build(ctx, dst, "stock:desktop", rootfs.Options{})
		return err
	})
}

// withDesktop calls use with a new session of the desktop image, which has not booted. It then removes the
// session.
func (b *bench) withDesktop(ctx context.Context, init string, use func(*host.Session) error) error {
	s, err := b.host.Create(ctx, "desktop", host.Spec{Image: "desktop", Init: init, IdleTimeout: -1})
	if err != nil {
		return err
	}
	return errors.Join(use(s), b.host.Remove(ctx, s.Name()))
}

// plainDesktopRoot makes a plain root with the desktop image's files. A guest turns the image into a tar, which
// stays in bin for the next run.
func (b *bench) plainDesktopRoot(ctx context.Context, image host.Image) (plain.Root, error) {
	tar := filepath.Join(*resultsDir, "obj", "desktop-"+strings.TrimPrefix(image.Digest, "sha256:")[:16]+".tar")
	if _, err := os.Stat(tar); err == nil {
		return plain.MakeRoot(ctx, ".", tar)
	}
	draft, err := os.Create(tar + ".new")
	if err != nil {
		return "", err
	}
	err = b.withDesktop(ctx, "none", func(s *host.Session) error {
		cmd := s.Command(ctx, "sh", "-c", plainDesktop)
		cmd.Stdout, cmd.Stderr = draft, os.Stderr
		return cmd.Run()
	})
	if err := errors.Join(err, draft.Close()); err != nil {
		return "", errors.Join(err, os.Remove(draft.Name()))
	}
	if err := os.Rename(draft.Name(), tar); err != nil {
		return "", err
	}
	return plain.MakeRoot(ctx, ".", tar)
}
