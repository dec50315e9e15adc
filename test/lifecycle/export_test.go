//go:build linux

package lifecycle

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func export(t *testing.T, s *host.Session, options host.ExportOptions) []byte {
	t.Helper()
	var stream bytes.Buffer
	rig.Must(t, s.Export(rig.Context(t), &stream, options))
	return stream.Bytes()
}

func TestMoveRefusals(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	rig.AddImage(t, dir, "tiny", fixture.Files{"file": []byte("of the image")})
	ctx, s := rig.Context(t), rig.Create(t, h, "source", host.Spec{Image: "tiny", Labels: map[string]string{"a": "1"}})
	whole, bare := export(t, s, host.ExportOptions{}), export(t, s, host.ExportOptions{WithoutImages: true})
	digest := rig.Info(t, s).ImageDigest
	importAs := func(name string, stream []byte) error {
		_, err := h.Import(ctx, name, bytes.NewReader(stream))
		return err
	}
	rig.WantKind(t, importAs("source", whole), fs.ErrExist, "source")
	full := errors.New("the writer is full")
	rig.WantKind(t, s.Export(ctx, rig.WriterFunc(func([]byte) (int, error) { return 0, full }), host.ExportOptions{}), full)
	rig.Must(t, errors.Join(h.Remove(ctx, "source"), rig.OpenImages(t, dir).Remove("tiny")))

	flipped := slices.Clone(whole)
	flipped[len(flipped)-100] ^= 1
	rig.WantKind(t, s.Export(ctx, io.Discard, host.ExportOptions{}), fs.ErrNotExist)
	rig.WantKind(t, importAs("../x", whole), fs.ErrInvalid, "name")
	rig.WantKind(t, importAs("new", bare), fs.ErrNotExist, `"tiny"`, "export with the images")
	rig.WantKind(t, importAs("new", flipped), host.ErrDamaged, "checksum")
	rig.WantKind(t, importAs("new", whole[:len(whole)-1]), host.ErrDamaged, "cut short")
	vast := slices.Clone(whole)
	size := bytes.LastIndex(vast, []byte(digest)) + len(digest) // an entry's size follows its name
	binary.LittleEndian.PutUint64(vast[size:], 1<<40)
	rig.WantKind(t, importAs("new", vast), host.ErrDamaged, "at most")
	rig.WantKind(t, importAs("new", nil), fs.ErrInvalid, "not an export")
	rig.WantKind(t, importAs("new", bytes.Replace(whole, []byte("export 1"), []byte("export 2"), 1)), host.ErrNewerFormat, "upgrade")
	left, _ := filepath.Glob(dir + "/sessions/*")
	if images, err := rig.OpenImages(t, dir).List(); len(left) > 0 || len(images) != 2 {
		t.Errorf("failed imports have left %q and %+v (%v)", left, images, err)
	}

	moved, err := h.Import(ctx, "moved", iotest.DataErrReader(bytes.NewReader(whole)))
	rig.Must(t, err)
	if info := rig.Info(t, moved); info.State != host.Asleep || info.Spec.Labels["a"] != "1" || len(whole) > 4<<20 || info.Usage.Disk > 4<<20 {
		t.Errorf("an export of %d bytes gave %+v", len(whole), info)
	}
	rig.Must(t, importAs("again", bare))
}
