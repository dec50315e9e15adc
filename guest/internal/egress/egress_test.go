//go:build linux

package egress

import (
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/waxvm/waxvm/guest/internal/bpf/bpftest"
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

// Whatever is asked, only an allowed name gets an address.
func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"API.example.com.", "other.test."} {
		query := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}
		packed, _ := query.Pack()
		f.Add(packed)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		s := &Server{rules: policy{{Pattern: "api.example.com", Port: 443}}, changed: make(chan struct{})}
		packed, err := s.answer(query)
		var reply dnsmessage.Message
		if err != nil || reply.Unpack(packed) != nil {
			return
		}
		asked := reply.Questions[0]
		if allowed := strings.ToLower(asked.Name.String()) == "api.example.com." && asked.Type == dnsmessage.TypeA; allowed != (len(reply.Answers) == 1) {
			t.Errorf("%v got %v", asked, reply.Answers)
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
