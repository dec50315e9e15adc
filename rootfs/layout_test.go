//go:build !quick

package rootfs_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
)

// A layout is the files of an OCI layout or of docker save's output, for tests to modify.
type layout map[string][]byte

type descriptor struct {
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    map[string]string `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func (d descriptor) tagged(tag string) descriptor {
	d.Annotations = map[string]string{"org.opencontainers.image.ref.name": tag}
	return d
}

func digestOf(b []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(b)) }

func (l layout) add(blob []byte) descriptor {
	d := descriptor{Digest: digestOf(blob), Size: len(blob)}
	l[d.path()] = blob
	return d
}

func configJSON(arch string, tars ...[]byte) []byte {
	var diffIDs []string
	for _, tar := range tars {
		diffIDs = append(diffIDs, digestOf(tar))
	}
	ids, _ := json.Marshal(diffIDs)
	return fmt.Appendf(nil, `{"os":"linux","architecture":%q,"rootfs":{"diff_ids":%s},
		"config":{"Env":["A=1"],"User":"1000:1000","WorkingDir":"/app","Entrypoint":"env","Cmd":["ls","-l"]}}`, arch, ids)
}

func (l layout) addManifest(config []byte, blobs ...[]byte) descriptor {
	var m struct {
		Config descriptor   `json:"config"`
		Layers []descriptor `json:"layers"`
	}
	m.Config = l.add(config)
	for _, blob := range blobs {
		m.Layers = append(m.Layers, l.add(blob))
	}
	text, _ := json.Marshal(m)
	return l.add(text)
}

func (l layout) addImage(arch string, tars ...[]byte) descriptor {
	d := l.addManifest(configJSON(arch, tars...), tars...)
	d.Platform = map[string]string{"os": "linux", "architecture": arch}
	return d
}

func indexJSON(manifests ...descriptor) []byte {
	text, _ := json.Marshal(map[string][]descriptor{"manifests": manifests})
	return text
}

func (l layout) listing(manifests ...descriptor) layout {
	l["oci-layout"], l["index.json"] = []byte(`{"imageLayoutVersion":"1.0.0"}`), indexJSON(manifests...)
	return l
}

func layoutOf(tars ...[]byte) layout {
	l := layout{}
	return l.listing(l.addImage(runtime.GOARCH, tars...))
}

func (l layout) directory(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range l {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return dir
}

func (l layout) tar(t *testing.T, more ...entry) []byte {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		more = append(more, file(name, string(l[name])))
	}
	return archive(t, more...)
}

func saved(t *testing.T, content []byte) string {
	return filepath.Join(layout{"source.tar": content}.directory(t), "source.tar")
}

func compressed(t *testing.T, content []byte, tool ...string) []byte {
	cmd := exec.Command(tool[0], tool[1:]...)
	cmd.Stdin = bytes.NewReader(content)
	out, err := cmd.Output()
	must(t, err)
	return out
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func buildFrom(t *testing.T, source string) disk {
	t.Helper()
	d := newDisk(t)
	_, err := rootfs.Build(t.Context(), d.path, source, rootfs.Options{})
	must(t, err)
	d.check()
	return d
}

// refuseSource requires that a build fails, says each phrase, and leaves no file.
func refuseSource(t *testing.T, source string, phrases ...string) {
	t.Helper()
	d := newDisk(t)
	_, refusal := rootfs.Build(t.Context(), d.path, source, rootfs.Options{})
	for _, phrase := range phrases {
		if refusal == nil || !strings.Contains(refusal.Error(), phrase) {
			t.Errorf("got %v, want %q", refusal, phrase)
		}
	}
	if left, err := os.ReadDir(filepath.Dir(d.path)); err != nil || len(left) > 0 {
		t.Errorf("the build left %v (%v)", left, err)
	}
}

// lists requires exactly these names in a directory.
func (d disk) lists(dir string, want ...string) {
	d.t.Helper()
	var got []string
	for line := range strings.FieldsSeq(d.debugfs("ls -p " + dir)) {
		got = append(got, strings.Split(line, "/")[5])
	}
	if !slices.Equal(got[2:], want) {
		d.t.Errorf("%s holds %q, want %q", dir, got[2:], want)
	}
}
