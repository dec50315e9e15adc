package imagefile_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/rootfs/internal/trailer"
)

var config = imagefile.Config{Architecture: runtime.GOARCH, Env: []string{"A=1"}, User: "1000:1000", WorkingDir: "/app"}

// bareDisk has just enough of a superblock to be an ext4 disk of two blocks.
func bareDisk() []byte {
	disk := make([]byte, 2*4096)
	disk[1024+0x04], disk[1024+0x18], disk[1024+0x38], disk[1024+0x39] = 2, 2, 0x53, 0xef
	return disk
}

func save(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func newImage(t testing.TB, config imagefile.Config) []byte {
	t.Helper()
	f, err := os.OpenFile(save(t, bareDisk()), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := trailer.Append(t.Context(), f, config); err != nil {
		t.Fatal(err)
	}
	image, err := os.ReadFile(f.Name())
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func digestOf(image []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(image[:len(image)-sha256.Size]))
}

func TestReadGivesWhatWasWritten(t *testing.T) {
	long := config
	long.Architecture, long.Env = "s390x", []string{strings.Repeat("A", 5000)}
	for size, config := range map[int64]imagefile.Config{3 * 4096: config, 4 * 4096: long} {
		image := newImage(t, config)
		got, err := imagefile.Read(save(t, image))
		if want := (imagefile.Info{Digest: digestOf(image), Size: size, Config: config}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %.80v, %v; want %.80v", got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	image := newImage(t, config)
	with := func(at int, b byte) []byte {
		changed := slices.Clone(image)
		changed[at] = b
		return changed
	}
	for _, c := range []struct {
		content []byte
		says    string
		is      error
	}{
		{nil, "not a waxvm image", trailer.ErrNotImage},
		{bytes.Repeat([]byte("text"), 4096), "not a waxvm image", trailer.ErrNotImage},
		{bareDisk(), "a bare ext4 disk", trailer.ErrNotImage},
		{image[:4096], "truncated", nil},
		{image[:len(image)-1], "truncated", nil},
		{with(len(image)-44, 2), "format 2 is newer", nil},
		{with(len(image)-45, 0xff), "trailer is corrupt", nil},
		{with(2*4096, '['), "trailer is corrupt", nil},
		{with(5000, 1), "it is corrupt: its digest is", nil},
	} {
		_, err := imagefile.Verify(t.Context(), save(t, c.content))
		if err == nil || !strings.Contains(err.Error(), c.says) || c.is != nil && !errors.Is(err, c.is) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
}

// FuzzVerify requires that whatever passes has the digest that it claims.
func FuzzVerify(f *testing.F) {
	image := newImage(f, config)
	f.Add(image[1024:1024+64], image[2*4096:][:128], image[len(image)-48:], uint16(0))
	f.Fuzz(func(t *testing.T, superblock, text, footer []byte, cut uint16) {
		fuzzed := slices.Clone(image)
		copy(fuzzed[1024:], superblock)
		copy(fuzzed[2*4096:], text)
		fuzzed = append(fuzzed[:max(0, len(image)-48-int(cut))], footer...)
		if info, err := imagefile.Verify(t.Context(), save(t, fuzzed)); err == nil && info.Digest != digestOf(fuzzed) {
			t.Errorf("accepted %s as %s", digestOf(fuzzed), info.Digest)
		}
	})
}
