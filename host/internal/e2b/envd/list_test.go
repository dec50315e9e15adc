package envd

import (
	"strings"
	"testing"
)

func TestAListCountsItsEncodedSize(t *testing.T) {
	var all list
	item := strings.Repeat("\x01", 1<<20) // JSON takes six bytes for each
	for all.add(item) == nil {
		if len(all.items) > 100 {
			t.Fatal("the list has no limit")
		}
	}
	if len(all.items) != 5 {
		t.Errorf("%d items of 6 MiB fit, want 5", len(all.items))
	}
}
