package egress

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

// showAuthorization answers with a download, which the gateway does not redact.
func showAuthorization(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	fmt.Fprintf(w, "<%s>", strings.Join(r.Header["Authorization"], "|"))
}

func basic(credentials string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestSwap(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, showAuthorization)
		g.addSecret("KEY", api, token("a"), "s3cret")
		g.addSecret("OTHER", "*.example.test", token("b"), "$1"+token("a"))
		for _, c := range []struct{ sent, want, audit string }{
			{"Bearer " + token("a"), "Bearer s3cret", " secrets=KEY"},
			{basic("u:" + token("a")), "Basic dTpzM2NyZXQ=", " secrets=KEY"},
			{"basic  " + strings.TrimRight(basic(token("a") + ":")[6:], "="), "basic czNjcmV0Og==", " secrets=KEY"},
			{"Basic " + token("a"), "Basic s3cret", " secrets=KEY"},
			{token("b") + "," + token("a"), "$1" + token("a") + ",s3cret", " secrets=KEY,OTHER"},
			{"Basic  dTpw", "Basic  dTpw", ""},
			{"waxvm_abc", "waxvm_abc", ""},
		} {
			g.do(client, g.request("GET", apiURL+"/v1?key=hidden", nil, "Authorization", c.sent)).expect(t, 200, "<"+c.want+">")
			want := fmt.Sprintf("GET %s/v1 200 sent=0 received=%d%s", apiURL, len(c.want)+2, c.audit)
			if line := g.expectAudit(); line != want {
				t.Errorf("audit line %q, want %q", line, want)
			}
		}
	})
}

func TestSecretGoesNowhereElse(t *testing.T) {
	g := newGuest(t, Config{})
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.serve("other.test", 2, showAuthorization)
	g.get("https://other.test", "Authorization", token("a")).expect(t, 200, token("a"))

	plain := httptest.NewServer(http.HandlerFunc(showAuthorization))
	defer plain.Close()
	g.connectTo(api+":80", plain.Listener.Addr().String())
	g.do(g.client(1), g.request("GET", "http://"+api, nil, "Authorization", token("a"))).expect(t, 200, token("a"))

	g.serve(api, 2, func(w http.ResponseWriter, r *http.Request) { _ = r.Write(w) })
	got := g.do(g.client(2), g.request("POST", apiURL+"/"+token("a")+"?"+token("a"), strings.NewReader(token("a"))))
	if strings.Count(got.body, token("a")) != 3 {
		t.Errorf("a token outside the headers was changed: %q", got.body)
	}
}

func TestTokenRefusals(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 2, unreached(t))
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.addSecret("ELSEWHERE", "other.test", token("b"), "s3cret")
	g.sibling("two").addSecret("KEY", api, token("c"), "s3cret")
	for _, c := range []struct {
		method, sent string
		status       int
		reason       string
	}{
		{"GET", token("c"), 401, "from an earlier boot or another session"},
		{"GET", basic("u:" + token("d")), 401, "from an earlier boot or another session"},
		{"GET", token("a") + token("d"), 401, "from an earlier boot or another session"},
		{"GET", token("b"), 401, "ELSEWHERE is not for " + api},
		{"TRACE", token("a"), 405, "can't carry a secret"},
		{"track", token("a"), 405, "can't carry a secret"},
		{"GET", strings.Repeat(token("a"), maxTokens+1), 431, "more than 32 tokens"},
	} {
		g.do(g.client(1), g.request(c.method, apiURL, nil, "X-Api-Key", c.sent)).expect(t, c.status, c.reason)
		g.expectAudit(fmt.Sprint(c.status, " sent=0 received=0 refused: "), c.reason)
	}
}

func TestSecretValues(t *testing.T) {
	for _, c := range []struct {
		value  string
		status int
		want   string
	}{
		{"s3cret\n", 200, "<s3cret>"},
		{"\ufeffs3cret \r\n\r\n", 200, "<s3cret>"},
		{"", 502, "no value for the secret KEY"},
		{"\n", 502, "no value for the secret KEY"},
		{"s3cret\r\nX-Other: 1", 502, "can't go in a header"},
		{"s3cret\x00", 502, "can't go in a header"},
		{strings.Repeat("s3cret", maxSecretBytes), 502, "can't go in a header"},
	} {
		g := newGuest(t, Config{})
		g.serve(api, 2, showAuthorization)
		g.addSecret("KEY", api, token("a"), c.value)
		got := g.get(apiURL, "Authorization", token("a"))
		got.expect(t, c.status, c.want)
		if line := g.expectAudit(); strings.Contains(line, "s3cret") || c.status != 200 && strings.Contains(got.body, "s3cret") {
			t.Errorf("the value shows in %q or %q", line, got.body)
		}
	}
}

func TestSecretHook(t *testing.T) {
	var calls atomic.Int32
	g := newGuest(t, Config{Secret: func(_ context.Context, session, name string) (string, error) {
		switch call := calls.Add(1); call {
		case 3:
			return "", fmt.Errorf("vault: %w", fs.ErrNotExist)
		case 4:
			return "", errors.New("vault: s3cret has expired")
		default:
			return fmt.Sprint(session, name, call), nil
		}
	}})
	g.serve(api, 2, showAuthorization)
	g.addSecret("KEY", api, token("a"), "stored")
	client := g.client(2)
	for _, want := range []string{"<oneKEY1|oneKEY1>", "<oneKEY2|oneKEY2>", "<stored|stored>", "waxvm gateway: the host failed to look up the secret KEY\n"} {
		got := g.do(client, g.request("GET", apiURL, nil, "Authorization", token("a"), "Authorization", token("a")))
		if line := g.expectAudit(); got.body != want || strings.Contains(line, "s3cret") {
			t.Errorf("got %q and the audit line %q, want %q", got.body, line, want)
		}
	}
}

