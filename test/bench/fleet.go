package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A benchFleet is the directory of a fleet with the nodes a and b, as test/fleet/up lays it out.
type benchFleet string

func (f benchFleet) socket(node string) string { return filepath.Join(string(f), node, "waxvm.sock") }

// fleets measures two fleets, which have 20,000 sleeping sessions and 2,000.
func fleets(ctx context.Context, b *bench) error {
	dir := filepath.Join(b.scratch, "fleets")
	defer os.RemoveAll(dir)
	large, small := benchFleet(dir+"/large"), benchFleet(dir+"/small")
	if err := errors.Join(b.fillVolume(ctx, large, 20_000), b.fillVolume(ctx, small, 2000)); err != nil {
		return err
	}
	stop, err := startFleets(ctx, large, small)
	if err != nil {
		return err
	}
	return errors.Join(timeRelayedCalls(ctx, b, small), timeScaling(ctx, b, large, small), stop())
}

// fillVolume gives a fleet's volume count sleeping sessions, in a project with quotas. One for each round has a disk of its own,
// and is called woken and a number. The others share one disk, by links.
func (b *bench) fillVolume(ctx context.Context, f benchFleet, count int) error {
	volume := filepath.Join(string(f), "volume")
	h, err := host.Open(host.Config{Dir: volume, Assets: b.assets})
	if err != nil {
		return err
	}
	defer h.Close()
	s, err := h.Create(ctx, "s0", host.Spec{Disk: 256 << 20})
	if err != nil {
		return err
	}
	if err := errors.Join(s.Wake(ctx), s.Sleep(ctx)); err != nil {
		return err
	}
	for round := range 1 + b.rounds {
		if _, err := s.Fork(ctx, host.SnapshotOptions{}, fmt.Sprint("woken", round)); err != nil {
			return err
		}
	}
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	original := filepath.Join(volume, "sessions/s0")
	record, err := os.ReadFile(original + "/session.json")
	for i := 1; i < count-1-b.rounds && err == nil; i++ {
		dir := filepath.Join(volume, fmt.Sprint("sessions/s", i))
		err = errors.Join(os.Mkdir(dir, 0o700), os.Link(original+"/disk.img", dir+"/disk.img"),
			os.WriteFile(dir+"/session.json", bytes.Replace(record, []byte(info.ID), []byte(strings.ToLower(rand.Text())), 1), 0o600))
	}
	return errors.Join(err, h.UpdateProject(ctx, "default", func(l *host.Limits) { l.Sessions, l.Disk = 2*count, 1<<50 }))
}

func startFleets(ctx context.Context, large, small benchFleet) (stop func() error, _ error) {
	up := exec.CommandContext(ctx, "sh", "-ec", `tools=$(test/fleet/tools); PATH=$tools:$PATH go run ./test/fleet/up -nodes 2 "$@"`, "up", string(large), string(small))
	up.Stderr = os.Stderr
	input, inputErr := up.StdinPipe()
	output, outputErr := up.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, up.Start()); err != nil {
		return nil, err
	}
	if !bufio.NewScanner(output).Scan() {
		return nil, fmt.Errorf("the fleets did not start: %w", up.Wait())
	}
	return func() error { return errors.Join(input.Close(), up.Wait()) }, nil
}

// timeRelayedCalls times `true` in one session: on the socket of the node that has it, and on the other node's.
func timeRelayedCalls(ctx context.Context, b *bench, f benchFleet) error {
	through := map[bool]side{} // by whether the node is the owner
	for _, node := range []string{"a", "b"} {
		h, err := host.Connect(f.socket(node))
		if err != nil {
			return err
		}
		defer h.Close()
		s, err := h.Session(ctx, "s0")
		if err != nil {
			return err
		}
		if err := s.Wake(ctx); err != nil {
			return err
		}
		defer func() { _ = s.Sleep(ctx) }() // if this fails, the VM ends with its node
		info, err := s.Info(ctx)
		if err != nil {
			return err
		}
		through[info.Node == node] = timing(func() error { return s.Command(ctx, trueProgram).Run() })
	}
	if len(through) != 2 {
		return errors.New("the session is not on exactly one of the two nodes")
	}
	times, err := alternate(b.rounds*callsPerRound, spaced(through[false], through[true])...)
	if err != nil {
		return err
	}
	b.record("fleet_call_ms", times[0], "`true` through a node that relays it to the session's owner")
	b.record("fleet_call_vs_local", times[0].over(times[1]), "over the same through the owner; target: at most 1.25")
	return nil
}

func timeScaling(ctx context.Context, b *bench, fleets ...benchFleet) error {
	var wakes, creates []side
	for _, f := range fleets {
		h, err := host.Connect(f.socket("a"))
		if err != nil {
			return err
		}
		defer h.Close()
		conn, err := grpc.NewClient("unix:"+f.socket("a"), append(rpc.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
		if err != nil {
			return err
		}
		defer conn.Close()
		wakes = append(wakes, wakeAndListPage(ctx, h, pb.NewSessionServiceClient(conn)))
		creates = append(creates, timing(func() error {
			_, err := h.Create(ctx, "new", host.Spec{Disk: 256 << 20})
			return errors.Join(err, h.Remove(ctx, "new"))
		}))
	}
	times, err := alternate(b.rounds, append(wakes, creates...)...)
	if err != nil {
		return err
	}
	b.record("fleet_20000_sessions_ms", times[0], "a call that wakes one of a fleet's 20,000 sleeping sessions, and a page of the list")
	b.record("fleet_10x_sessions", times[0].over(times[1]), "that, over the same with 2,000; target: at most 1.5")
	b.record("fleet_quota_10x_sessions", times[2].over(times[3]), "the same ratio for a create and a removal under quotas; 1 means that it doesn't grow")
	return nil
}

// wakeAndListPage returns a side that wakes another session each time, so that no node has it yet.
func wakeAndListPage(ctx context.Context, h *host.Host, sessions pb.SessionServiceClient) side {
	var s *host.Session
	round := -1
	return timing(func() (err error) {
		round++
		if s, err = h.Session(ctx, fmt.Sprint("woken", round)); err != nil {
			return err
		}
		page, err := sessions.ListSessions(ctx, &pb.ListSessionsRequest{})
		if err == nil && len(page.GetSessions()) != 500 {
			err = fmt.Errorf("a page has %d sessions", len(page.GetSessions()))
		}
		return errors.Join(err, s.Command(ctx, "true").Run())
	}).then(func() error {
		if s == nil {
			return nil
		}
		return s.Sleep(ctx)
	})
}
