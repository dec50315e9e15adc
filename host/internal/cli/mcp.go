package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
	"github.com/waxvm/waxvm/host/internal/mcpserver"
)

func mcpCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		flags     specFlags
		dir, jail string
	)
	cmd := &cobra.Command{
		Use:   "mcp [NAME]",
		Short: "Give a coding agent a session, as an MCP server",
		Long: `Mcp is a Model Context Protocol server, through which a coding agent works in a
session. Put the command in the agent's configuration: the agent starts it, and
speaks to it on stdin and stdout.

The agent gets tools to run bash, and to read, write and edit files. On a
desktop image it can also see and drive the screen. With --checkpoints, it can
diff and undo its changes. 'waxvm logs NAME' shows each use of a tool.

If the session NAME doesn't exist, mcp creates it. Otherwise mcp applies the
flags as update does, but the session keeps its image. Access that the network
flags add is removed when mcp is next started without them. Without a NAME, the
agent gets a throwaway VM, which is deleted when the agent disconnects.`,
		Example: `  claude mcp add waxvm -- waxvm mcp dev
  waxvm mcp dev --memory 2G --allow pypi.org --allow files.pythonhosted.org
  waxvm mcp box --image stock:desktop`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return arguments("NAME")(cmd, args)
		},
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := overrideEnvironment(dir, jail); err != nil {
				return usageError(cmd, err)
			}
			if len(args) == 0 {
				flags.onIdle = pauseByDefault(flags.onIdle)
				return withoutSession(withThrowaway(cmd, log, &flags, func(ctx context.Context, s *host.Session) error {
					return serveMCP(ctx, log, s, true)
				}))
			}
			if err := flags.prepare(cmd); err != nil {
				return err
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
				s, err := createOrUpdate(cmd, log, h, args[0], &flags)
				if err == nil && jailRequired() {
					err = wake(ctx, log, s) // the jail can be checked only on a running VM
				}
				if err != nil {
					return err
				}
				return serveMCP(ctx, log, s, false)
			})
		},
	}
	flags.register(cmd.Flags())
	flags.egress.Temporary = true
	cmd.Flag("on-idle").Usage = "stop an idle VM by `ACTION`: sleep ends its processes, and pause keeps them (default pause, for a new session)"
	cmd.Flag("idle").Usage = "stop the VM after `DURATION` without use, or never (default 5m; without a NAME, never)"
	addDirAndJail(cmd, &dir, &jail)
	return cmd
}

func pauseByDefault(given flagtype.OnIdle) flagtype.OnIdle {
	return cmp.Or(given, flagtype.OnIdle(host.Paused))
}

func serveMCP(ctx context.Context, log *stderrlog.Logger, s *host.Session, throwaway bool) error {
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	if terminal.Is(os.Stdin) {
		log.Warnf("waiting for an MCP client on stdin; this command belongs in an agent's configuration")
	}
	return mcpserver.Serve(ctx, s, mcpserver.Options{
		Version: assets.Version(), Desktop: info.HasDisplay, Throwaway: throwaway,
	})
}

// createOrUpdate creates the session from the flags. If it exists, it applies the flags that an update can apply.
func createOrUpdate(cmd *cobra.Command, log *stderrlog.Logger, h *host.Host, name string, flags *specFlags) (*host.Session, error) {
	ctx := cmd.Context()
	s, err := h.Session(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := flags.buildImages(cmd, log); err != nil {
			return nil, err
		}
		fresh := *flags
		fresh.onIdle = pauseByDefault(flags.onIdle)
		s, err = fresh.create(ctx, log, h, name)
		if !errors.Is(err, fs.ErrExist) {
			return s, err
		}
		s, err = h.Session(ctx, name) // another process created it first
	}
	if err != nil {
		return nil, err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return nil, err
	}
	otherImage := flags.image != "" && !hasImage(h, info, flags.image)
	otherSnapshot := flags.from != "" && flags.from != info.Spec.From
	if otherImage || otherSnapshot {
		log.Warnf("%s exists, and keeps its image and disk; for others, give a new NAME or run 'waxvm rm %[1]s'", name)
	}
	flags.image, flags.from = "", ""
	// The disk may have been enlarged since the agent was configured, and asking to shrink it would fail.
	flags.disk = max(flags.disk, flagtype.Size(info.Spec.Disk))
	if err := flags.buildImages(cmd, log); err != nil {
		return nil, err
	}
	err = flags.update(ctx, log, s, nil, nil)
	if errors.Is(err, fs.ErrPermission) && !anyFlagGiven(cmd, "dir", "jail") { // a session's key can't update, and nothing asks it to
		err = nil
	}
	return s, err
}

// hasImage reports whether a session runs the latest build of source, which may also be an image's name.
func hasImage(h *host.Host, info host.Info, source string) bool {
	all, _ := h.Images().List() // if the store can't be read, compare only the name
	return builtFrom(info.Spec.Image, source) && !slices.ContainsFunc(all, func(image host.Image) bool {
		return builtFrom(image.Name, source) && image.Digest != info.ImageDigest
	})
}

// builtFrom reports whether an image's name is source, or is that of some build of source.
func builtFrom(image, source string) bool {
	return image == source ||
		strings.HasPrefix(image, namePrefix(source, false)) || strings.HasPrefix(image, namePrefix(source, true))
}
