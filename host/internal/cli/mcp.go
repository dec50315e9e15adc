package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/mcpserver"
)

func mcpCommand(v *voice) *cobra.Command {
	var (
		flags     specFlags
		dir, jail string
	)
	cmd := &cobra.Command{
		Use:   "mcp [NAME]",
		Short: "Serve a session to an agent, over the Model Context Protocol",
		Long: `Mcp gives an agent tools to run bash, to read, write and edit files, and on a desktop image
to see and drive the screen. The agent starts it, and speaks to it on stdin and stdout.

The session NAME is created if it is missing. Otherwise the flags change it as those of
update do, and it keeps its image. What --allow, --secret, --connect-to and --upstream-ca add
lasts only until mcp is next started without them. Without a NAME, the agent gets a throwaway
VM, which is deleted with its files when the agent disconnects.

A session that mcp creates pauses when idle, so the agent's background jobs carry on later.`,
		Example: `  waxvm mcp dev --memory 2G --allow pypi.org --allow files.pythonhosted.org
  waxvm mcp box --image stock:desktop
  waxvm mcp`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return arguments("NAME")(cmd, args)
		},
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := overrideEnvironment(dir, jail); err != nil {
				return usageError(cmd, err)
			}
			if len(args) == 0 {
				flags.onIdle = pauseByDefault(flags.onIdle)
				return withoutSession(withThrowaway(cmd, v, &flags, func(ctx context.Context, s *host.Session) error {
					return serveMCP(ctx, v, s, true)
				}))
			}
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			return withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
				s, err := createOrUpdate(ctx, v, h, args[0], &flags)
				if err == nil && jailRequired() {
					err = wake(ctx, v, s) // only a VM tells whether it has a jail
				}
				if err != nil {
					return err
				}
				return serveMCP(ctx, v, s, false)
			})
		},
	}
	flags.register(cmd.Flags())
	flags.egress.temporary = true
	cmd.Flag("on-idle").Usage = "when idle, `sleep` or pause (default pause, for a new session)"
	cmd.Flags().StringVar(&dir, "dir", "", "keep the sessions in `DIR` (default $WAXVM_DIR)")
	cmd.Flags().StringVar(&jail, "jail", "", "make Firecracker's jailer `required`, or off (default $WAXVM_JAIL)")
	return cmd
}

// overrideEnvironment sets the variables that --dir and --jail stand for, since some agents clear a server's
// environment. A daemon that this process starts inherits them.
func overrideEnvironment(dir, jail string) (err error) {
	if jail != "" && jail != "required" && jail != "off" {
		return errors.New("--jail is required or off")
	}
	// An agent starts its servers without a shell, so nothing has expanded a tilde.
	for name, value := range map[string]string{"WAXVM_DIR": expandHome(dir), "WAXVM_JAIL": jail} {
		if value != "" {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

func pauseByDefault(given onIdle) onIdle { return cmp.Or(given, onIdle(host.Paused)) }

func serveMCP(ctx context.Context, v *voice, s *host.Session, throwaway bool) error {
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	if isTerminal(os.Stdin) {
		v.warn("waiting for an MCP client on stdin; this command belongs in an agent's configuration")
	}
	return mcpserver.Serve(ctx, s, mcpserver.Options{
		Version: assets.Version(), Desktop: hasDisplay(info.ImageDigest), Throwaway: throwaway,
	})
}

// createOrUpdate returns a session that is as the flags say, as far as one that exists can be.
func createOrUpdate(ctx context.Context, v *voice, h *host.Host, name string, flags *specFlags) (*host.Session, error) {
	s, err := h.Session(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := flags.buildImages(ctx, v); err != nil {
			return nil, err
		}
		fresh := *flags
		fresh.onIdle = pauseByDefault(flags.onIdle)
		if s, err = fresh.create(ctx, v, h, name, 0); !errors.Is(err, fs.ErrExist) {
			return s, err
		}
		s, err = h.Session(ctx, name) // another agent was quicker
	}
	if err != nil {
		return nil, err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return nil, err
	}
	if flags.image != "" && !hasImage(info, flags.image) || flags.from != "" && flags.from != info.Spec.From {
		v.warn(fmt.Sprintf("%s exists, and keeps its image and disk; for others, give a new NAME or run 'waxvm rm %[1]s'", name))
	}
	flags.image, flags.from = "", ""
	flags.disk = max(flags.disk, size(info.Spec.Disk)) // it may have been grown since the agent was configured
	if err := flags.buildTools(ctx, v); err != nil {
		return nil, err
	}
	return s, flags.update(ctx, v, s, nil)
}

// hasImage reports whether a session's image is the one that a name or a source stands for, as last built.
func hasImage(info host.Info, source string) bool {
	_, all, _ := storedImages() // without the list, the name decides
	return builtFrom(info.Spec.Image, source) && !slices.ContainsFunc(all, func(image host.Image) bool {
		return builtFrom(image.Name, source) && image.Digest != info.ImageDigest
	})
}

// builtFrom reports whether an image is the one named, or any build of that source.
func builtFrom(image, source string) bool {
	return image == source ||
		strings.HasPrefix(image, familyOf(source, false)) || strings.HasPrefix(image, familyOf(source, true))
}
