package outbound

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]Rule{
		"a.test":           {"a.test", 443, ProtocolHTTPS},
		"A.Test.:443\r\n":  {"a.test", 443, ProtocolHTTPS},
		"https://a.test/":  {"a.test", 443, ProtocolHTTPS},
		"*.a.test":         {"*.a.test", 443, ProtocolHTTPS},
		"*":                {"*", 443, ProtocolHTTPS},
		"a.test:80":        {"a.test", 80, ProtocolHTTP},
		"http://a.test":    {"a.test", 80, ProtocolHTTP},
		"my_db:5432":       {"my_db", 5432, ProtocolTCP},
		"tcp://a.test:443": {"a.test", 443, ProtocolTCP},
		"tcp://*:80":       {"*", 80, ProtocolTCP},
	} {
		if got, err := ParseRule(text); got != want || err != nil {
			t.Errorf("ParseRule(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "a..test", "-a.test", "a b", "a!b.test", "bücher.test", "a.test/path", "u@a.test", "a.test,b.test",
		"*a.test", "a.*.test", "*.*", "**", "*.1",
		"10.0.0.1", "127.1", "2130706433", "0x7f000001", "127.0.0.0x1", "::1", "[::1]:443",
		"a.test:", "a.test:0", "a.test:65536", "a.test:+80", "a.test:https",
		"tcp://a.test", "udp://a.test:53", "https://a.test:8443", "http://a.test:443",
		strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "a",
	} {
		if got, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
			t.Errorf("ParseRule(%q) = %v, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestMostSpecificRuleDecides(t *testing.T) {
	rules, err := ParseRules([]string{"*", "tcp://*.a.test:443", "b.a.test", "db.test:5432"})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		for _, want := range []Rule{
			{"x.test", 443, ProtocolHTTPS}, {"c.a.test", 443, ProtocolTCP}, {"b.a.test", 443, ProtocolHTTPS},
			{"db.test", 5432, ProtocolTCP}, {"x.test", 5432, 0}, {"10.0.0.1", 443, 0},
		} {
			if got := rules.Protocol(want.Pattern, want.Port); got != want.Protocol {
				t.Errorf("%v gives %s:%d protocol %d, want %d", rules, want.Pattern, want.Port, got, want.Protocol)
			}
		}
		slices.Reverse(rules)
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"a.test", "*.a.test:80", "tcp://*:22", "https://A.test./", "1.2.3.4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		scheme := map[Protocol]string{ProtocolHTTPS: "https", ProtocolHTTP: "http", ProtocolTCP: "tcp"}[rule.Protocol]
		if again, err := ParseRule(fmt.Sprintf("%s://%s:%d", scheme, rule.Pattern, rule.Port)); again != rule || err != nil {
			t.Errorf("%q is %v, which reads back as %v, %v", text, rule, again, err)
		}
		name := strings.TrimPrefix(rule.Pattern, "*")
		if _, err := netip.ParseAddr(name); err == nil || strings.ContainsFunc(name, func(r rune) bool {
			return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-_.", r)
		}) {
			t.Errorf("%q has the pattern %q", text, rule.Pattern)
		}
	})
}

func TestCover(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"a.test", "a.test"}: true, {"*.test", "a.b.test"}: true, {"*.test", "*.a.test"}: true, {"*.test", "*.test"}: true, {"*", "*"}: true,
		{"tcp://a.test:443", "a.test"}: true, {"*:5432", "db.test:5432"}: true,
		{"a.test", "*.a.test"}: false, {"*.a.test", "a.test"}: false, {"*.a.test", "ba.test"}: false, {"*.test", "*"}: false,
		{"a.test", "a.test:80"}: false, {"a.test", "tcp://a.test:443"}: false, {"*", "a.test:22"}: false,
	} {
		rules, err := ParseRules(pair[:])
		if err != nil || rules[:1].Cover(rules[1]) != want {
			t.Errorf("whether %s covers %s is not %t (%v)", pair[0], pair[1], want, err)
		}
	}
}
