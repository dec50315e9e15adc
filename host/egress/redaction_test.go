package egress

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
)

const key = "s3cret/<key>+value"

// quotingGuest has the secret key, and a server that is given what it received in Authorization.
func quotingGuest(t *testing.T, config Config, serve func(w http.ResponseWriter, r *http.Request, received string)) *guest {
	g := newGuest(t, config)
	g.addSecret("KEY", api, token("a"), key)
	g.serve(api, 2, func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.Header.Get("Authorization")) })
	return g
}

func TestEveryPartOfAResponseIsRedacted(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.addSecret("KEY", api, token("a"), "s3cret")
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			received := r.Header.Get("Authorization")
			w.Header().Set("Link", received)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("X-"+received, "1")
			w.Header().Set("Trailer", "Declared, Y-"+received)
			w.WriteHeader(must(strconv.Atoi(r.URL.Path[1:])))
			for _, c := range "bad key " + received + ", sorry s3" {
				fmt.Fprint(flushingWriter{w}, string(c))
			}
			w.Header().Set("Declared", received)
			w.Header().Set("Y-"+received, "1")
			w.Header().Set(http.TrailerPrefix+"Grpc-Message", received)
		})
		for _, status := range []int{200, 302, 401, 500} {
			var hint string
			r := g.request("GET", fmt.Sprint(apiURL, "/", status), nil, "Authorization", token("a"))
			got := g.do(client, r.WithContext(httptrace.WithClientTrace(g.ctx, &httptrace.ClientTrace{
				Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
					hint = header.Get("Link")
					return nil
				},
			})))
			got.expect(t, status, "bad key "+token("a")+", sorry s3")
			parts := []string{hint, got.header.Get("Link"), got.trailer.Get("Declared"), got.trailer.Get("Grpc-Message")}
			if strings.Join(parts, "") != strings.Repeat(token("a"), 4) || strings.Contains(strings.ToLower(fmt.Sprint(got)), "s3cret") {
				t.Errorf("got %q, then %v", hint, got)
			}
		}
	})
}

func TestQuotedFormsAreRedacted(t *testing.T) {
	g := quotingGuest(t, Config{}, func(w http.ResponseWriter, r *http.Request, received string) {
		w.Header().Set("Content-Type", r.Header.Get("Accept"))
		if r.URL.Path == "/error" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "%s %s %s", must(json.Marshal(received)), url.QueryEscape(received), password)
	})
	bearer := fmt.Sprintf(`"Bearer %s" Bearer+%[1]s `, token("a"))
	for _, kind := range []string{"", "text/html", "application/json", "application/problem+json", "application/x-ndjson", "application/xml"} {
		g.get(apiURL, "Authorization", "Bearer "+token("a"), "Accept", kind).expect(t, 200, bearer)
	}
	g.get(apiURL+"/error", "Authorization", "Bearer "+token("a"), "Accept", "application/cbor").expect(t, 400, bearer)

	sent := basic("u:" + token("a"))
	g.get(apiURL, "Authorization", sent).expect(t, 200, fmt.Sprintf(`"%s" Basic+%s %s`, sent, sent[len("Basic "):], token("a")))
	for _, pad := range []string{"", "u", "uu"} {
		user := strings.Repeat("u", 300) + pad
		got, whole := g.get(apiURL, "Authorization", basic(user+":"+token("a"))), basic(user+":"+key)
		if core := whole[len(whole)-16 : len(whole)-4]; strings.Contains(got.body, core) {
			t.Errorf("long credentials came back as %q", got.body)
		}
	}

	g.addSecret("ENCODED", api, token("b"), basic("user:a-long-password")[len("Basic "):])
	g.get(apiURL, "Authorization", "Basic "+token("b")).expect(t, 200, fmt.Sprintf(`"Basic %s" Basic+%[1]s %[1]s`, token("b")))
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

func TestCompressedEventsAreRedactedAtOnce(t *testing.T) {
	for encoding, compress := range map[string]func(io.Writer) compressor{
		"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	} {
		events := make(chan string)
		g := quotingGuest(t, Config{}, func(w http.ResponseWriter, r *http.Request, received string) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Content-Encoding", encoding)
			w.Header().Set("Offered", r.Header.Get("Accept-Encoding")+r.Header.Get("Accept-Charset"))
			w.(http.Flusher).Flush()
			body := compress(flushingWriter{w})
			for event := range events {
				fmt.Fprint(body, event)
				body.Flush()
			}
			body.Close()
			w.Header().Set(http.TrailerPrefix+"Key", received)
		})
		t.Cleanup(func() {
			if t.Failed() {
				close(events)
			}
		})
		response, err := g.client(2).RoundTrip(g.request("GET", apiURL, nil, "Authorization", token("a"), "Accept-Encoding", "br, gzip", "Accept-Charset", "utf-16"))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if got := response.Header; got.Get("Offered") != "gzip" || got["Content-Encoding"] != nil {
			t.Fatalf("the response has the header %q", got)
		}
		for _, c := range [][2]string{{"data: s3\n\n", "data: s3\n\n"}, {"data: " + key[:5], "data: "}, {key[5:] + "\n\n", token("a") + "\n\n"}} {
			events <- c[0]
			expectRead(t, response.Body, c[1])
		}
		if t.Failed() {
			return
		}
		close(events)
		expectRest(t, response.Body, "")
		if response.Body.Close(); response.Trailer.Get("Key") != token("a") {
			t.Errorf("the trailers are %q", response.Trailer)
		}
	}
}

