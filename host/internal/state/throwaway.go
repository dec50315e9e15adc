//go:build linux

package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// throwawayPrefix starts the name of a throwaway store's directory. Other files beside such directories are the user's, and are left alone.
const throwawayPrefix = "waxvm-host-"

// throwawaysIn returns the directories of the throwaway stores in a state directory.
func throwawaysIn(dir string) (found []string, _ error) {
	entries, err := os.ReadDir(filepath.Join(dir, "throwaway"))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), throwawayPrefix) {
			found = append(found, filepath.Join(dir, "throwaway", entry.Name()))
		}
	}
	return found, err
}

// removeDeadThrowaways deletes the throwaway stores whose hosts have died, and kills their VMs.
// Each VM has a watchdog process for this job, but the watchdog can be killed along with the host.
func removeDeadThrowaways(stateDir string) {
	throwaways, _ := throwawaysIn(stateDir)
	for _, dir := range throwaways {
		lock, err := lockFile(OS, filepath.Join(dir, "lock"), os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			killVMs(dir)
			_ = os.RemoveAll(dir)
			lock.Close()
		}
	}
}

func killVMs(dir string) {
	sessions, _ := collectionsIn(OS, dir)
	for _, owners := range []Collection{sessions, runningBlanksIn(OS, dir)} {
		names, _ := owners.Names()
		for _, name := range names {
			if vm, _ := vmm.Adopt(owners.Dir(name).VM()); vm != nil {
				vm.Kill()
				<-vm.Done()
			}
		}
	}
	projects := projectsIn(OS, dir)
	names, _ := projects.Names()
	for _, name := range names {
		killVMs(projects.Dir(name).path)
	}
}
