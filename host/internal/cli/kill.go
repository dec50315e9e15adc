package cli

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func killCommand(v *voice) *cobra.Command {
	var signal signalFlag
	cmd := &cobra.Command{
		Use:   "kill NAME ID",
		Short: "Kill or signal a call with an ID, or stop a service",
		Long: `Kill kills every process of a call, even those that it left running when it ended, and
returns once they are gone. A service that is killed is not started again.
Any other signal goes to the call's process group, which for a turn is the harness's.`,
		Example: `  waxvm kill dev build-7
  waxvm kill dev web --signal HUP`,
		Args:              arguments("NAME", "ID"),
		ValidArgsFunction: inOrder(completeSessions, completeIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withGuest(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				if signal == 0 {
					return s.Kill(ctx, args[1])
				}
				return s.Signal(ctx, args[1], syscall.Signal(signal))
			})
		},
	}
	cmd.Flags().VarP(&signal, "signal", "s", "send `SIGNAL`, by name or number (default KILL)")
	return cmd
}

// A signalFlag takes a Linux signal.
type signalFlag syscall.Signal

func (s *signalFlag) Type() string   { return "signal" }
func (s *signalFlag) String() string { return strconv.Itoa(int(*s)) }

func (s *signalFlag) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		n = int(signalNamed("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")))
	}
	if n < 1 || n > 64 {
		return errors.New("write a signal such as TERM or SIGHUP, or a number from 1 to 64")
	}
	*s = signalFlag(n)
	return nil
}
