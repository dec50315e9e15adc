package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/protocol"
)

func cpCommand(v *voice) *cobra.Command {
	var (
		user    string
		options host.CopyOptions
	)
	cmd := &cobra.Command{
		Use:        "cp [NAME:]SOURCE [NAME:]TARGET",
		SuggestFor: []string{"copy", "upload", "download"},
		Short:      "Copy a file or a tree into or out of a session",
		Long: `Cp copies as cp -r does: into TARGET if that is a directory, and otherwise as TARGET.
A SOURCE that ends in /. stands for its contents. Permissions and times are kept, and
links inside a tree are copied as links. A download applies your umask, and skips a .git
that TARGET has already.

A guest's relative path starts at its image's working directory, by default /. Write a
local path that has a colon as ./a:b. In place of a local file, - is stdin or stdout.`,
		Example: `  waxvm cp ./app dev:/root
  waxvm cp dev:/root/app/dist/. ./public
  waxvm cp dev:/etc/os-release -
  echo hello | waxvm cp -u agent - dev:/home/agent/greeting`,
		Args:              arguments("SOURCE", "TARGET"),
		ValidArgsFunction: inOrder(completePlaces, completePlaces),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, to := placeOf(args[0]), placeOf(args[1])
			if from.name == "" && to.name == "" {
				return usageError(cmd, errors.New("neither path is in a session: write one as NAME:PATH"))
			}
			if from.path == "" {
				return usageError(cmd, errors.New("SOURCE has no path; write . for the working directory"))
			}
			if to.name != "" {
				to.path = cmp.Or(to.path, ".")
			}
			return withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
				if err := from.open(ctx, v, h, user); err != nil {
					return err
				}
				if err := to.open(ctx, v, h, user); err != nil {
					return err
				}
				if err := copyBetween(cmd, v, from, to, options); err != nil {
					return fmt.Errorf("copy %s to %s: %w", args[0], args[1], err)
				}
				return nil
			})
		},
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "read and write the guest's files as `USER[:GROUP]` (default root, or the image's)")
	cmd.Flags().BoolVar(&options.OverwriteGit, "overwrite-git", false, "let a download write in a .git that TARGET has already, hooks included")
	return cmd
}

// A place is a path in a session, or on this machine if it has no name.
type place struct {
	name, path string
	session    *host.Session // set by open
}

var standardStream = place{path: "-"}

func placeOf(arg string) place {
	if name, path, ok := strings.Cut(arg, ":"); ok && protocol.CheckName("session", name) == nil {
		return place{name: name, path: path}
	}
	return place{path: arg}
}

func (p *place) open(ctx context.Context, v *voice, h *host.Host, user string) error {
	if p.name == "" {
		return nil
	}
	s, err := h.Session(ctx, p.name)
	if err != nil {
		return err
	}
	p.session = s.As(user)
	return v.waiting("waking "+p.name, func() error { return wake(ctx, v, s) })
}

func copyBetween(cmd *cobra.Command, v *voice, from, to place, options host.CopyOptions) error {
	ctx := cmd.Context()
	switch {
	case from == standardStream:
		return to.session.WriteFileFrom(ctx, to.path, inputFrom(ctx, os.Stdin), 0o644)
	case to == standardStream:
		file, err := from.session.Open(ctx, from.path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(cmd.OutOrStdout(), file)
		return err
	}
	return v.copying(func(report func(host.CopyProgress)) error {
		options.Progress = func(p host.CopyProgress) {
			switch {
			case !p.Skipped:
				report(p)
			case p.Reason == host.SkipSpecial:
				v.warn(describeSkip(p))
			default: // data is missing from the copy, which even -q must not hide
				v.say(describeSkip(p))
			}
		}
		switch {
		case from.session == nil:
			return to.session.Upload(ctx, from.path, to.path, options)
		case to.session == nil:
			return from.session.Download(ctx, from.path, to.path, options)
		}
		return to.session.CopyFrom(ctx, from.session, from.path, to.path, options)
	})
}

func describeSkip(p host.CopyProgress) string {
	text := fmt.Sprintf("skipped %s: %s", printable.Line(p.Path), p.Reason)
	if p.Reason == host.SkipGit {
		text += "; with --overwrite-git it is copied, and git here runs the guest's hooks"
	}
	return text
}
