// Package hosturl reads the URL of a host on the network, for the server that listens there and for its clients.
package hosturl

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/proto/errkind"
)

// A URL is https://NAME[:PORT], or http://NAME[:PORT] on loopback.
type URL struct {
	Secure bool
	Name   string // a host name or an address; a server's may be empty, for every address
	Port   uint16
}

// Parse reads a URL. It refuses plain HTTP beyond loopback, where a key would cross the network unencrypted.
func Parse(text string) (URL, error) {
	u, err := url.Parse(strings.TrimSuffix(strings.TrimSpace(text), "/"))
	switch {
	case err == nil && u.User != nil: // not quoted, since it may hold a key
		return URL{}, errkind.Invalid.Errorf("a host's URL can't have a user or a password; put the key in WAXVM_KEY")
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || *u != url.URL{Scheme: u.Scheme, Host: u.Host}:
		return URL{}, errkind.Invalid.Errorf("%.300q is no URL of a host; write https://NAME:PORT, with nothing after it", text)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"https": "443", "http": "80"}[u.Scheme]), 10, 16)
	parsed := URL{Secure: u.Scheme == "https", Name: strings.ToLower(u.Hostname()), Port: uint16(port)}
	switch {
	case err != nil:
		return URL{}, errkind.Invalid.Errorf("the port in %.300q is over 65535", text)
	case strings.Contains(parsed.Name, ":") && !strings.HasPrefix(u.Host, "["):
		return URL{}, errkind.Invalid.Errorf("%.300q has too many colons; put an IPv6 address in brackets", text)
	case !parsed.Secure && !parsed.IsLoopback():
		return URL{}, errkind.Invalid.Errorf("%.300q would carry keys unencrypted; use https://, since http:// is only for localhost and its addresses", text)
	}
	return parsed, nil
}

// IsLoopback reports whether the URL can be reached only from the same machine.
func (u URL) IsLoopback() bool {
	address, _ := netip.ParseAddr(u.Name)
	return address.IsLoopback() || u.Name == "localhost"
}

// Address returns NAME:PORT.
func (u URL) Address() string { return net.JoinHostPort(u.Name, strconv.Itoa(int(u.Port))) }

func (u URL) String() string {
	if u.Secure {
		return "https://" + u.Address()
	}
	return "http://" + u.Address()
}
