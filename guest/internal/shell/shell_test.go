//go:build linux

package shell

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Whatever a tenant reports, the shell keeps only variables with which its next call can start.
func FuzzReport(f *testing.F) {
	for _, env := range [][]string{{"/srv", "A=1", "B"}, {"/", "NUL=\x00", "=x"}} {
		report := bytes.NewBufferString("/\x00/srv\x00 A \x00 BIG\x00")
		_ = wire.Write(report, env...)
		f.Add(report.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		report, _ := readReport(bytes.NewReader(data))
		state := new(pb.Command)
		applyChanges(state, report.changes([]string{"A=0", "HOME=/root"}, []string{"A=0"}))
		for _, entry := range toStrings(state.GetEnv()) {
			if nameOf(entry) == "" || strings.Contains(entry, "\x00") || len(entry) > maxVariable {
				t.Errorf("the shell has kept %.80q", entry)
			}
		}
	})
}

func TestShellOfAnEarlierReleaseKeepsItsVariables(t *testing.T) {
	state := &pb.Command{Env: [][]byte{[]byte("A=1"), []byte("HOME"), []byte("PWD=/srv")}}
	applyChanges(state, []string{"B=2"})
	if got := toStrings(state.GetEnv()); !slices.Equal(got, []string{"A=1", "B=2", "HOME"}) {
		t.Errorf("got %q", got)
	}
}
