package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/protocol"
)

func cpCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		user    string
		options host.CopyOptions
	)
	cmd := &cobra.Command{
		Use:        "cp [NAME:]SOURCE [NAME:]TARGET",
		SuggestFor: []string{"copy", "upload", "download"},
		Short:      "Copy files into, out of or between sessions",
		Long: `Cp copies a file or a directory. Write a path in a session as NAME:PATH. As with
cp -r, the copy goes into TARGET if that is a directory, and is otherwise named
TARGET. A SOURCE that ends in /. stands for its contents.

Permissions and times are kept, and links inside a directory are copied as
links. A copy to this machine applies your umask. It also skips any .git that
exists in TARGET, because git would run the hooks that the guest put there.

A relative path in a session starts at its working directory, by default /.
Write a local path that has a colon as ./a:b. In place of a local file, - is
stdin or stdout.`,
		Example: `  waxvm cp ./app dev:/root
  waxvm cp --gitignore --exclude .git --exclude '*.mp4' ./app dev:/srv
  waxvm cp dev:/root/app/dist/. ./public
  waxvm cp dev:/etc/os-release -
  echo hello | waxvm cp -u agent - dev:/home/agent/greeting`,
		Args:              arguments("SOURCE", "TARGET"),
		ValidArgsFunction: positional(completeLocations, completeLocations),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, to := parseLocation(args[0]), parseLocation(args[1])
			if from.name == "" && to.name == "" {
				return usageError(cmd, errors.New("neither path is in a session: write one as NAME:PATH"))
			}
			if from.path == "" {
				return usageError(cmd, errors.New("SOURCE has no path; write . for the working directory"))
			}
			if to.name != "" {
				to.path = cmp.Or(to.path, ".")
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
				if err := from.open(ctx, log, h, user); err != nil {
					return err
				}
				if err := to.open(ctx, log, h, user); err != nil {
					return err
				}
				if err := copyBetween(cmd, log, from, to, options); err != nil {
					return fmt.Errorf("copy %s to %s: %w", args[0], args[1], err)
				}
				return nil
			})
		},
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "read and write the guest's files as `USER[:GROUP]` (default the session's, the image's, or root)")
	cmd.Flags().BoolVar(&options.OverwriteGit, "overwrite-git", false, "let a copy to this machine write into an existing .git, hooks included")
	cmd.Flags().StringArrayVar(&options.Exclude, "exclude", nil, "leave out what matches `GLOB`, written as in .gitignore (repeatable)")
	cmd.Flags().BoolVar(&options.GitIgnore, "gitignore", false, "leave out what git ignores; tracked files and .git are still copied")
	return cmd
}

// A location is an argument of cp: a path in the named session, or on this machine if the name is empty.
type location struct {
	name, path string
	session    *host.Session // set by open
}

var standardStream = location{path: "-"}

// parseLocation parses [NAME:]PATH. On Windows, one letter before the colon is a drive.
func parseLocation(arg string) location {
	if name, path, ok := strings.Cut(arg, ":"); ok && filepath.VolumeName(arg) == "" && protocol.CheckName("session", name) == nil {
		return location{name: name, path: path}
	}
	return location{path: arg}
}

// open wakes the location's session, if it has one, and sets the user who reads or writes there.
func (p *location) open(ctx context.Context, log *stderrlog.Logger, h *host.Host, user string) error {
	if p.name == "" {
		return nil
	}
	s, err := h.Session(ctx, p.name)
	if err != nil {
		return err
	}
	p.session = s.As(user)
	return wakeWithStatus(ctx, log, s)
}

func copyBetween(cmd *cobra.Command, log *stderrlog.Logger, from, to location, options host.CopyOptions) error {
	ctx := cmd.Context()
	switch {
	case from == standardStream:
		return to.session.WriteFileFrom(ctx, to.path, interrupt.NewReader(ctx, os.Stdin), 0o644)
	case to == standardStream:
		file, err := from.session.Open(ctx, from.path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(cmd.OutOrStdout(), file)
		return err
	}
	return log.WithProgress("copying", func(progress *stderrlog.Progress) error {
		options.Progress = func(p host.CopyProgress) {
			switch {
			case !p.Skipped:
				progress.Report(fmt.Sprintf("%d/%d files", p.Files, p.TotalFiles), p.Bytes, p.TotalBytes)
			case p.Reason == host.SkipSpecial:
				log.Warnf("%s", describeSkip(p))
			default: // data is missing from the copy, which even -q must not hide
				log.Print(describeSkip(p))
			}
		}
		if err := copyTree(ctx, from, to, options); err != nil {
			return err
		}
		progress.Complete()
		return nil
	})
}

func copyTree(ctx context.Context, from, to location, options host.CopyOptions) error {
	switch {
	case from.session == nil:
		return to.session.Upload(ctx, from.path, to.path, options)
	case to.session == nil:
		return from.session.Download(ctx, from.path, to.path, options)
	}
	return to.session.CopyFrom(ctx, from.session, from.path, to.path, options)
}

func describeSkip(p host.CopyProgress) string {
	text := fmt.Sprintf("skipped %s: %s", printable.Line(p.Path), p.Reason)
	if p.Reason == host.SkipGit {
		text += "; with --overwrite-git it is copied, and git here runs the guest's hooks"
	}
	return text
}
