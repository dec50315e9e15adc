//go:build linux

package egress

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/waxvm/waxvm/guest/internal/bpf/bpftest"
	"github.com/waxvm/waxvm/proto/protocol"
)

func FuzzDestination(f *testing.F) {
	syn := "\x45\x00\x00\x3c\x00\x00\x40\x00\x40\x06\x00\x00\xc0\x00\x02\x02\xc6\x12\x00\x02\x80\x00\x20\xfb"
	if to, _ := destination([]byte(syn)); to.String() != "198.18.0.2:8443" {
		f.Errorf("got %v", to)
	}
	f.Add([]byte(syn))
	f.Add([]byte("\x4f" + syn[1:]))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if to, ok := destination(packet); ok != to.IsValid() {
			t.Errorf("got %v, %t", to, ok)
		}
	})
}

// Whatever is asked, only an allowed name gets an address, or goes to the host.
func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"API.example.com.", "other.test.", "_mongodb._tcp.api.example.com.", "_data._tcp.api.example.com."} {
		f.Add(packQuery(name, dnsmessage.TypeA))
		f.Add(packQuery(name, dnsmessage.TypeSRV))
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		s := newServer("api.example.com")
		var parser dnsmessage.Parser
		_, _ = parser.Start(query) // if this fails, so does Question
		asked, err := parser.Question()
		if err != nil {
			return
		}
		reply := dnsmessage.Message{Questions: []dnsmessage.Question{asked}}
		lookup := s.answerLocally(&reply)
		if allowed := strings.ToLower(asked.Name.String()) == "api.example.com." && asked.Type == dnsmessage.TypeA; allowed != (len(reply.Answers) == 1) {
			t.Errorf("%v got %v", asked, reply.Answers)
		}
		if lookup != nil && protocol.ServiceDomain(lookup.host) != "api.example.com" {
			t.Errorf("%v made the host look up %s", asked, lookup.host)
		}
	})
}

func newServer(pattern string) *Server {
	return &Server{rules: policy{{Pattern: pattern, Port: 443}}, lookups: map[uint64]*attempt{}, changed: make(chan struct{})}
}

func packQuery(name string, recordType dnsmessage.Type) []byte {
	query := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: recordType, Class: dnsmessage.ClassINET}}}
	packed, _ := query.Pack()
	return packed
}

// A stream's reply, if there is one, is one whole message.
func FuzzAnswerNext(f *testing.F) {
	query := packQuery("other.test.", dnsmessage.TypeTXT)
	f.Add(append([]byte{0, byte(len(query))}, query...))
	f.Fuzz(func(t *testing.T, input []byte) {
		var written bytes.Buffer
		err := (&Server{changed: make(chan struct{})}).answerNext(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(input), &written})
		if err == nil && int(binary.BigEndian.Uint16(written.Bytes())) != written.Len()-2 || err != nil && written.Len() > 0 {
			t.Errorf("%q got %q and %v", input, written.Bytes(), err)
		}
	})
}

func TestLookupsAreLimitedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer("*")
		replies := make(chan dnsmessage.Message, protocol.MaxLookups+1)
		for range cap(replies) {
			if err := s.answer(packQuery("a.test.", dnsmessage.TypeTXT), func(reply dnsmessage.Message) { replies <- reply }); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		if len(replies) != 1 {
			t.Errorf("%d queries were answered at once, want only the one over the limit", len(replies))
		}
		for range cap(replies) {
			if reply := <-replies; reply.RCode != dnsmessage.RCodeServerFailure {
				t.Errorf("a query that no host answered got %v", reply.RCode)
			}
		}
		if len(s.lookups) > 0 {
			t.Errorf("%d lookups are left", len(s.lookups))
		}
	})
}

func TestSYNFilter(t *testing.T) {
	const syn, ack = 0x02, 0x10
	filter, err := synFilter()
	if err != nil {
		t.Fatal(err)
	}
	for _, ipHeader := range []int{20, 60} {
		for flags, want := range map[byte]uint32{syn: headerBytes, syn | ack: 0, ack: 0} {
			packet := make([]byte, ipHeader+20)
			packet[0] = 0x40 | byte(ipHeader/4)
			packet[ipHeader+13] = flags
			if got := bpftest.Run(t, filter, packet); got != want {
				t.Errorf("flags %#x after an IP header of %d bytes: %d bytes pass, want %d", flags, ipHeader, got, want)
			}
		}
	}
}
