package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// withThrowaway calls use with a new session, which is deleted afterwards.
// Unless it belongs to a remote host or another project, the session runs in this process, without a daemon.
func withThrowaway(cmd *cobra.Command, log *stderrlog.Logger, flags *specFlags, use func(context.Context, *host.Session) error) (err error) {
	if err := flags.prepare(cmd); err != nil {
		return err
	}
	if !flags.set.Changed("idle") {
		flags.idle = flagtype.Never
	}
	create := func(h *host.Host, name string) (*host.Session, error) {
		if err := flags.buildImages(cmd, log); err != nil {
			return nil, err
		}
		return flags.create(cmd.Context(), log, h, name)
	}
	if !usesStateDir() {
		return withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
			session, err := create(h, "")
			if err != nil {
				return err
			}
			defer removeThrowaway(ctx, log, h, session)
			return use(ctx, session)
		})
	}

	h, err := host.Open(host.Config{Throwaway: true, Egress: egress.New(egress.Config{}), Logger: log.Slog()})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(h.Close(), err) }()
	session, err := create(h, "waxvm")
	if err != nil {
		return err
	}
	return use(cmd.Context(), session)
}

// removeThrowaway doesn't wait long, and doesn't fail the command, because the host would remove the session by itself.
func removeThrowaway(ctx context.Context, log *stderrlog.Logger, h *host.Host, session *host.Session) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := h.Remove(ctx, session.Name()); err != nil {
		log.Warnf("%v; the host removes it within 10 minutes", err)
	}
}
