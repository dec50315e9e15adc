package protocol

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/proto/errkind"
)

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "0", "chat-42", "a.b_c-", strings.Repeat("a", 63)} {
		if err := CheckName("session", name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", ".", "..", ".a", "-a", "_a", "A", "a/b", "a b", "a\n", "a\x00", "é", "\xff", strings.Repeat("a", 64), strings.Repeat("a", 1<<20)} {
		if err := CheckName("image", name); !errkind.Invalid.Matches(err) || !strings.HasPrefix(err.Error(), "invalid image name") || len(err.Error()) > 1024 {
			t.Errorf("%.80q gave %.2000v, want a short refusal", name, err)
		}
	}
}
