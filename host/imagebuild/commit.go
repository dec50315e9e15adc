package imagebuild

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// CommitOptions adjust a commit. The zero CommitOptions work.
type CommitOptions struct {
	// Warn, if not nil, is told of each file in which a token was overwritten, or which may still have the gateway's CA.
	// It is called for up to 100 files of each kind, on the goroutine that called Commit, once the image is stored.
	Warn func(text string)

	// Staging says where the image is written first.
	Staging Staging
}

// maxWarnings is how many files of each kind a commit reports.
const maxWarnings = 100

// Commit stores an image of a session's files under a name, with the settings of the session's own image.
// The files are those of one moment, and the session stays as it is, awake or not.
//
// The image lacks the session's records, its host name and machine ID, its trust in the gateway, and all that is mounted
// in it. Any token that a file holds as plain text is overwritten with zeros.
//
// Commit reads a throwaway copy of the session, which counts against the project's quotas meanwhile.
func Commit(ctx context.Context, h *host.Host, session, name string, options CommitOptions) (image host.Image, err error) {
	if err := protocol.CheckName("image", name); err != nil {
		return image, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	copied, err := quietCopy(ctx, h, session)
	if copied != nil {
		defer func() { err = errors.Join(err, h.Remove(context.WithoutCancel(ctx), copied.Name())) }()
	}
	if err != nil {
		return image, err
	}
	info, err := copied.Info(ctx)
	if err != nil {
		return image, err
	}
	base, err := h.Images().Get(ctx, info.ImageDigest)
	if err != nil {
		return image, err
	}
	var warnings []string
	image, err = options.Staging.store(ctx, h.Images(), name, func(dst string) (err error) {
		warnings, err = writeImageOf(ctx, copied, *base.Config, dst, options.Staging.MaxSize)
		return err
	})
	if err == nil && options.Warn != nil {
		for _, warning := range warnings {
			options.Warn(warning)
		}
	}
	return image, err
}

// quietCopy returns an awake copy of a session's disk, in which no init, harness or service runs, and which has no network.
// If the result is not nil, the caller must remove it, even after an error.
func quietCopy(ctx context.Context, h *host.Host, session string) (copied *host.Session, err error) {
	source, err := h.Session(ctx, session)
	if err != nil {
		return nil, err
	}
	snapshot := "commit-" + strings.ToLower(rand.Text()[:12])
	if err = source.Snapshot(ctx, snapshot, host.SnapshotOptions{}); err == nil {
		copied, err = h.CreateThrowaway(ctx, host.Spec{
			From: snapshot, CPUs: 1, Memory: 512 << 20, Init: "none", NoServices: true, Harness: []string{}, Tools: []host.ToolDisk{},
			Allow: []string{}, Secrets: []host.Secret{}, ConnectTo: map[string]string{}, UpstreamCA: []byte{}, Labels: map[string]string{},
		})
	}
	if removeErr := h.RemoveSnapshot(context.WithoutCancel(ctx), snapshot); !errors.Is(removeErr, fs.ErrNotExist) {
		err = cmp.Or(err, removeErr)
	}
	if err == nil {
		err = copied.Update(ctx, func(spec *host.Spec) { spec.MaxAwake, spec.IdleTimeout, spec.CallTimeout = 0, 0, 0 })
	}
	return copied, err
}

// writeImageOf makes an image file of the files of a session from quietCopy.
func writeImageOf(ctx context.Context, s *host.Session, config imagefile.Config, dst string, maxSize int64) (warnings []string, _ error) {
	var ofGuest []string
	var lastLine string
	stderr := &printable.LineWriter{Limit: 8 << 10, Print: func(line string) {
		if lastLine = printable.Line(line); len(ofGuest) < maxWarnings {
			ofGuest = append(ofGuest, lastLine)
		}
	}}
	err := piped(func(w io.Writer) error {
		cmd := s.Command(ctx, protocol.SSHProgram, protocol.ArchiveMode)
		cmd.User, cmd.Dir, cmd.Stdout, cmd.Stderr = "0:0", "/", w, stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("read the session's files: %w %s", err, lastLine)
		}
		return nil
	}, func(files io.Reader) error {
		opts := rootfs.Options{Platform: "linux/" + config.Architecture, MaxSize: maxSize}
		return buildWithoutTokens(ctx, dst, files, config, opts, func(text string) {
			if len(warnings) < maxWarnings {
				warnings = append(warnings, text)
			}
		})
	})
	return append(warnings, ofGuest...), err
}
