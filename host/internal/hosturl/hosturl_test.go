package hosturl

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"https://Host.Example:7443/": "https://host.example:7443",
		"https://host.example\r\n":   "https://host.example:443",
		"https://:0":                 "https://:0",
		"http://[::1]:1":             "http://[::1]:1",
		"http://localhost":           "http://localhost:80",
		"http://127.0.0.2:1":         "http://127.0.0.2:1",
	} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("%q gave %v (%v), want %s", text, got, err, want)
		}
	}
	for text, says := range map[string]string{
		"host.example:7443":          "write https://",
		"https://host.example/path":  "nothing after it",
		"https://host.example?x":     "nothing after it",
		"unix:///run/waxvm.sock":     "write https://",
		"https://host.example:99999": "over 65535",
		"https://me:hunter2@host":    "put the key in WAXVM_KEY",
		"http://10.0.0.1:7443":       "unencrypted",
		"http://:7443":               "unencrypted",
		"http://localhost.example":   "unencrypted",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("https://host.example:7443")
	f.Add("http://[::1]:80/")
	f.Fuzz(func(t *testing.T, text string) {
		u, err := Parse(text)
		if err != nil {
			return
		}
		if !u.Secure && !u.IsLoopback() {
			t.Errorf("%q is plain HTTP beyond loopback", text)
		}
		if again, err := Parse(u.String()); err == nil && again != u {
			t.Errorf("%q gave %v, which gave %v", text, u, again)
		}
	})
}
