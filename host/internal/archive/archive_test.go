//go:build linux

package archive

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/proto/errkind"
)

var contents = slices.Concat(make([]byte, 4<<20), []byte("in the middle"), make([]byte, 4<<20))

func sample(t testing.TB) []byte {
	path, stream := filepath.Join(t.TempDir(), "file"), new(bytes.Buffer)
	w := NewWriter(stream)
	if err := os.WriteFile(path, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	source, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	w.Add(t.Context(), "file", source, sparse.Extents)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes()
}

// readOne reads an archive of one file.
func readOne(stream []byte, use func(*Reader) error) error {
	r := NewReader(bytes.NewReader(stream), func(int64) error { return nil })
	if _, err := r.Next(); err != nil {
		return err
	}
	if err := use(r); err != nil {
		return err
	}
	return r.End()
}

func TestZerosTakeNoSpace(t *testing.T) {
	stream, path := sample(t), filepath.Join(t.TempDir(), "copy")
	if err := readOne(stream, func(r *Reader) error { return r.Extract(path) }); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(path); !bytes.Equal(got, contents) || len(stream) > 5000 || sparse.Allocated(path) > 1<<20 {
		t.Errorf("a stream of %d bytes gave a file of %d, which takes %d", len(stream), len(got), sparse.Allocated(path))
	}
}

func TestAnyDamageShows(t *testing.T) {
	stream := sample(t)
	for at := range stream {
		if at > 100 && at < len(stream)-100 && at%200 != 0 {
			continue
		}
		flipped := slices.Clone(stream)
		flipped[at] ^= 0x10
		for _, damaged := range [][]byte{flipped, stream[:at], append(slices.Clone(stream), 0)} {
			if _, ours := errkind.Of(readOne(damaged, (*Reader).Skip)); !ours {
				t.Fatalf("damage at %d, in %d bytes, is not reported", at, len(damaged))
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, stream []byte) {
		err := readOne(stream, func(r *Reader) error {
			return r.eachRun(func(offset int64, data []byte) error {
				if offset < 0 || offset+int64(len(data)) > r.entry.Size {
					t.Errorf("%d bytes at %d lie outside %+v", len(data), offset, r.entry)
				}
				return nil
			})
		})
		if _, ours := errkind.Of(err); err != nil && !ours {
			t.Errorf("an error without a kind: %v", err)
		}
	})
}
