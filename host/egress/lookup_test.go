package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// The default hooks ask a name server for exactly the given name.
func TestLookupsThroughAResolver(t *testing.T) {
	asked := make(chan string, 16)
	server := listen(t, func(conn net.Conn) {
		var size [2]byte
		must(io.ReadFull(conn, size[:]))
		query := make([]byte, size[1])
		must(io.ReadFull(conn, query))
		var m dnsmessage.Message
		must(0, m.Unpack(query))
		q := m.Questions[0]
		asked <- q.Name.String()
		m.Response, m.RecursionAvailable = true, true
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		switch {
		case strings.HasPrefix(q.Name.String(), "missing"):
			m.RCode = dnsmessage.RCodeNameError
		case q.Type == dnsmessage.TypeSRV:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.SRVResource{Target: dnsmessage.MustNewName("db.test."), Port: 7}}}
		default:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.TXTResource{TXT: []string{"a", "b"}}}}
		}
		reply := must(m.Pack())
		must(conn.Write(append([]byte{0, byte(len(reply))}, reply...)))
	})
	g := newGuest(t, Config{}).gateway
	if records, err := g.LookupTXT(t.Context(), "a.test"); records != nil || err != nil {
		t.Errorf("with only Resolve set, a name has the records %q (%v)", records, err)
	}
	g.config.lookUpWith(&net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialLoopback(ctx, "tcp", server)
	}})
	got := fmt.Sprint(*must(g.LookupSRV(t.Context(), "_ldap._tcp.a.test"))[0], must(g.LookupTXT(t.Context(), "a.test")), must(g.LookupTXT(t.Context(), "missing")))
	for len(asked) > 0 {
		got += " " + <-asked
	}
	if want := "{db.test. 7 0 0} [ab] [] _ldap._tcp.a.test. a.test. missing."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
