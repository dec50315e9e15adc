package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func exportCommand(v *voice) *cobra.Command {
	var options host.ExportOptions
	cmd := &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Write a sleeping session to a file, for another host",
		Long: `Export writes a session's spec, disk and images, with checksums and without their zeros.
The values of its secrets stay behind. A FILE of - is stdout.`,
		Example: `  waxvm sleep dev && waxvm export dev dev.waxvm
  waxvm export dev - --without-images | ssh other waxvm import dev -`,
		Args:              arguments("NAME", "FILE"),
		ValidArgsFunction: inOrder(completeSessions, completeFiles),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkOutput(cmd, args[1]); err != nil {
				return err
			}
			return withSession(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				return writeOutput(cmd, args[1], func(w io.Writer) error {
					return v.showing("exporting "+args[0], func(m *meter) error {
						return s.Export(ctx, io.MultiWriter(w, &tally{meter: m}), options)
					})
				})
			})
		},
	}
	cmd.Flags().BoolVar(&options.WithoutImages, "without-images", false, "only name the images, for a host that has them")
	return cmd
}

func importCommand(v *voice) *cobra.Command {
	return &cobra.Command{
		Use:   "import NAME FILE",
		Short: "Make a session of an export",
		Long: `Import makes the session NAME of what export wrote, or nothing if that is damaged.
It takes the spec as it is, egress rules too. A FILE of - is stdin.`,
		Example: `  waxvm import dev dev.waxvm
  zstd -dc dev.waxvm.zst | waxvm import dev -`,
		Args:              arguments("NAME", "FILE"),
		ValidArgsFunction: inOrder(cobra.NoFileCompletions, completeFiles),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			file := os.Stdin
			if args[1] != "-" {
				if file, err = os.Open(args[1]); err != nil {
					return err
				}
				defer file.Close()
			}
			return withHost(cmd, v, func(ctx context.Context, h *host.Host) error { return importFile(ctx, v, h, args[0], file) })
		},
	}
}

func importFile(ctx context.Context, v *voice, h *host.Host, name string, file *os.File) error {
	var s *host.Session
	if err := v.showing("importing "+name, func(m *meter) (err error) {
		read := &tally{meter: m}
		input := io.TeeReader(inputFrom(ctx, file), read)
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			read.total, input = info.Size(), talliedFile{file, read}
		}
		s, err = h.Import(ctx, name, input)
		return err
	}); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	for _, secret := range info.Spec.Secrets {
		v.warn(fmt.Sprintf("the secret %s has no value here; give it one with 'waxvm update %s --secret'", secret.Name, name))
	}
	return err
}

// A talliedFile reports how far it has been read.
type talliedFile struct {
	file  io.ReadSeeker
	tally *tally
}

func (f talliedFile) Read(p []byte) (int, error) { return io.TeeReader(f.file, f.tally).Read(p) }

func (f talliedFile) Seek(offset int64, whence int) (int64, error) {
	at, err := f.file.Seek(offset, whence)
	f.tally.done = at
	return at, err
}
