package e2b

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/publicaddr"
	"github.com/waxvm/waxvm/rootfs"
)

// registries are those from which the host pulls for a project's keys.
type registries []host.Registry

// registryLogin is what a client has given for the registry of its template's base.
type registryLogin struct{ Type, Username, Password string }

// login returns a function for [rootfs.Options.Login].
func (all registries) login(given registryLogin) func(string) (rootfs.Login, error) {
	return func(name string) (rootfs.Login, error) {
		switch i := all.index(name); {
		case i < 0:
			return rootfs.Login{}, fmt.Errorf("the project may not pull from %.260q; ask the operator for `waxvm project update --registry`", name)
		case given.Username != "":
			return rootfs.Login{Username: given.Username, Password: given.Password, Transport: all}, nil
		default:
			return rootfs.Login{FromDocker: all[i].Credentials, Transport: all}, nil
		}
	}
}

func (all registries) index(name string) int {
	return slices.IndexFunc(all, func(r host.Registry) bool {
		return strings.EqualFold(strings.TrimSuffix(r.Host, ":443"), strings.TrimSuffix(name, ":443"))
	})
}

// RoundTrip lets a pull reach no private address, other than those of these registries.
// A registry can send its client anywhere, with a redirect, the address of its tokens, or the URL of a layer.
func (all registries) RoundTrip(r *http.Request) (*http.Response, error) {
	if all.index(r.URL.Host) >= 0 {
		return http.DefaultTransport.RoundTrip(r)
	}
	if proxy, _ := http.ProxyFromEnvironment(r); proxy == nil {
		return publicOnly.RoundTrip(r)
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(r.Context(), "ip", r.URL.Hostname()) // the proxy must judge a name that only it knows
	for _, address := range addresses {
		if err := checkPublic(address); err != nil {
			return nil, err
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}

// publicOnly checks each address as it dials, so a name can't change its address after the check.
var publicOnly = &http.Transport{
	DialContext: (&net.Dialer{Timeout: 30 * time.Second, Control: func(_, address string, _ syscall.RawConn) error {
		parsed, _ := netip.ParseAddrPort(address) // the zero address is not public
		return checkPublic(parsed.Addr())
	}}).DialContext,
	ForceAttemptHTTP2: true, TLSHandshakeTimeout: 10 * time.Second, MaxIdleConns: 100, IdleConnTimeout: time.Minute,
}

func checkPublic(address netip.Addr) error {
	if !publicaddr.Is(address) {
		return errors.New("the registry leads to a private address; the operator can list that server too, with `waxvm project update --registry`")
	}
	return nil
}
