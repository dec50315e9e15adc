//go:build linux

package previews

import (
	"strings"
	"testing"
	"time"
)

func FuzzOnlyTheSignedTokenVerifies(f *testing.F) {
	secret := []byte("secret")
	good := sign(secret, time.Unix(1<<40, 0), "")
	f.Add(good)
	f.Add(strings.ToUpper(good))
	f.Add(strings.Replace(good, "_", "_0", 1))
	f.Add(sign([]byte("another"), time.Unix(1<<40, 0), ""))
	f.Add(sign(secret, time.Unix(1, 0), ""))
	f.Fuzz(func(t *testing.T, token string) {
		if _, _, ok := new(Service).verify(secret, token); ok != (token == good) {
			t.Errorf("%q verifies: %t", token, ok)
		}
	})
}
