package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/waxvm/waxvm/test/bench/internal/baseline"
)

// guestAgent starts qemu-guest-agent, and returns a side that runs a program through it and captures the output.
// The side polls for the result, since the agent offers no way to wait.
func (g *baselineGuest) guestAgent(ctx context.Context, program string) (side, error) {
	const anyCID = 1<<32 - 1
	if err := g.run(ctx, "/usr/sbin/qemu-ga", "--daemonize", "--statedir=/run", "--method=vsock-listen",
		fmt.Sprintf("--path=%d:%d", uint32(anyCID), baseline.PortAgent)); err != nil {
		return nil, err
	}
	conn, err := g.Dial(ctx, baseline.PortAgent)
	if err != nil {
		return nil, err
	}
	replies := json.NewDecoder(conn)
	return timing(func() error {
		var reply struct {
			Return struct {
				PID      int
				Exited   bool
				ExitCode *int
			}
			Error struct{ Desc string }
		}
		request := fmt.Sprintf(`{"execute":"guest-exec","arguments":{"path":%q,"capture-output":true}}`, program)
		for !reply.Return.Exited && reply.Error.Desc == "" {
			_, err := fmt.Fprintln(conn, request)
			if err := errors.Join(err, replies.Decode(&reply)); err != nil {
				return err
			}
			request = fmt.Sprintf(`{"execute":"guest-exec-status","arguments":{"pid":%d}}`, reply.Return.PID)
		}
		if code := reply.Return.ExitCode; code == nil || *code != 0 {
			return fmt.Errorf("qemu-guest-agent answered %+v", reply)
		}
		return nil
	}), nil
}
