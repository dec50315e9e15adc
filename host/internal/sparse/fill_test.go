package sparse

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
)

// The seeds put the ends of writes, of blocks and of zeros in different places.
func FuzzFill(f *testing.F) {
	f.Add([]byte("a"), uint16(9000), []byte("b"), uint16(4095))
	f.Add([]byte{}, uint16(8192), []byte{}, uint16(1))
	f.Add(bytes.Repeat([]byte("a"), 4097), uint16(4095), []byte("b\x00"), uint16(5000))
	f.Fuzz(func(t *testing.T, head []byte, zeros uint16, tail []byte, split uint16) {
		want := bytes.Join([][]byte{head, make([]byte, zeros), tail}, nil)
		first := min(int(split), len(want))
		file, err := os.Create(filepath.Join(t.TempDir(), "f"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if err := Fill(file, io.MultiReader(bytes.NewReader(want[:first]), bytes.NewReader(want[first:]))); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(file); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the file has other contents: %d bytes for %d (%v)", len(got), len(want), err)
		}
	})
}
