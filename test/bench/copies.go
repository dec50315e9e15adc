package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// idleCopies measures the host's memory for each of 20 copies of one session, which have each run a call and are idle.
func idleCopies(ctx context.Context, b *bench) (err error) {
	const count = 20
	// The copies are promised more memory than a small host has, so this host admits any amount.
	h, err := b.openHost(host.Config{MaxMemory: -1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	source, err := h.Create(ctx, "source", host.Spec{IdleTimeout: -1})
	if err != nil {
		return err
	}
	if err := errors.Join(source.Command(ctx, "true").Run(), source.Pause(ctx)); err != nil {
		return err
	}
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("copy-", i)
	}
	copies, err := source.Fork(ctx, host.SnapshotOptions{WithMemory: true}, names...)
	if err != nil {
		return err
	}
	for _, s := range copies {
		if err := errors.Join(s.Command(ctx, "true").Run(), checkRestored(ctx, s)); err != nil {
			return err
		}
	}
	var all, unshared samples
	for _, s := range copies {
		used, err := b.memoryOfVM(s)
		if err != nil {
			return err
		}
		all, unshared = append(all, used.all), append(unshared, used.unshared)
	}
	b.record("idle_copy_mib", all, fmt.Sprintf("the host's memory for each of %d idle copies of a session, with shared pages counted once", count))
	b.record("idle_copy_unshared_mib", unshared, "the part of that which no file on disk backs, so what one more copy adds")
	return nil
}

// vmMemory is the host's memory that a VM takes, in MiB.
type vmMemory struct{ all, unshared float64 }

// memoryOfVM sums the proportional set sizes of a VM's processes. QEMU's guest memory is a file in memory, which counts
// in full, since it takes the host's memory whether or not the guest has touched it.
func (b *bench) memoryOfVM(s *host.Session) (used vmMemory, _ error) {
	path, err := b.sessionFile(s, "vm/vm.json")
	if err != nil {
		return used, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return used, err
	}
	var record struct{ Processes []struct{ PID int } }
	if err := json.Unmarshal(text, &record); err != nil || len(record.Processes) == 0 {
		return used, errors.Join(fmt.Errorf("%s lists no process", path), err)
	}
	used.unshared = memoryFileMiB(record.Processes[0].PID)
	var shared float64
	for _, process := range record.Processes {
		anonymous, anonymousErr := rollupMiB(process.PID, "Pss_Anon")
		file, fileErr := rollupMiB(process.PID, "Pss_File")
		if err := errors.Join(anonymousErr, fileErr); err != nil {
			return used, err
		}
		used.unshared += anonymous
		shared += file
	}
	used.all = used.unshared + shared
	return used, nil
}

// rollupMiB returns one of the totals of a process's mappings.
func rollupMiB(pid int, field string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, value, _ := bytes.Cut(text, []byte("\n"+field+":"))
	if _, err := fmt.Sscan(string(value), &kib); err != nil {
		return 0, fmt.Errorf("read %s of process %d: %w", field, pid, err)
	}
	return kib / 1024, nil
}

// memoryFileMiB returns the memory of the file that holds a QEMU's guest, or zero for a process that has no such file.
func memoryFileMiB(pid int) float64 {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		var stat unix.Stat_t
		if name, _ := os.Readlink(path); strings.HasPrefix(name, "/memfd:ram") && unix.Stat(path, &stat) == nil {
			return float64(stat.Blocks) * 512 / (1 << 20)
		}
	}
	return 0
}
