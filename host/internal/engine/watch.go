//go:build linux

package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// watch makes vm the session's guest until it exits or the engine closes.
func (s *session) watch(vm *vmm.VM, consoleStart int64) (*guest, error) {
	g, err := newGuest(vm)
	if err != nil {
		vm.Kill()
		<-vm.Done()
		return nil, err
	}
	s.mu.Lock()
	s.guest = g
	s.mu.Unlock()

	e := s.engine
	e.work.Go(func() {
		if err := g.stayConnected(e.config.BootTimeout); err != nil {
			s.mu.Lock()
			g.end(err)
			s.mu.Unlock()
			g.Kill()
		}
	})
	e.work.Go(func() {
		defer close(g.gone)
		defer g.conn.Close()
		exited := s.tend(g)
		if !exited {
			s.letGo(g)
		}
		s.part(g, exited, consoleStart)
	})
	return g, nil
}

// part leaves the session without its guest, and notes why.
func (s *session) part(g *guest, exited bool, consoleStart int64) {
	s.saveUsage(g)
	shutDown, died := exited && !s.dir.DiskIsMounted(), s.withConsole(errVMDied, consoleStart)
	s.mu.Lock()
	defer s.mu.Unlock()
	if shutDown && g.ready {
		g.end(sleeping("its guest shut down by itself"))
	}
	s.guest, s.lastEnd = nil, cmp.Or(g.ending, died)
	if exited && g.woke && isCrash(s.lastEnd) {
		s.warn(s.dir.NoteCrash(s.lastEnd.Error()))
	}
	if s.idle != nil {
		s.idle.Stop()
	}
	if exited && g.woke {
		s.emitEnd(s.lastEnd)
	}
}

// tend does a guest's chores. It returns true once its VM has exited, and false if the engine closes first.
func (s *session) tend(g *guest) bool {
	const ticksPerSave = 60
	clock := clockWatch{last: time.Now()}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for tick, overdue := 1, false; ; tick++ {
		select {
		case <-g.Done():
			return true
		case <-s.engine.life.Done():
			return false
		case <-ticker.C:
		}
		if clock.due(time.Now()) {
			s.engine.work.Go(func() { g.setClock(s.engine.life) })
		}
		s.dir.TrimConsole()
		if tick%ticksPerSave == 0 {
			s.saveUsage(g)
		}
		s.mu.Lock()
		limit := s.maxAwake
		due := g.woke && limit > 0 && time.Since(g.Started) >= limit
		s.mu.Unlock()
		if due && !overdue {
			overdue = true
			go s.endStay(g, limit)
		}
	}
}

// endStay puts a guest to sleep, busy or not.
func (s *session) endStay(g *guest, limit time.Duration) {
	_ = s.inTurn(s.engine.life, func() error {
		if s.readyGuest() == g {
			s.warn(s.stop(sleeping(fmt.Sprint("it had been awake for its limit of ", limit))))
		}
		return nil
	})
}

// letGo leaves a VM to the next host, unless it is throwaway.
func (s *session) letGo(g *guest) {
	g.awaitSave()
	if s.engine.config.Throwaway {
		g.Kill()
		<-g.Done()
	}
	g.Release()
}
