package assets

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const pvhNote = "\x04\x00\x00\x00\x04\x00\x00\x00\x12\x00\x00\x00Xen\x00\x00\x00\x00\x01"

// kernel returns an ELF file that holds one note and, like a vmlinux, ends with its section headers.
func kernel(machine elf.Machine, note string) []byte {
	const noteAt = 64 + 56
	var file bytes.Buffer
	_ = binary.Write(&file, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
			Phoff: 64, Phentsize: 56, Phnum: 1, Shoff: noteAt + uint64(len(note)), Shentsize: 64, Shnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: noteAt, Filesz: uint64(len(note))},
	})
	return append(append(file.Bytes(), note...), make([]byte, 64)...)
}

// arm64Image has only the parts of an arm64 Image that are checked.
var arm64Image = append(make([]byte, 56), "ARM\x64"...)

// disk returns an ext4 disk of two 4096-byte blocks, with only the fields that are checked.
func disk() []byte {
	file := make([]byte, 8192)
	super := file[1024:]
	super[0x04], super[0x18], super[0x38], super[0x39] = 2, 2, 0x53, 0xef
	return file
}

func holding(t *testing.T, name string, content []byte) Dir {
	t.Helper()
	dir := Dir(t.TempDir())
	if err := os.WriteFile(dir.Path(name), content, 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

// wantRefusal checks that Check names the file, what is wrong with it, and how to get the assets.
func wantRefusal(t *testing.T, dir Dir, name, fault string) {
	t.Helper()
	err := dir.Check(name)
	for _, want := range []string{dir.Path(name), fault, setupHint} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error that says %q", name, err, want)
		}
	}
}

func TestCheckAccepts(t *testing.T) {
	for name, content := range map[string][]byte{Kernel: kernel(elf.EM_X86_64, pvhNote), Base: disk(), Boot: append(disk(), 0)} {
		if err := holding(t, name, content).Check(name); err != nil {
			t.Error(err)
		}
	}
}

func TestArchFollowsTheKernel(t *testing.T) {
	for want, content := range map[string][]byte{"amd64": kernel(elf.EM_X86_64, pvhNote), "arm64": arm64Image} {
		dir := holding(t, Kernel, content)
		if got, err := GuestArch(string(dir)), dir.Check(Kernel); got != want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	if got := holding(t, Kernel, arm64Image[:59]).Arch(); got != runtime.GOARCH {
		t.Errorf("with a damaged kernel, got %s", got)
	}
}

func TestCheckRefuses(t *testing.T) {
	for _, c := range []struct {
		name    string
		content []byte
		fault   string
	}{
		{Kernel, kernel(elf.EM_X86_64, pvhNote)[:150], "is truncated"},
		{Kernel, kernel(elf.EM_X86_64, "another note"), "CONFIG_PVH"},
		{Kernel, kernel(elf.EM_AARCH64, pvhNote), "x86-64"},
		{Kernel, disk(), "not an uncompressed"},
		{Base, nil, "not an ext4 disk"},
		{Base, make([]byte, 8192), "not an ext4 disk"},
		{Boot, disk()[:8191], "8191 of its 8192 bytes"},
		{Vsock, nil, "not executable"},
	} {
		wantRefusal(t, holding(t, c.name, c.content), c.name, c.fault)
	}
	for _, name := range []string{Kernel, Boot, Base, Vsock} {
		dir := Dir(t.TempDir())
		wantRefusal(t, dir, name, "is missing")
		if err := os.Mkdir(dir.Path(name), 0o755); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, dir, name, "is not a file")
	}
}

func TestFind(t *testing.T) {
	cache := t.TempDir()
	t.Chdir(cache)
	t.Setenv("WAXVM_CACHE", cache)
	want := func(named, path string) {
		t.Helper()
		if got, err := Find(named); err != nil || string(got) != filepath.Join(cache, path) {
			t.Errorf("Find(%q) = %q, %v; want %s in %s", named, got, err, path, cache)
		}
	}
	t.Setenv("WAXVM_ASSETS", "variable")
	want("named", "named")
	want("", "variable")

	t.Setenv("WAXVM_ASSETS", "")
	if _, err := Find(""); err == nil || !strings.Contains(err.Error(), cache) || !strings.Contains(err.Error(), setupHint) {
		t.Errorf("got %v, want the places that were tried and how to get the assets", err)
	}
	if err := os.Rename(string(holding(t, Kernel, nil)), "assets"); err != nil {
		t.Fatal(err)
	}
	want("", "assets")
}

func TestNoAssetsArePackagedInASharedDirectory(t *testing.T) {
	top := t.TempDir()
	shared := filepath.Join(top, "shared")
	if err := errors.Join(os.MkdirAll(filepath.Join(shared, "own"), 0o755), os.Chmod(shared, os.ModeSticky|0o777)); err != nil {
		t.Fatal(err)
	}
	for executable, want := range map[string]string{"shared/program": "lib/waxvm", "shared/own/program": "shared/own/assets"} {
		if got := packagedWith(filepath.Join(top, executable)); !slices.Equal(got, []string{filepath.Join(top, want)}) {
			t.Errorf("for %s, got %q; want only %s", executable, got, want)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(kernel(elf.EM_X86_64, pvhNote))
	f.Add(arm64Image)
	f.Add(disk())
	f.Fuzz(func(t *testing.T, content []byte) {
		if holding(t, Kernel, content).Check(Kernel) == nil && !bytes.HasPrefix(content, []byte(elf.ELFMAG)) && !bytes.Contains(content, arm64Image[56:]) {
			t.Error("took for a kernel what is neither an ELF file nor an Image")
		}
		if holding(t, Base, content).Check(Base) == nil && (len(content) < 2048 || string(content[1080:1082]) != "\x53\xef") {
			t.Error("took for a disk what has no superblock")
		}
	})
}
