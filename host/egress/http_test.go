package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"testing"
)

// expectRead reads as many bytes as want has, which must be those.
func expectRead(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got[:n], err, want)
	}
}

func expectRest(t *testing.T, r io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || string(got) != want {
		t.Errorf("read %.500q, %v; want %.500q", got, err, want)
	}
}

// The headers here are in the order in which net/http writes them.
func TestBytesAreKept(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>"
	head := func(line string) string { return line + " HTTP/1.1\r\nHost: " + api + "\r\n" }
	for _, c := range []struct{ request, response string }{
		{head("GET /a%2fb/../c//%7E{é}|?q=%zz;a&&b=+") + "\r\n", ok},
		{head("GET //a/%2F?") + "\r\n", ok},
		{head("OPTIONS *") + "\r\n", ok},
		{"GET / HTTP/1.1\r\nHost: API.example.test.:443\r\n\r\n", ok},
		{head("GET /") + "User-Agent: mine\r\nAccept-Encoding: gzip\r\nConnection: keep-alive\r\nCookie: a\r\nCookie: b\r\nX-Forwarded-For: me\r\n\r\n",
			"HTTP/1.1 302 Found\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\nLocation: /x\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nno"},
		{head("HEAD /") + "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"},
		{head("PUT /") + "Content-Length: 2\r\n\r\nhi", "HTTP/1.1 204 No Content\r\n\r\n"},
		{head("POST /") + "Transfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nhi\r\n0\r\nSum: 1\r\n\r\n",
			"HTTP/1.1 200 OK\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nho\r\n0\r\nSum: 2\r\n\r\n"},
	} {
		g := newGuest(t, Config{})
		g.serveRaw(func(conn *tls.Conn) {
			for range 2 {
				expectRead(t, conn, c.request)
				fmt.Fprint(conn, c.response)
			}
		})
		conn := g.dialTLS()
		for range 2 {
			fmt.Fprint(conn, c.request)
			expectRead(t, conn, c.response)
		}
	}
}

func TestNothingIsAdded(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "<html>", r.ProtoMajor, " ", r.Host, r.RequestURI, " ", r.Header)
		})
		r := g.request("GET", apiURL, nil, "X-One", "1")
		r.URL.Opaque, r.URL.RawQuery = "/%2f{a}", "a;b=%"
		got := g.do(client, r)
		version := 1
		if client.Protocols.HTTP2() {
			version = server
		}
		got.expect(t, 200, fmt.Sprint("<html>", version, " ", api, "/%2f{a}?a;b=% map[X-One:[1]]"))
		if len(got.header) > 0 {
			t.Errorf("the response gained %q", got.header)
		}
	})
}

func TestEventsAreNotHeldBack(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		events := make(chan string)
		defer close(events)
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "99") // which makes some proxies wait
			w.(http.Flusher).Flush()
			for event := range events {
				fmt.Fprint(w, event)
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done() // the client's leaving must reach the server
		})
		response, err := client.RoundTrip(g.request("GET", apiURL, nil))
		if err != nil {
			t.Fatal(err)
		}
		for _, event := range []string{"data: 1\n\n", "data: 2\n\n"} {
			events <- event
			expectRead(t, response.Body, event)
		}
		response.Body.Close()
		g.expectAudit("200 sent=0 received=18 aborted: the connection ended")
	})
}

func TestFullDuplexAndTrailers(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			must(0, http.NewResponseController(w).EnableFullDuplex())
			_, _ = io.Copy(flushingWriter{w}, r.Body)
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", r.Trailer.Get("Wanted")+r.Header.Get("Te"))
		})
		body, send := io.Pipe()
		r := g.request("POST", apiURL, body, "Te", "trailers")
		r.Trailer = http.Header{"Wanted": {"5"}}
		go fmt.Fprint(send, "one")
		response, err := client.RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		expectRead(t, response.Body, "one")
		fmt.Fprint(send, "two")
		expectRead(t, response.Body, "two")
		send.Close()
		expectRest(t, response.Body, "")
		if want := (http.Header{"Grpc-Status": {"5trailers"}}); !reflect.DeepEqual(response.Trailer, want) {
			t.Errorf("trailers %q, want %q", response.Trailer, want)
		}
		g.expectAudit("200 sent=6 received=6")
	})
}

func TestLargeBodies(t *testing.T) {
	data := make([]byte, 8<<20)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			sum := crc32.NewIEEE()
			w.Header().Set("Sum", fmt.Sprint(r.ContentLength, must(io.Copy(sum, r.Body)), sum.Sum32()))
			_, _ = w.Write(data)
		})
		got := g.do(client, g.request("PUT", apiURL, bytes.NewReader(data), "Expect", "100-continue"))
		if want := fmt.Sprint(len(data), len(data), crc32.ChecksumIEEE(data)); got.header.Get("Sum") != want || got.body != string(data) {
			t.Errorf("the server got %s, want %s; the client got %d bytes", got.header.Get("Sum"), want, len(got.body))
		}
	})
}

func TestServerDecidesOnContinue(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	conn := g.dialTLS()
	fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: %s\r\nExpect: 100-continue\r\nContent-Length: 999999999\r\n\r\n", api)
	expectRead(t, conn, "HTTP/1.1 413 ")
}

