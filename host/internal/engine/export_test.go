//go:build linux

package engine

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/archive"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/state"
)

func TestImportRefusesAMadeUpSpec(t *testing.T) {
	golden, err := os.ReadFile("../state/testdata/format-1/session.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range []string{`"from":"` + strings.Repeat("x", 1<<20) + `"`, `"secrets":[` + strings.Repeat("{},", 1<<16) + "{}]"} {
		spec := filepath.Join(t.TempDir(), specEntry)
		if err := os.WriteFile(spec, []byte(strings.TrimSuffix(strings.TrimSpace(string(golden)), "}")+","+field+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		var stream bytes.Buffer
		w := archive.NewWriter(&stream)
		file, _ := os.Open(spec)
		defer file.Close()
		if w.Add(t.Context(), specEntry, file, sparse.Extents); w.Close() != nil {
			t.Fatal("can't write the export")
		}
		a := arrival{capture: capture{dir: state.Dir(t.TempDir())}, archive: archive.NewReader(&stream, func(int64) error { return nil })}
		if err := a.read(t.Context()); err == nil || !strings.Contains(err.Error(), "not one that waxvm writes") {
			t.Errorf("%.20s gave %.200v", field, err)
		}
	}
}
