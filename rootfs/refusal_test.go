//go:build !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/waxvm/waxvm/rootfs"
)

// refuse requires that a build over an existing file fails and changes nothing, and returns its error.
func refuse(ctx context.Context, t *testing.T, input []byte) error {
	t.Helper()
	d := newDisk(t)
	if err := os.WriteFile(d.path, []byte("before"), 0o644); err != nil {
		t.Fatal(err)
	}
	refusal := d.buildTar(ctx, input)
	if refusal == nil {
		t.Fatal("the build succeeded")
	}
	if left, err := os.ReadDir(filepath.Dir(d.path)); err != nil || len(left) != 1 || string(d.bytes()) != "before" {
		t.Errorf("the failed build changed its directory, which now holds %v (%v)", left, err)
	}
	return refusal
}

func TestRefusesBadEntries(t *testing.T) {
	badOwner := file("f", "")
	badOwner.Uid = 1 << 32
	missingGroup := file("f", "")
	missingGroup.Gid = 1<<32 - 3
	manyLinks := []entry{file("f", "")}
	for i := range 65_000 {
		manyLinks = append(manyLinks, hardLink(fmt.Sprint(i), "f"))
	}
	for want, entries := range map[string][]entry{
		`entry "../f": the path climbs out`:        {file("../f", "")},
		`entry "/a/../../f": the path climbs out`:  {file("/a/../../f", "")},
		`hard link to "../f": the path climbs out`: {file("f", ""), hardLink("l", "../f")},
		`hard link to "gone": no such file`:        {hardLink("l", "gone")},
		`hard link to "d": no such file`:           {dir("d", 0o755), hardLink("d/l", "d")},
		`entry "f/g": "f" is not a directory`:      {file("f", ""), file("f/g", "")},
		"the root must be a directory":             {file(".", "")},
		"limit of 40 symbolic links":               {symlink("l", "l"), file("l/f", "")},
		"limit of 255 bytes":                       {file(strings.Repeat("n", 256), "")},
		"limit of 4095 bytes":                      {file(strings.Repeat("d/", 2048)+"f", "")},
		"target must have 1 to 4095 bytes":         {symlink("l", strings.Repeat("t", 4096))},
		"limit of 65000 links":                     manyLinks,
		"owner 4294967296:0":                       {badOwner},
		"the one ID that guests lack, 4294967293":  {missingGroup},
		"device number 4096:0":                     {device("d", tar.TypeChar, 4096, 0)},
		"type 'Z'":                                 {device("z", 'Z', 0, 0)},
		"limit of one 4096-byte block":             {file("f", "").with(xattr+"user.a", strings.Repeat("v", 4096))},
		"access control list is malformed":         {file("f", "").with(xattr+"system.posix_acl_access", binaryACL[:20])},
		`names "agent" without a number`:           {file("f", "").with("SCHILY.acl.access", "user:agent:r--")},
	} {
		t.Run(want, func(t *testing.T) {
			if err := refuse(t.Context(), t, archive(t, entries...)); !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRefusesEveryTruncation(t *testing.T) {
	whole := archive(t, file("a", strings.Repeat("a", 700)), file(strings.Repeat("long", 50), ""))
	for n := 0; n < len(whole); n += 128 {
		err := refuse(t.Context(), t, whole[:n])
		if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("cut at %d: %v", n, err)
		}
	}
}

func TestRefusesOversizeBeforeReadingIt(t *testing.T) {
	var header bytes.Buffer
	if err := tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "huge", Size: 64 << 30}); err != nil {
		t.Fatal(err)
	}
	if err := refuse(t.Context(), t, header.Bytes()); !strings.Contains(err.Error(), "limit of 64 GiB") {
		t.Errorf("got %v", err)
	}
}

func TestRefusesWhatIsOverMaxSize(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := errors.Join(w.AddFS(fstest.MapFS{"a": {Data: make([]byte, 8192)}, "b": {}}), w.Close()); err != nil {
		t.Fatal(err)
	}
	for limit, fits := range map[int64]bool{3 * 4096: true, 3*4096 - 1: false} {
		_, err := rootfs.BuildTar(t.Context(), t.TempDir()+"/image", bytes.NewReader(archive.Bytes()), rootfs.Options{MaxSize: limit})
		if (err == nil) != fits {
			t.Errorf("with a limit of %d: %v", limit, err)
		}
	}
}

// Such entries compress to almost nothing, and two million of them would take 16 GiB of memory.
func TestRefusesTooMuchInLinksAndAttributes(t *testing.T) {
	const endMarker = 1024
	one := archive(t, symlink("l", strings.Repeat("t", 4000)).with(xattr+"trusted.a", strings.Repeat("v", 4000)))
	var entries []io.Reader
	for range 256 << 20 / 8000 {
		entries = append(entries, bytes.NewReader(one[:len(one)-endMarker]))
	}
	_, err := rootfs.BuildTar(t.Context(), newDisk(t).path, io.MultiReader(entries...), rootfs.Options{})
	if err == nil || !strings.Contains(err.Error(), "limit of 256 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestRefusesOtherFormats(t *testing.T) {
	const dockerfile = "# syntax=docker/dockerfile:1\nFROM debian:13\n"
	for input, want := range map[string]string{
		strings.Repeat("PK", 512):                      "not a tar",
		strings.Repeat("PK\x00", 100):                  "not a tar",
		"from os import path\n":                        "not a tar",
		dockerfile:                                     "is a Dockerfile",
		dockerfile + strings.Repeat("RUN true\n", 100): "waxvm image build",
		"from --platform=linux/amd64 go as build\r\n":  "is a Dockerfile",
	} {
		if err := refuse(t.Context(), t, []byte(input)); !strings.Contains(err.Error(), want) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%.40q gives %v, want %q", input, err, want)
		}
	}
}

func TestStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := refuse(ctx, t, archive(t, file("f", ""))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
