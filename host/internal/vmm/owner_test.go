//go:build linux

package vmm

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leaveRunning starts a stand-in for a VMM that works in workDir, below the VM's directory.
// An empty directory stands in for its cgroup.
func leaveRunning(t *testing.T, workDir string) (*VM, *process) {
	t.Helper()
	output, console, err := os.Pipe()
	must(t, err)
	defer output.Close()
	defer console.Close()
	m := Machine{Dir: filepath.Join(t.TempDir(), "vm"), Console: console}
	must(t, errors.Join(os.MkdirAll(filepath.Join(m.Dir, workDir), 0o700), os.WriteFile(filepath.Join(m.Dir, SocketName), nil, 0o600)))
	vm, err := Launch(m, Info{}, Program{Args: []string{"/bin/sh", "-c", `cd "$0" && echo && exec sleep 1000`, workDir}, Cgroup: t.TempDir()})
	must(t, err)
	vm.Release()
	vmm, err := openProcess(vm.PID())
	must(t, err)
	t.Cleanup(func() {
		vmm.kill()
		must(t, errors.Join(vmm.wait(), vmm.fd.Close()))
	})
	_, err = output.Read(make([]byte, 1))
	must(t, err)
	return vm, vmm
}

// forgetDirectory rewrites a record as the first release wrote it.
func forgetDirectory(t *testing.T, path string) {
	t.Helper()
	var record map[string]json.RawMessage
	text, err := os.ReadFile(path)
	must(t, errors.Join(err, json.Unmarshal(text, &record)))
	delete(record, "folder")
	text, err = json.Marshal(record)
	must(t, errors.Join(err, os.WriteFile(path, text, 0o600)))
}

func TestAdoptTakesOnlyTheVMOfItsOwnDirectory(t *testing.T) {
	for name, c := range map[string]struct {
		workDir string
		older   bool
	}{
		"unjailed":               {".", false},
		"jailed":                 {"jail/firecracker/1/root", false},
		"unjailed, older record": {".", true},
		"jailed, older record":   {"jail/firecracker/1/root", true},
	} {
		t.Run(name, func(t *testing.T) {
			original, vmm := leaveRunning(t, c.workDir)
			if c.older {
				forgetDirectory(t, original.Path(recordName))
			}
			for how, script := range map[string]string{
				"a copy":                    `cp -a "$0" "$1"`,
				"a copy by hard links":      `cp -al "$0" "$1"`,
				"a copy without its socket": `cp -a "$0" "$1" && rm "$1/` + SocketName + `"`,
			} {
				copied := original.dir + "-copy"
				must(t, exec.CommandContext(t.Context(), "sh", "-c", script, original.dir, copied).Run())
				if vm, err := Adopt(copied); vm != nil || err != nil {
					t.Fatalf("%s gave %+v, %v; want no VM", how, vm, err)
				}
				if _, err := os.Stat(copied); err == nil {
					t.Fatalf("%s was not cleared", how)
				}
				if _, err := os.Stat(original.Cgroup); err != nil || vmm.exited() {
					t.Fatalf("%s ended the original's VM (%v)", how, err)
				}
			}

			renamed := original.dir + "-renamed"
			must(t, os.Rename(original.dir, renamed))
			vm, err := Adopt(renamed)
			if vm == nil {
				t.Fatalf("the renamed directory lost its VM (%v)", err)
			}
			vm.Release()
		})
	}
}

func TestOnlyItsOwnDirectoryCleansUpAfterAVM(t *testing.T) {
	original, vmm := leaveRunning(t, ".")
	copied := original.dir + "-copy"
	must(t, os.CopyFS(copied, os.DirFS(original.dir)))
	vmm.kill()
	must(t, vmm.wait())
	for _, dir := range []string{copied, original.dir} {
		if vm, err := Adopt(dir); vm != nil || err != nil {
			t.Fatalf("%s gave %+v, %v; want no VM", dir, vm, err)
		}
		if _, err := os.Stat(original.Cgroup); (err == nil) != (dir == copied) {
			t.Errorf("after adopting %s, the cgroup gives %v", dir, err)
		}
	}
}
