//go:build linux

package volume

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/proto/errkind"
)

// soundNFS is how Linux lists the options of a mount with -o vers=4.2,hard,actimeo=0.
const soundNFS = "rw,vers=4.2,rsize=1048576,wsize=1048576,namlen=255,acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,hard," +
	"proto=tcp,timeo=600,retrans=2,sec=sys,clientaddr=10.0.2.21,local_lock=none,addr=10.0.2.15"

func TestMountCheck(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(soundNFS, old, replacement, 1) }
	for name, c := range map[string]struct {
		kind, options string
		recovers      bool
		want          string // a part of the error; empty if the mount is sound
	}{
		"NFS 4.2":              {kind: "nfs4", options: soundNFS},
		"NFS by its old name":  {kind: "nfs", options: soundNFS},
		"CephFS":               {kind: "ceph", options: "rw,name=admin"},
		"a local disk":         {kind: "xfs", options: "rw", recovers: true},
		"FUSE":                 {kind: "fuse.juicefs", options: "rw", want: "fuse.juicefs is not known"},
		"SMB":                  {kind: "cifs", options: "rw,hard", want: "cifs is not known"},
		"NFS 3":                {kind: "nfs", options: with("vers=4.2", "vers=3"), want: "only version 4.2"},
		"NFS 4.1":              {kind: "nfs4", options: with("vers=4.2", "vers=4.1"), want: "only version 4.2"},
		"soft":                 {kind: "nfs4", options: with("hard", "soft"), want: "a soft mount"},
		"softerr":              {kind: "nfs4", options: with("hard", "softerr"), want: "a soft mount"},
		"cached files":         {kind: "nfs4", options: with("acregmax=0,", ""), want: "caches file attributes"},
		"cached directories":   {kind: "nfs4", options: with("acdirmax=0", "acdirmax=1"), want: "caches file attributes"},
		"local flock":          {kind: "nfs4", options: with("local_lock=none", "local_lock=flock"), want: "without local_lock"},
		"lost locks come back": {kind: "nfs4", options: soundNFS, recovers: true, want: "recover_lost_locks"},
	} {
		err := mount{c.kind, strings.Split(c.options, ",")}.check(c.recovers)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

const mountTable = `2 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw
23 2 0:40 / /mnt/a\040-\040b rw,relatime shared:2 master:3 - nfs4 10.0.2.15:/ rw,hard
234 2 0:41 / /mnt/unnamed rw - tmpfs  rw,size=4k
`

func TestFindMount(t *testing.T) {
	for id, want := range map[uint64]string{2: "{ext4 [rw]}", 23: "{nfs4 [rw hard]}", 234: "{tmpfs [rw size=4k]}"} {
		if got, err := findMount(mountTable, id); err != nil || fmt.Sprint(got) != want {
			t.Errorf("mount %d is %v, %v; want %s", id, got, err, want)
		}
	}
	if got, err := findMount(mountTable, 1); err == nil {
		t.Errorf("mount 1 is only a parent, but was found as %v", got)
	}
}

func FuzzFindMount(f *testing.F) {
	f.Add(mountTable, uint64(23))
	f.Add("7 - \n7  - a b", uint64(7))
	f.Fuzz(func(t *testing.T, table string, id uint64) {
		got, err := findMount(table, id)
		if err != nil {
			return
		}
		describesIt := func(line string) bool {
			return strings.HasPrefix(line, fmt.Sprint(id, " ")) && strings.Contains(line, got.kind+" ") && strings.Contains(line, " "+strings.Join(got.options, ","))
		}
		if !slices.ContainsFunc(strings.Split(table, "\n"), describesIt) {
			t.Errorf("no line of mount %d has %v", id, got)
		}
	})
}

func TestCheckOfLocalDirectory(t *testing.T) {
	dir := t.TempDir()
	if isLocal, err := Check(dir); !isLocal || err != nil {
		t.Errorf("got %t, %v; want a sound, local volume", isLocal, err)
	}
	wantEntries(t, dir)

	file := filepath.Join(dir, "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for _, path := range []string{file, filepath.Join(dir, "missing"), "/proc"} {
		if _, err := Check(path); !errkind.Invalid.Matches(err) {
			t.Errorf("%s: got %v, want it refused", path, err)
		}
	}
}