func FuzzReplaceTokens(f *testing.F) {
	for _, seed := range []string{token("a"), basic("u:" + token("a")), "Basic ====", "basic dTpw", "waxvm_" + token("0") + "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		replaced := false
		got := must(replaceTokens(value, func(before, _ string) (string, error) {
			replaced = true
			return before + "<secret>", nil
		}))
		_, credentials, _ := cutBasic(got)
		if replaced == (got == value) || tokenShape.MatchString(got) || replaced && !strings.Contains(got+credentials, "<secret>") {
			t.Errorf("%q became %q", value, got)
		}
	})
}

func TestOnlyCredentialHeadersAreSwapped(t *testing.T) {
	g := newGuest(t, Config{})
	g.addSecret("OTHER", api, token("b"), "other")
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.update(func(p *outbound.Policy) { p.Secrets[0].Headers = []string{"x-MINE"} })
	got := make(chan string, 1)
	g.serve(api, 2, func(_ http.ResponseWriter, r *http.Request) { got <- r.Header.Get(r.URL.Path[1:]) })
	for _, c := range []struct{ header, sent, want, audit string }{
		{"Authorization", token("a"), "s3cret", "secrets=KEY"},
		{"X-Api-Key", token("a"), "s3cret", "secrets=KEY"},
		{"X-Mine", token("a"), "s3cret", "secrets=KEY"},
		{"X-Mine", token("b"), token("b"), "OTHER was not swapped in X-Mine, for which the secret needs header=X-Mine"},
		{"Anthropic-Beta", token("a"), token("a"), "KEY was not swapped"},
		{"X-Github-Api-Version", basic("u:" + token("a")), basic("u:" + token("a")), "KEY was not swapped"},
		{"Origin", token("a"), token("a"), "KEY was not swapped"},
		{"Referer", token("c"), token("c"), " 200 "},
	} {
		g.get(apiURL+"/"+c.header, c.header, c.sent).expect(t, 200, "")
		if g.expectAudit(c.audit); len(got) == 0 || <-got != c.want {
			t.Errorf("%s did not arrive as %q", c.header, c.want)
		}
	}
	g.get(apiURL, "X-Mine", token("c")).expect(t, 401, "from an earlier boot")
}

func TestValueGoesOnlyToItsOwnHosts(t *testing.T) {
	g := newGuest(t, Config{})
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.update(func(p *outbound.Policy) { p.Secrets[0].Hosts = []string{"*"} })
	g.serve(api, 2, showAuthorization)
	g.serve("other.test", 2, unreached(t))
	g.get(apiURL, "Authorization", token("a")).expect(t, 200, "<s3cret>")
	g.get("https://other.test", "Authorization", token("a")).expect(t, 502, "was given for other hosts than other.test")
}

func TestPrefixIsPartOfTheToken(t *testing.T) {
	const prefix, key = "sk-ant-", "api03-0123456789"
	g := newGuest(t, Config{})
	received := make(chan string, 1)
	g.serve(api, 2, func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		received <- sent
		if _, credentials, ok := cutBasic(sent); ok {
			sent = credentials
		}
		fmt.Fprint(w, sent, " ", strings.ReplaceAll(sent, prefix, ""))
	})
	g.addSecret("PAIR", api, token("c"), strings.TrimPrefix(basic("someone:password-0123"), "Basic "))
	g.addSecret("OTHER", api, token("b"), "unlike-its-prefix")
	g.addSecret("KEY", api, token("a"), prefix+key)
	g.update(func(p *outbound.Policy) {
		for i := range p.Secrets {
			p.Secrets[i].Prefix = prefix
		}
	})
	a, b, c := prefix+token("a"), prefix+token("b"), prefix+token("c")
	for _, test := range []struct{ sent, received, quoted string }{
		{"Bearer " + a, "Bearer " + prefix + key, "Bearer " + a + " Bearer " + token("a")},
		{b, "unlike-its-prefix", b + " " + b},
		{a + b, prefix + key + "unlike-its-prefix", a + b + " " + token("a") + b},
		{basic("u:" + a), basic("u:" + prefix + key), "u:" + a + " u:" + token("a")},
		{"Basic " + c, basic("someone:password-0123"), c + " " + c},
	} {
		if got := g.get(apiURL, "Authorization", test.sent); got.body != test.quoted {
			t.Fatalf("%q was quoted as %q, want %q", test.sent, got.body, test.quoted)
		}
		if got := <-received; got != test.received {
			t.Errorf("%q arrived as %q, want %q", test.sent, got, test.received)
		}
	}
	g.get(apiURL, "Authorization", token("a")).expect(t, 401, "has lost its prefix sk-ant-")
	g.get(apiURL, "Authorization", prefix+token("d")).expect(t, 401, "stable=true")
}
