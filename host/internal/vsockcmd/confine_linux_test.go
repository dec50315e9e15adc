package vsockcmd

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const confinedEnv = "WAXVM_TEST_CONFINED"

func TestMain(m *testing.M) {
	if os.Getenv(confinedEnv) == "" {
		os.Exit(m.Run())
	}
	parent := os.Getppid()
	if err := confine(); err != nil {
		fmt.Println(err)
	}
	var threads sync.WaitGroup
	for range 16 {
		threads.Go(runtime.LockOSThread) // a goroutine that exits while locked ends its thread, so the runtime must start new ones
	}
	threads.Wait()
	_, openErr := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	_, socketErr := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	_, ownErr := unix.FcntlInt(1, unix.F_SETOWN, parent)
	for i, err := range []error{openErr, socketErr, ownErr, unix.Kill(parent, 0), unix.Tgkill(parent, parent, 0), unix.Exec("/bin/true", nil, nil)} {
		if !errors.Is(err, unix.EPERM) {
			fmt.Printf("attempt %d gave %v\n", i, err)
		}
	}
	fmt.Print("confined")
	unix.Exit(0)
}

func TestConfinedProcessHasOnlyItsDescriptors(t *testing.T) {
	// The filter is for a program without cgo. The race detector links glibc, whose threads make other system calls.
	program := filepath.Join(t.TempDir(), "confined")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-race=false", "-trimpath", "-o", program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if said, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, said)
	}
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Env = []string{confinedEnv + "=1"}
	if got, err := cmd.CombinedOutput(); string(got) != "confined" {
		t.Errorf("got %q, %v", got, err)
	}
}
