package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// countingQEMU is a script that runs QEMU with a clock that ticks once for each of the guest's instructions, and with
// the control socket countSocket in the VM's directory. The time stamp counter then runs at 1 GHz, and not at the
// host's rate.
const countingQEMU = `#!/bin/bash
shopt -s extglob
exec %q "${@/tsc_early_khz=+([0-9])/tsc_early_khz=1000000}" -icount shift=0,sleep=on -qmp unix:` + countSocket + `,server=on,wait=off
`

const countSocket = "count.sock"

// callWork counts the instructions that a guest runs for a call. Load on the host does not change those.
func callWork(ctx context.Context, b *bench) error {
	return b.withCountingHost(ctx, func(counting *bench) error {
		return counting.withPair(ctx, func(s *host.Session, g *baselineGuest) error {
			dir, err := counting.sessionFile(s, "vm")
			if err != nil {
				return err
			}
			ours, err := dialCounter(dir)
			if err != nil {
				return err
			}
			defer ours.Close()
			if err := g.run(ctx); err != nil { // waits for the plain guest's boot
				return err
			}
			plain, err := dialCounter(filepath.Dir(g.VM.Socket))
			if err != nil {
				return err
			}
			defer plain.Close()
			counts, err := alternate(b.rounds,
				ours.counting(func() error { return s.Command(ctx, trueProgram).Run() }),
				plain.counting(func() error { return g.run(ctx, trueProgram) }),
				ours.counting(func() error {
					cmd := s.Command(ctx, "true")
					cmd.Shell = "main"
					return cmd.Run()
				}),
				plain.counting(func() error { return g.run(ctx, "/bin/bash", "-c", "true") }),
				ours.counting(func() error { return s.Command(ctx, "/bin/bash", "-c", "true").Run() }))
			if err != nil {
				return err
			}
			call, floor, shell, bash := counts[0], counts[1], counts[2], counts[3]
			b.record("call_work_millions", call, "the guest's instructions for `true`, and for all that follows it")
			b.record("call_work_floor_millions", floor, "the same in a plain guest")
			b.record("call_work_vs_floor", call.over(floor), "target: at most 1.6")
			b.record("shell_work_millions", shell, "the same for `true` in a named shell")
			b.record("shell_work_floor_millions", bash, "the same for `bash -c true` in a plain guest")
			b.record("shell_work_vs_floor", shell.over(bash), "target: at most 1.5")
			b.record("bash_work_vs_floor", counts[4].over(bash), "a call of `bash -c true`, with no named shell, over that")
			return nil
		})
	})
}

// withCountingHost calls use with a copy of b whose guests, plain ones too, run in countingQEMU.
func (b *bench) withCountingHost(ctx context.Context, use func(*bench) error) (err error) {
	qemu := cmp.Or(os.Getenv("WAXVM_QEMU"), map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH])
	script := filepath.Join(b.scratch, "counting-qemu")
	if err := os.WriteFile(script, fmt.Appendf(nil, countingQEMU, qemu), 0o755); err != nil {
		return err
	}
	counting := *b
	counting.host, err = host.Open(host.Config{
		Dir: b.stateDir(), Assets: b.assets, Throwaway: true, Egress: fixture.Gateway(), VMM: "qemu", Accel: "tcg", Jail: "off", QEMU: script,
		Blanks: "off", // a plain guest copies the VM of a true boot
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, counting.host.Close()) }()
	if err := counting.withSession(ctx, func(s *host.Session) error { return counting.inspectVM(ctx, s) }); err != nil {
		return err
	}
	return use(&counting)
}

// A counter is a connection to the control socket of a countingQEMU.
type counter struct {
	net.Conn
	messages *json.Decoder
}

func dialCounter(vmDir string) (counter, error) {
	conn, err := net.Dial("unix", filepath.Join(vmDir, countSocket))
	if err != nil {
		return counter{}, err
	}
	c := counter{conn, json.NewDecoder(conn)}
	if _, err = c.execute("qmp_capabilities"); err != nil {
		conn.Close()
	}
	return c, err
}

// execute runs a QMP command, and returns the count of instructions in its reply, if there is one.
func (c counter) execute(command string) (int64, error) {
	if _, err := fmt.Fprintf(c, `{"execute":%q}`, command); err != nil {
		return 0, err
	}
	for {
		var message struct {
			Return *struct{ Icount int64 }
			Error  *struct{ Desc string }
		}
		switch err := c.messages.Decode(&message); {
		case err != nil:
			return 0, err
		case message.Error != nil:
			return 0, fmt.Errorf("%s: %s", command, message.Error.Desc)
		case message.Return != nil: // all else is a greeting or an event
			return message.Return.Icount, nil
		}
	}
}

// counting returns a side that makes several calls, each followed by callGap, and reports the mean count of
// instructions. An instruction counts as a nanosecond, so a millisecond stands for a million.
func (c counter) counting(call func() error) side {
	return func() (time.Duration, error) {
		before, err := c.execute("query-replay")
		for i := 0; i < callsPerRound && err == nil; i++ {
			err = call()
			time.Sleep(callGap)
		}
		after, afterErr := c.execute("query-replay")
		return time.Duration(after-before) / callsPerRound, errors.Join(err, afterErr)
	}
}
