package cli

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
)

func TestAnEndlessListOfCallsIsRefused(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for want, call := range map[int]host.Call{1_000_001: {}, 257: {ID: long}, 256: {Args: []string{long}}, 129: {ID: long, Result: &host.Result{Reason: long}}} {
		count := 0
		_, err := collectCalls(func(yield func(host.Call, error) bool) {
			for count = 1; count <= want && yield(call, nil); {
				count++
			}
		})
		if err == nil || count != want {
			t.Errorf("got %v after %d calls, want a refusal after %d", err, count, want)
		}
	}
}
