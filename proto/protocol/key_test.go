package protocol

import (
	"regexp"
	"strings"
	"testing"
)

// Stored keys depend on this hash, so it must never change.
func TestHashKey(t *testing.T) {
	const want = "9692e67b8378a6f6753f97782d458aa757e947eab2fbdf6b5c187b74561eb78f"
	if got, err := HashKey(KeyPrefix + strings.Repeat("0", 40)); got != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}

func FuzzHashKey(f *testing.F) {
	syntax := regexp.MustCompile(`\Awaxkey_[0-9a-f]{40}\z`)
	f.Add(NewKey())
	f.Add(NewKey() + "\n")
	f.Add(KeyPrefix + "0" + strings.Repeat("x", 38) + "0")
	f.Fuzz(func(t *testing.T, key string) {
		if _, err := HashKey(key); (err == nil) != syntax.MatchString(key) {
			t.Errorf("%q gave %v", key, err)
		}
	})
}
