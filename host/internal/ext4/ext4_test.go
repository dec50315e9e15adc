//go:build linux && !quick

package ext4

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const diskSize = 2 << 20

// dirtyDisk returns a new file system, in whose last block, which is free, somebody has left data.
func dirtyDisk(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), "disk")
	mke2fs, _ := exec.LookPath("mke2fs")
	if report, err := exec.CommandContext(t.Context(), cmp.Or(mke2fs, "/usr/sbin/mke2fs"), "-q", "-b", "4096", "-I", "256", "-N", "16",
		"-O", "none,extent,64bit,sparse_super,metadata_csum", path, "2M").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, report)
	}
	disk, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	copy(disk[diskSize-blockSize:], "freed")
	return disk
}

func trimmed(t *testing.T, disk []byte) []byte {
	file, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, err = file.Write(disk)
	err = errors.Join(err, Trim(file))
	after, _ := os.ReadFile(file.Name())
	if err != nil || len(after) != len(disk) {
		t.Fatalf("a disk of %d bytes has %d: %v", len(disk), len(after), err)
	}
	return after
}

func TestOnlyFreeBlocksGo(t *testing.T) {
	disk := dirtyDisk(t)
	if want := bytes.Replace(disk, []byte("freed"), make([]byte, 5), 1); !bytes.Equal(trimmed(t, disk), want) {
		t.Error("the free block has stayed, or another has gone")
	}
}

func TestDamageStopsATrim(t *testing.T) {
	whole := dirtyDisk(t)
	for part, at := range map[string]int{"superblock": 1100, "descriptor": blockSize + 12, "bitmap": int(le.Uint32(whole[blockSize:])) * blockSize} {
		disk := bytes.Clone(whole)
		if disk[at] ^= 1; !bytes.Equal(trimmed(t, disk), disk) {
			t.Errorf("a disk with a damaged %s was changed", part)
		}
	}
}

func TestUsedExtentsLeaveOutOnlyFreeBlocks(t *testing.T) {
	disk, path := dirtyDisk(t), filepath.Join(t.TempDir(), "disk")
	err := os.WriteFile(path, disk, 0o600)
	file, _ := os.Open(path)
	defer file.Close()
	used := make([]byte, len(disk))
	err = errors.Join(err, UsedExtents(file, func(start, end int64) error {
		copy(used[start:end], disk[start:end])
		return nil
	}))
	if err != nil || bytes.Contains(used, []byte("freed")) || !bytes.Equal(used, trimmed(t, disk)) {
		t.Errorf("the used extents are not what a trim leaves (%v)", err)
	}
}
