//go:build linux

package tenantns

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// An outputPipe is a pipe for stdout or stderr.
type outputPipe struct {
	read  *os.File
	write int
}

// outputPipes creates outputPipes. It makes the next call's two while no call is waiting for them.
type outputPipes struct {
	mu    sync.Mutex
	spare []outputPipe
}

func newOutputPipe() (outputPipe, error) {
	read, write, err := pipe()
	if err != nil {
		return outputPipe{}, err
	}
	return outputPipe{nonblocking(read), write}, nil
}

func (ps *outputPipes) take() (outputPipe, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	last := len(ps.spare) - 1
	if last < 0 {
		return newOutputPipe()
	}
	p := ps.spare[last]
	ps.spare = ps.spare[:last]
	return p, nil
}

func (ps *outputPipes) refill() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for len(ps.spare) < 2 {
		p, err := newOutputPipe()
		if err != nil {
			return // take will report it
		}
		ps.spare = append(ps.spare, p)
	}
}

// sparePipes belong to no set, since nothing of the tenant's has touched them.
var sparePipes outputPipes

// openStreams creates the pipes that a program needs, and returns the program's ends. The caller must close the first.
//
// The Process holds the other two until it is released. So the init is woken only by the program's exit, and not also by
// the end of each stream.
func (p *Process) openStreams(emptyStdin, mergeStderr bool) (theirs [3]int, _ error) {
	stdout, err := sparePipes.take()
	if err != nil {
		return theirs, err
	}
	p.Stdout, p.writeEnds = stdout.read, []int{stdout.write}
	stderr := stdout
	if !mergeStderr {
		if stderr, err = sparePipes.take(); err != nil {
			return theirs, err
		}
		p.Stderr, p.writeEnds = stderr.read, append(p.writeEnds, stderr.write)
	}
	read, write, err := pipe()
	if err != nil {
		return theirs, err
	}
	if emptyStdin {
		unix.Close(write)
	} else {
		EnlargePipe(write)
		p.Stdin = nonblocking(write)
	}
	return [3]int{read, stdout.write, stderr.write}, nil
}
