package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/proto/protocol"
)

func keyCommand(log *stderrlog.Logger) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:   "key",
		Short: "Create, list and revoke keys for clients on the network",
		Long: `A key lets a client on the network use one project, or one session. The client
sets WAXVM_KEY to the key, and WAXVM_HOST to the URL of a daemon that runs with
'waxvm serve --listen'.`,
		Example: "  waxvm key create --project search --name laptop --expires 30d",
	}, keyCreateCommand(log), keyLsCommand(log), keyRmCommand(log))
}

func keyCreateCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		key      host.Key
		lifetime flagtype.Duration
		forE2B   bool
	)
	cmd := &cobra.Command{
		Use:   "create --project PROJECT",
		Short: "Create a key, and print it",
		Long: `Create prints a new key, for a client's WAXVM_KEY. The host keeps only a hash of
the key, so it can't be shown again.

A key with --session can use that session, but can't change its settings or see
any other session.`,
		Example: `  waxvm key create --project search --name ci
  waxvm key create --project search --session chat-42 --expires 8h`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case key.Project == "":
				return usageError(cmd, errors.New("no --project given; 'waxvm project ls' lists them"))
			case lifetime == 0 && cmd.Flags().Changed("expires"):
				return usageError(cmd, errors.New("--expires is zero; give a time such as 8h, or never"))
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
				if lifetime > 0 {
					key.Expires = time.Now().Add(time.Duration(lifetime))
				}
				secret, err := h.CreateKey(ctx, key)
				if forE2B {
					secret = strings.Replace(secret, protocol.KeyPrefix, protocol.E2BKeyPrefix, 1)
				}
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
				}
				return err
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&key.Project, "project", "", "let the key act in `PROJECT` (required)")
	cmd.Flags().StringVar(&key.Session, "session", "", "let the key reach only the session `NAME`")
	cmd.Flags().StringVar(&key.Name, "name", "", "call the key `KEY` in the daemon's log, and in key ls and key rm (default the project's or session's name, and random letters)")
	cmd.Flags().Var(&lifetime, "expires", "revoke the key after `DURATION`, such as 8h or 30d (default never)")
	cmd.Flags().BoolVar(&forE2B, "e2b", false, "print the key in the form that E2B's SDKs need in E2B_API_KEY; that works in WAXVM_KEY too")
	return cmd
}

func keyLsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the keys by name",
		Example: `  waxvm key ls --json | jq -r '.[] | select(.project == "search") | .name'`,
		Args:    noArguments,
	}
	return keyListing.bind(cmd, func([]string) ([]host.Key, error) { return fromHost(cmd, log, (*host.Host).Keys) })
}

var keyListing = listing[host.Key, report.Key]{
	headers: []string{"NAME", "PROJECT", "SESSION", "CREATED", "EXPIRES"},
	row: func(k host.Key) []string {
		expires := formatTime(k.Expires)
		if k.Expires.IsZero() {
			expires = "never"
		} else if time.Now().After(k.Expires) {
			expires = "expired"
		}
		return []string{k.Name, k.Project, cmp.Or(k.Session, "-"), formatTime(k.Created), expires}
	},
	report: report.NewKey,
}

func keyRmCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachName(log, "removing", &cobra.Command{
		Use:        "rm KEY...",
		SuggestFor: []string{"revoke"},
		Short:      "Revoke a key",
		Long: `Rm revokes a key by the name that 'waxvm key ls' shows, and closes its
connections. Services and calls with an ID keep running.`,
		Example:           "  waxvm key rm laptop",
		Args:              arguments("KEY..."),
		ValidArgsFunction: completeKeys,
	}, func(ctx context.Context, h *host.Host, name string) error { return h.RemoveKey(ctx, name) })
}
