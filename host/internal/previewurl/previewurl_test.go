package previewurl

import (
	"strings"
	"testing"
)

const id = "abcdefghijklmnopqrstuvwxyz"

func TestOriginsAreWrittenAsBrowsersWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"https://Previews.Test/":     "https://80-" + id + ".previews.test",
		"https://previews.test:443":  "https://80-" + id + ".previews.test",
		"https://previews.test:80":   "https://80-" + id + ".previews.test:80",
		"http://waxvm.localhost:123": "http://80-" + id + ".waxvm.localhost:123",
	} {
		if base, err := ParseBase(text); err != nil || base.Origin(id, 80) != want {
			t.Errorf("%q gave %s (%v), want %s", text, base.Origin(id, 80), err, want)
		}
	}
	for _, text := range []string{"", "previews.test", "https://10.0.0.1", "https://a.test/path", "https://u@a.test", "https://*.a.test", "http://a.test"} {
		if _, err := ParseBase(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestParseHost(t *testing.T) {
	base := Base{Secure: true, Domain: "previews.test"}
	for host, want := range map[string]bool{
		"80-ID.previews.test": true, "80-ID.Previews.Test.:8443": true,
		"080-ID.previews.test": false, "65616-ID.previews.test": false, "80-IDa.previews.test": false,
		"x.80-ID.previews.test": false, "80-ID.x.previews.test": false, "80-ID.previews.test.evil": false, "previews.test": false,
	} {
		gotID, port, ok := base.ParseHost(strings.Replace(host, "ID", id, 1))
		if ok != want || ok && (gotID != id || port != 80) {
			t.Errorf("%s gave %q, %d, %t", host, gotID, port, ok)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("https://previews.test:8443", "80-"+id+".previews.test")
	f.Fuzz(func(t *testing.T, text, host string) {
		base, err := ParseBase(text)
		if err != nil {
			return
		}
		_, own, _ := strings.Cut(base.Origin(id, 65535), "://")
		if gotID, port, ok := base.ParseHost(own); !ok || gotID != id || port != 65535 {
			t.Errorf("%q doesn't know its own host name %q", text, own)
		}
		if gotID, port, ok := base.ParseHost(host); ok && (len(gotID) != len(id) || port == 0 || strings.ContainsAny(gotID, "./")) {
			t.Errorf("%q gave %q and %d", host, gotID, port)
		}
	})
}
