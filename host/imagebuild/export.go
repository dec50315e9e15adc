package imagebuild

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// maxConfiguration is the size of the largest configuration that the guest can send. That includes the history of the steps.
const maxConfiguration = 8 << 20

// export makes an image file of what the steps have built. The guest sends one line of settings, and then a tar.
func (b *build) export(ctx context.Context, dst string) error {
	limit, err := b.guestCapacity(ctx)
	if err != nil {
		return err
	}
	b.log.printf("writing the image")
	return piped(func(w io.Writer) error {
		cmd := b.command(ctx, "send", b.log.results[b.plan.steps[len(b.plan.steps)-1]])
		cmd.Stdout = w
		return runQuietly(cmd)
	}, func(r io.Reader) error {
		limited := &io.LimitedReader{R: r, N: limit}
		err := b.writeImage(ctx, dst, bufio.NewReaderSize(limited, maxConfiguration))
		if err != nil && limited.N == 0 {
			return fmt.Errorf("%w: the image is larger than the guest's disks; give it more with --disk", host.ErrExhausted)
		}
		return err
	})
}

// guestCapacity returns the size of the guest's disk and bases. An honest guest has no more than that to send.
func (b *build) guestCapacity(ctx context.Context) (int64, error) {
	info, err := b.guest.Info(ctx)
	size := info.Spec.Disk
	for _, found := range b.bases {
		size += found.image.Size
	}
	return size, err
}

func (b *build) writeImage(ctx context.Context, dst string, stream *bufio.Reader) error {
	config, err := b.readSettings(stream)
	if err != nil {
		return err
	}
	opts := rootfs.Options{Platform: b.platform, MaxSize: b.opts.Staging.MaxSize}
	return buildWithoutTokens(ctx, dst, stream, config, opts, func(text string) { b.log.printf("%s", text) })
}

// readSettings returns the settings that the steps have made, with those of the target's base that a Dockerfile can't set.
func (b *build) readSettings(stream *bufio.Reader) (config imagefile.Config, _ error) {
	var built struct {
		Config struct {
			Env, Entrypoint, Cmd []string
			User, WorkingDir     string
		}
	}
	line, err := stream.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return config, invalid("the image's configuration is over the limit of 8 MiB")
	}
	if err := cmp.Or(err, json.Unmarshal(line, &built)); err != nil {
		return config, fmt.Errorf("the image's settings: %w", err)
	}
	if root := b.bases[b.plan.rootImage()]; root != nil {
		config = *root.image.Config
	}
	config.Env, config.User, config.WorkingDir = built.Config.Env, built.Config.User, built.Config.WorkingDir
	config.Entrypoint, config.Cmd = built.Config.Entrypoint, built.Config.Cmd
	return config, nil
}
