//go:build linux

package drivers

import (
	"testing"
	"testing/fstest"
)

func TestMemoryOfHostIsTheLeastLimit(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"proc/meminfo":                  "MemTotal:        8388700 kB\nMemFree: 1 kB\n",
		"sys/fs/cgroup/a/memory.max":    "2147483648\n",
		"sys/fs/cgroup/a/b/memory.max":  "max\n",
		"sys/fs/cgroup/vms/memory.max":  "4294967296\n",
		"sys/fs/cgroup/vast/memory.max": "99999999999999\n",

		"sys/fs/cgroup/memory/old/memory.limit_in_bytes": "1073741824\n",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for _, c := range []struct {
		own, ofVMs string
		want       int64
	}{
		{"0::/\n", "", 8 << 30},
		{"0::/vast\n", "", 8 << 30},
		{"0::/a/b\n", "", 2 << 30},
		{"0::/a/b\n", "/sys/fs/cgroup/vms", 4 << 30},
		{"5:cpu:/a\n4:memory:/old\n0::/\n", "", 1 << 30},
	} {
		root["proc/self/cgroup"] = &fstest.MapFile{Data: []byte(c.own)}
		if got := memoryOfHost(root, c.ofVMs); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
