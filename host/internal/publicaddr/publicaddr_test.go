package publicaddr

import (
	"net/netip"
	"strings"
	"testing"
)

func TestPublicAddresses(t *testing.T) {
	for address := range strings.FieldsSeq(`9.255.255.255 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
		2a00::1 ::ffff:11.22.33.44 64:ff9b::11.22.33.44 2002:b16:212c::1`) {
		if !Is(netip.MustParseAddr(address)) {
			t.Errorf("%s is refused", address)
		}
	}
}

func FuzzIs(f *testing.F) {
	f.Add([]byte{10, 0, 0, 1})
	f.Add(netip.MustParseAddr("2a00::1").AsSlice())
	f.Fuzz(func(t *testing.T, raw []byte) {
		addr, _ := netip.AddrFromSlice(raw)
		if Is(addr) && (!addr.IsGlobalUnicast() || addr.IsPrivate()) {
			t.Errorf("%s passes", addr)
		}
		if addr.Is4() {
			for _, prefix := range []string{"::ffff:", "64:ff9b::"} {
				if Is(netip.MustParseAddr(prefix+addr.String())) != Is(addr) {
					t.Errorf("%s is judged otherwise under %s", addr, prefix)
				}
			}
		}
	})
}