func TestUnreadBodyIsNoRequest(t *testing.T) {
	g := newGuest(t, Config{})
	g.serveRaw(func(conn *tls.Conn) {
		must(http.ReadRequest(bufio.NewReader(conn)))
		fmt.Fprint(conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	conn, inner := g.dialTLS(), "GET /inner HTTP/1.1\r\nHost: "+api+"\r\n\r\n"
	fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\nx", api, 1+len(inner))
	expectRead(t, conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
	fmt.Fprint(conn, inner)
	expectRest(t, conn, "")
}

func TestEarlyHints(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			hello(w, r)
		})
		var hints string
		got := g.do(client, g.request("GET", apiURL, nil).WithContext(httptrace.WithClientTrace(g.ctx, &httptrace.ClientTrace{
			Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
				hints += fmt.Sprint(status, header)
				return nil
			},
		})))
		if hints != "103 map[Link:[</a.css>]]" || got.body != "hello" || got.header["Link"] != nil {
			t.Errorf("got %q, then %v", hints, got)
		}
	})
}

func TestTruncatedResponseAborts(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		g.serve(api, server, func(w http.ResponseWriter, r *http.Request) {
			hello(w, r)
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		response, err := client.RoundTrip(g.request("GET", apiURL, nil))
		if err == nil {
			defer response.Body.Close()
			_, err = io.ReadAll(response.Body)
		}
		if err == nil {
			t.Error("a part of a body passed for the whole")
		}
		g.expectAudit("aborted: the server broke its response off")
	})
}

func TestTruncatedUploadAborts(t *testing.T) {
	eachVersion(t, func(t *testing.T, g *guest, client *http.Transport, server int) {
		body, send := io.Pipe()
		ended := make(chan error)
		g.serve(api, server, func(_ http.ResponseWriter, r *http.Request) {
			expectRead(t, r.Body, "part")
			send.CloseWithError(errors.New("gone"))
			_, err := io.ReadAll(r.Body)
			ended <- err
		})
		go fmt.Fprint(send, "part")
		if response, err := client.RoundTrip(g.request("PUT", apiURL, body)); err == nil {
			response.Body.Close()
		}
		if <-ended == nil {
			t.Error("a part of a body passed for the whole")
		}
	})
}

func TestUpgrade(t *testing.T) {
	const (
		request  = "GET / HTTP/1.1\r\nHost: " + api + "\r\nConnection: Upgrade\r\nUpgrade: other\r\nX-Api-Key: %s\r\n\r\n"
		response = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n"
	)
	g := newGuest(t, Config{})
	g.addSecret("KEY", api, token("a"), "s3cret")
	g.serveRaw(func(conn *tls.Conn) {
		expectRead(t, conn, fmt.Sprintf(request, "s3cret"))
		fmt.Fprint(conn, response+"hello")
		_, _ = io.Copy(conn, conn)
		fmt.Fprint(conn, "bye")
	})
	conn := g.dialTLS()
	fmt.Fprintf(conn, request+"early", token("a"))
	expectRead(t, conn, response+"helloearly")
	fmt.Fprint(conn, "ping")
	expectRead(t, conn, "ping")
	conn.CloseWrite()
	expectRest(t, conn, "bye")
	g.expectAudit("101 sent=9 received=17 secrets=KEY")
}

func TestPlainHTTP(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto, r.Header) }))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	g := newGuest(t, Config{})
	g.connectTo(api+":80", server.Listener.Addr().String())
	g.do(g.client(2), g.request("GET", "http://"+api, nil)).expect(t, 200, "HTTP/2.0map[]")
	g.expectAudit("GET http://" + api + "/ 200")
	upgrade := g.request("GET", "http://"+api, nil, "Connection", "Upgrade, HTTP2-Settings", "Upgrade", "h2c", "HTTP2-Settings", "")
	g.do(g.client(1), upgrade).expect(t, 200, "HTTP/1.1map[]")
}

// GET is the method for which the transport would probe a body, and find that this one is empty.
func TestTrailersOfAnEmptyBody(t *testing.T) {
	g := newGuest(t, Config{})
	g.serve(api, 1, func(w http.ResponseWriter, r *http.Request) {
		expectRest(t, r.Body, "")
		fmt.Fprintf(w, "<%s>", r.Trailer.Get("Sum"))
	})
	r := g.request("GET", apiURL, io.MultiReader())
	r.Trailer = http.Header{"Sum": {"0"}}
	g.do(g.client(2), r).expect(t, 200, "<0>")
}

func TestNoUpgradeWithinABody(t *testing.T) {
	const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
	g := newGuest(t, Config{})
	g.serveRaw(func(conn *tls.Conn) {
		expectRead(t, conn, "POST /")
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n"+upgrade+"\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	conn := g.dialTLS()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: "+api+"\r\n"+upgrade+"Content-Length: 9\r\n\r\nhalf")
	expectRead(t, conn, "HTTP/1.1 502")
	conn.Close()
	g.expectAudit("502", "before the request's body had ended")
}
