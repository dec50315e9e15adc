package e2b

import (
	"fmt"
	"maps"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

func TestNetworkRulesBecomeTheGateways(t *testing.T) {
	ceiling := []string{"*.a.test", "*.a.test:80", "b.test", "tcp://db.test:5432"}
	all := strings.Join(ceiling, " ")
	for options, want := range map[string]string{
		`{}`:                               all,
		`{"allow_internet_access": true}`:  all,
		`{"allow_internet_access": false}`: "",
		`{"denyOut": ["0.0.0.0/0"]}`:       "",
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["0.0.0.0/0"]}`:              all,
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["x.a.test", "b.test"]}`:     "x.a.test x.a.test:80 b.test",
		`{"denyOut": ["0.0.0.0/0", "::/0"], "allowOut": ["db.test:5432"]}`:   "db.test:5432",
		`{"allow_internet_access": false, "allowOut": ["outside.test"]}`:     "outside.test", // for the host to refuse
		`{"allowOut": ["b.test"]}`:                                           all,
		`{"denyOut": ["192.0.2.0/24"]}`:                                      "refused",
		`{"denyOut": ["::/0"]}`:                                              "refused",
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["::/0"]}`:                   "refused",
		`{"denyOut": ["b.test"]}`:                                            "refused",
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["b.test", "192.0.2.1/32"]}`: "refused",
	} {
		var (
			n    network
			spec host.Spec
			s    settings
		)
		if err := wire.DecodeOptions([]byte(options), &n); err != nil {
			t.Fatal(err)
		}
		got := "refused"
		if allow, err := n.gatewayRules(ceiling); err == nil {
			spec.Allow = allow
			n.noteIn(&s)
			got = strings.Join(spec.Allow, " ")
			described := networkOf(spec, s)
			if spec.Allow == nil || want != all && !slices.Equal(described.AllowOut, n.AllowOut) { // nil would take a snapshot's rules
				t.Errorf("%s gave the rules %#v, described as %v", options, spec.Allow, described)
			}
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", options, got, want)
		}
	}
}

func TestPagesSkipNothingWhenItemsAreRemoved(t *testing.T) {
	for order, want := range map[string]string{"": "[5 4] [3 2] [1]", "asc": "[1 2] [3 4] [5]"} {
		items, token := []int{3, 1, 5, 2, 4}, ""
		var pages []string
		for len(pages) == 0 || token != "" {
			r := request{Request: httptest.NewRequestWithContext(t.Context(), "GET", "/?limit=2&order="+order+"&nextToken="+token, nil), response: httptest.NewRecorder()}
			got, err := page(r, slices.Clone(items), func(n int) string { return position(time.Unix(int64(n), 0), "id") })
			if err != nil {
				t.Fatal(err)
			}
			pages, token = append(pages, fmt.Sprint(got.value)), r.response.Header().Get("X-Next-Token")
			items = slices.DeleteFunc(items, func(n int) bool { return n == got.value.([]int)[0] })
		}
		if got := strings.Join(pages, " "); got != want {
			t.Errorf("in the order %q, the pages are %s, want %s", order, got, want)
		}
	}
}

func TestOnlyTheLatestSamplesAreKept(t *testing.T) {
	var s samples
	for second := range int64(maxSamples + 10) {
		s.add(sample{Timestamp: time.Unix(second, 0), TimestampUnix: second})
	}
	if got := s.between(0, 11); len(got) != 2 || got[0].TimestampUnix != 10 {
		t.Errorf("the samples of the first 12 seconds are %v, want the last two", got)
	}
}

func TestADamagedSecretSignsNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := openSigner(new(storage), file); !strings.Contains(fmt.Sprint(err), "remove it") {
		t.Errorf("an empty secret gave %v", err)
	}
}

func FuzzAccessToken(f *testing.F) {
	s := &signer{secret: []byte("secret")}
	good := s.token("hash", "sandbox")
	f.Add(good, "sandbox")
	f.Add(good, "other")
	f.Add(strings.Replace(good, "hash", "hush", 1), "sandbox")
	f.Fuzz(func(t *testing.T, token, id string) {
		if hash, ok := s.keyOf(token, id); ok != (token == good && id == "sandbox") || ok && hash != "hash" {
			t.Errorf("%q for %q gave %q, %t", token, id, hash, ok)
		}
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b&c", "50% + ü=")
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = parseMetadata(key + value)
		got, err := parseMetadata(url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode())
		if err != nil || !maps.Equal(got, map[string]string{key: value}) {
			t.Errorf("%q=%q was read as %q (%v)", key, value, got, err)
		}
	})
}

func FuzzMeminfo(f *testing.F) {
	f.Add("HugePages_Total:  0\nMemFree: -1 kB\nMemTotal: 99999999999999999999 kB")
	f.Fuzz(func(t *testing.T, text string) {
		sizes := parseMeminfo(text + "\nCached:    12 kB\n")
		if sizes["Cached"] != 12<<10 || slices.Min(slices.Collect(maps.Values(sizes))) < 0 {
			t.Errorf("%q gave %v", text, sizes)
		}
	})
}

func TestRacingServersShareOneSecret(t *testing.T) {
	shared, file := new(storage), filepath.Join(t.TempDir(), "secret")
	var tokens [8]string
	var opening sync.WaitGroup
	for i := range tokens {
		opening.Go(func() {
			if s, err := openSigner(shared, file); err == nil {
				tokens[i] = s.token("hash", "sandbox")
			}
		})
	}
	opening.Wait()
	if got := slices.Compact(tokens[:]); len(got) != 1 || got[0] == "" {
		t.Errorf("the servers signed %q", got)
	}
}
