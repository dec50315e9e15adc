//go:build linux

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// recoverDisk comes before a copy of a session that has no guest. If the session has crashed, its disk doesn't show
// which blocks hold deleted data until the journal has been replayed. The host parses no journal that a guest
// has written, so a VM does that. None of the tenant's code runs in it. The caller has the session's turn.
func (s *session) recoverDisk(ctx context.Context, stored state.Session) error {
	if !s.dir.DiskIsMounted() {
		return nil
	}
	if err := cmp.Or(s.dir.CheckDisk(), s.detachExports(ctx)); err != nil {
		return err
	}
	s.warn(s.dir.NoteCrash(s.dir.Crash())) // since the disk will no longer show it
	console, consoleStart, err := s.dir.OpenConsole()
	if err != nil {
		return err
	}
	defer console.Close()
	stored.Disk = 0 // any growth waits for a real boot
	vm, err := s.startCold(ctx, stored, "", console)
	if err != nil {
		return err
	}
	defer func() {
		vm.Kill()
		<-vm.Done()
	}()
	g, err := newGuest(vm)
	if err != nil {
		return err
	}
	defer g.conn.Close()
	go func() {
		<-vm.Done()
		g.conn.Close() // which ends the greeting
	}()
	g.conn.Connect()
	_, err = g.greet(ctx, &pb.BootRequest{RecoverOnly: true}, s.engine.config)
	if s.dir.DiskIsMounted() {
		err = cmp.Or(err, errors.New("the assets are older than this program"))
		return s.withConsole(fmt.Errorf("the session has crashed, and its disk could not be recovered for the copy: %w", err), consoleStart)
	}
	return nil
}
