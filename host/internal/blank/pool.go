//go:build linux

package blank

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/tasks"
)

// A Pool keeps some blank VMs running, in memory that no session needs. They are called warm.
//
// It follows demand. Each session that starts asks for a VM of its own project and size, and when the pool
// is full, that VM replaces the oldest.
type Pool struct {
	Capacity int
	Memory   *admission.Memory
	Tasks    *tasks.Group
	Logger   *slog.Logger

	mu      sync.Mutex
	warm    []*warmVM // oldest first
	wanted  []kind    // the VMs to start, at most Capacity
	filling bool
}

// A kind says which sessions a VM can serve.
type kind struct {
	source *Source
	size   Size
}

type warmVM struct {
	*VM
	kind
	origin  state.Origin
	release func() // frees the VM's borrowed memory, once it has left the pool
}

// Len returns the number of VMs that are ready.
func (p *Pool) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.warm)
}

// Take removes a VM of a project and size from the pool, or returns nil if there is none with that boot image.
// The caller must have reserved the VM's memory, and must assign the VM to a session.
func (p *Pool) Take(source *Source, size Size, bootImage string) *VM {
	if p.Len() == 0 {
		return nil
	}
	origin := source.origin(bootImage)
	p.discardAll(func(w *warmVM) bool { return w.source == source && w.origin != origin })
	w := p.remove(func(w *warmVM) bool { return w.kind == kind{source, size} && w.origin == origin })
	if w == nil {
		return nil
	}
	w.release()
	return w.VM
}

// remove takes the oldest VM that matches out of the pool, or returns nil.
func (p *Pool) remove(matches func(*warmVM) bool) *warmVM {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.warm, matches)
	if i < 0 {
		return nil
	}
	w := p.warm[i]
	p.warm = slices.Delete(p.warm, i, i+1)
	return w
}

func (p *Pool) discardAll(matches func(*warmVM) bool) {
	for w := p.remove(matches); w != nil; w = p.remove(matches) {
		w.discard()
	}
}

func (w *warmVM) discard() {
	w.Discard()
	w.release()
}

// Forget kills the VMs of a project that has been removed, and starts no more.
func (p *Pool) Forget(source *Source) {
	source.forgotten.Store(true)
	p.discardAll(func(w *warmVM) bool { return w.source == source })
}

// Refill starts a VM of a project and size in the background, and then more of them until the pool is full.
// The caller must be a task.
func (p *Pool) Refill(source *Source, size Size) {
	if p.Capacity <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = append(p.wanted[max(0, len(p.wanted)+1-p.Capacity):], kind{source, size})
	if !p.filling {
		p.filling = true
		p.Tasks.Go(p.fill)
	}
}

// fill starts one VM at a time, so that the sessions keep the other CPUs.
func (p *Pool) fill() {
	ctx := p.Tasks.Context()
	var last kind // the zero kind once a start has failed
	for {
		next, ok := p.next(last)
		if !ok {
			return
		}
		last = kind{}
		if next.source.forgotten.Load() {
			continue
		}
		if p.Len() >= p.Capacity {
			oldest := p.remove(func(w *warmVM) bool { return w.kind != next })
			if oldest == nil {
				continue
			}
			oldest.discard()
		}
		switch added, err := p.add(ctx, next); {
		case added:
			last = next
		case err != nil:
			p.Logger.Warn("can't start a warm VM", "error", err)
		}
	}
}

// next returns the kind of VM to start after one of the kind last. If there is none to start, the pool stops filling.
func (p *Pool) next(last kind) (_ kind, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.wanted) > 0 {
		last, p.wanted = p.wanted[0], p.wanted[1:]
	} else if len(p.warm) >= p.Capacity {
		last = kind{}
	}
	p.filling = last != kind{} && p.Tasks.Err() == nil
	return last, p.filling
}

// add starts a VM, unless the sessions need the memory.
func (p *Pool) add(ctx context.Context, k kind) (added bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	released := make(chan struct{})
	lease := p.Memory.Borrow(k.size.Memory, func() {
		cancel()
		<-released
	})
	if lease == nil {
		cancel()
		return false, nil
	}
	release := func() {
		lease.Release()
		cancel()
		close(released)
	}
	w, err := k.start(ctx)
	if err != nil {
		defer release()
		if ctx.Err() != nil { // it was evicted, or the host is closing
			return false, nil
		}
		return false, err
	}
	w.release = release
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm = append(p.warm, w)
	if k.source.forgotten.Load() { // while the VM was starting
		cancel()
	}
	p.Tasks.Go(func() {
		select {
		case <-w.Done():
		case <-ctx.Done():
		}
		p.discardAll(func(other *warmVM) bool { return other == w })
	})
	return true, nil
}

func (k kind) start(ctx context.Context) (*warmVM, error) {
	pins := k.source.Store.Images.NewPins()
	defer pins.Release()
	bootImage, err := pins.Asset(ctx, images.BootAsset, k.source.BootImage)
	if err != nil {
		return nil, err
	}
	w := &warmVM{kind: k, origin: k.source.origin(bootImage)}
	w.VM, err = k.source.start(ctx, k.size, w.origin, false)
	return w, err
}
