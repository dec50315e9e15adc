//go:build linux

package tenant

import (
	"maps"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/proto/protocol"
)

const oddPasswd = "#old:x:0:0\n\nbroken\nbad:x:no:0\n:x:2:2\nroot:x:0:0::/root:/bin/sh\ntoor:x:0:0\nminus:x:-1:0\nlast:x:7"

func TestNamesByID(t *testing.T) {
	if got := namesByID(oddPasswd); !maps.Equal(got, map[int64]string{0: "root", 7: "last"}) {
		t.Errorf("got %v", got)
	}
}

func FuzzNamesByID(f *testing.F) {
	f.Add(oddPasswd)
	f.Fuzz(func(t *testing.T, text string) {
		for id, name := range namesByID(text) {
			if id < 0 || name == "" || len(name) > maxUserName || strings.ContainsAny(name, ":\n") || !strings.Contains(text, name+":") {
				t.Errorf("%q gave %q for %d", text, name, id)
			}
		}
	})
}

func TestDetailsStayWithinWhatAHostAccepts(t *testing.T) {
	if maxUserName != protocol.MaxUserName || maxXattrs != protocol.MaxXattrs {
		t.Error("the limits differ from those of package protocol")
	}
}
