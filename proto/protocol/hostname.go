package protocol

import (
	"net/netip"
	"strconv"
	"strings"
)

// IsHostName reports whether text is a DNS name in lower case, and not an address.
func IsHostName(text string) bool {
	if _, err := netip.ParseAddr(text); err == nil || len(text) > 253 {
		return false
	}
	labels := strings.Split(text, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || label[0] == '-' || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	last, digits := labels[len(labels)-1], "0123456789"
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		last, digits = hex, digits+"abcdef"
	}
	return strings.Trim(last, digits) != "" // some resolvers read 127.1 and 0x7f000001 as addresses
}

// MatchHost reports whether a host name matches a pattern, which is NAME, *.NAME or *.
// *.NAME matches every subdomain of NAME, at any depth, but not NAME itself.
func MatchHost(pattern, name string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return IsHostName(name) && (pattern == name || wild && strings.HasSuffix(name, suffix))
}

// RuleFor returns the entry of Spec.allow that would allow a port of a host, or "" if host is not a host name.
// Port zero stands for HTTPS.
func RuleFor(host string, port uint16) string {
	switch {
	case !IsHostName(host):
		return ""
	case port == 0 || port == 443:
		return host
	default:
		return host + ":" + strconv.Itoa(int(port))
	}
}