func TestUnreadableEncodingIsRefused(t *testing.T) {
	g := quotingGuest(t, Config{}, func(w http.ResponseWriter, _ *http.Request, received string) {
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, received)
	})
	g.get(apiURL, "Authorization", token("a")).expect(t, 502, "Content-Encoding that was not asked for")
	g.get(apiURL, "Authorization", "none").expect(t, 200, "none")
}

func TestRangesCannotCutAValue(t *testing.T) {
	before, after := strings.Repeat("<", 1000), strings.Repeat(">", 1000)
	g := quotingGuest(t, Config{}, func(w http.ResponseWriter, r *http.Request, received string) {
		w.Header().Set("Content-Type", r.Header.Get("Accept"))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(before+received+after))
	})
	client := g.client(2)
	get := func(method, kind, part string) answer {
		return g.do(client, g.request(method, apiURL, nil, "Authorization", token("a"), "Accept", kind, "Range", "bytes="+part))
	}
	masked := before + strings.Repeat("*", len(key)) + after
	for _, c := range [][2]int{{0, 0}, {0, 1003}, {1001, 1002}, {1010, 1100}, {2000, len(masked) - 1}} {
		got := get("GET", "text/plain", fmt.Sprintf("%d-%d", c[0], c[1]))
		if got.status != 206 || got.body != masked[c[0]:c[1]+1] || got.header.Get("Content-Range") != fmt.Sprintf("bytes %d-%d/%d", c[0], c[1], len(masked)) {
			t.Errorf("the bytes %v are %v", c, got)
		}
	}
	get("GET", "text/plain", "-1002").expect(t, 206, "**"+after)
	get("GET", "text/plain", "1000-1003,1004-1030").expect(t, 200, before+token("a")+after)
	get("GET", "text/plain", "9000-").expect(t, 416, "")
	get("POST", "text/plain", "1000-1003").expect(t, 502, "ask for all of it")
	if got := get("GET", "application/zip", "0-9"); got.body != before[:10] || got.header.Get("Content-Length") != "10" {
		t.Errorf("a part of a download is %v", got)
	}
}

func TestWrapSeesRedactedResponses(t *testing.T) {
	g := quotingGuest(t, Config{Wrap: func(_ string, next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			response := must(next.RoundTrip(r))
			defer response.Body.Close()
			expectRest(t, response.Body, token("a"))
			return &http.Response{StatusCode: http.StatusNoContent}, nil
		})
	}}, func(w http.ResponseWriter, _ *http.Request, received string) { fmt.Fprint(w, received) })
	g.get(apiURL, "Authorization", token("a")).expect(t, 204, "")
}

func TestWebSocketMessagesAreRedacted(t *testing.T) {
	const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
	long := strings.Repeat(" ", 65533)
	g := newGuest(t, Config{})
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.serveRaw(func(conn *tls.Conn) {
		r := must(http.ReadRequest(bufio.NewReader(conn)))
		fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\n%sX-Got: %s%s\r\n\r\n", upgrade, r.Header.Get("Authorization"), r.Header.Get("Sec-WebSocket-Extensions"))
		fmt.Fprint(conn, "\x81\x02s3")
		expectRead(t, conn, "ping")
		fmt.Fprint(conn, "\x01\x04a s3"+"\x89\x06s3cret"+"\x80\x05cret!"+"\x82\x07\x00s3cret")
		fmt.Fprint(conn, "\x81\x7f\x00\x00\x00\x00\x00\x01\x00\x03"+long+"s3cret"+"\x88\x08\x03\xf0s3cret")
		conn.Close()
	})
	conn := g.dialTLS()
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n%sAuthorization: %s\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n", api, upgrade, token("a"))
	expectRead(t, conn, "HTTP/1.1 101 Switching Protocols\r\n"+upgrade+"X-Got: "+token("a")+"\r\n\r\n"+"\x81\x02s3")
	fmt.Fprint(conn, "ping")
	expectRest(t, conn, "\x01\x02a "+"\x89\x06******"+"\x80\x2f"+token("a")+"!"+"\x82\x07\x00******"+
		"\x01\x7e\xff\xfd"+long+"\x80\x2e"+token("a")+"\x88\x08\x03\xf0******")
}

func TestKeyIsRedactedWhereverItIsInTheValue(t *testing.T) {
	const text, want = "ada.lovelace@example.com 0123456789abcdef", "ada.lovelace@example.com TOKEN"
	for _, value := range []string{"Bearer 0123456789abcdef", "ada.lovelace@example.com:0123456789abcdef", "0123456789abcdef:x-oauth-basic", "0123456789abcdef:"} {
		var s swap
		if s.redactValue(value, "TOKEN"); s.redactor.String(text) != want {
			t.Errorf("for %q, the text became %q", value, s.redactor.String(text))
		}
	}
}
