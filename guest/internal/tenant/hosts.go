//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	hostsFile  = "/etc/hosts"
	localMark  = " # waxvm"
	egressMark = " # waxvm egress"
)

// configureResolver makes the init the DNS server, and removes the last boot's egress lines from /etc/hosts.
func configureResolver() error {
	const resolvConf = "/etc/resolv.conf"
	if _, err := os.Readlink(resolvConf); err == nil {
		_ = os.Remove(resolvConf) // the link is for a resolver that isn't running
	}
	a := wire.OperatorAddress
	return errors.Join(
		editFile(hostsFile, func(old string) string { return withLines(old, egressMark) }),
		writeFile(resolvConf, fmt.Sprintf("nameserver %d.%d.%d.%d\n", a[0], a[1], a[2], a[3])))
}

// pinHosts replaces the lines of /etc/hosts for the names that egress allows.
func pinHosts(packed string) error {
	pins, err := wire.Unpack(packed)
	if err != nil {
		return err
	}
	return editFile(hostsFile, func(old string) string { return withLines(old, egressMark, pins...) })
}

func withLocalNames(hosts, hostname string) string {
	return withLines(hosts, localMark, "127.0.0.1 localhost", "::1 localhost", "127.0.1.1 "+hostname)
}

// withLines removes from text every line that ends in mark, and appends the given lines with that mark. The
// result ends in a newline.
func withLines(text, mark string, lines ...string) string {
	var edited strings.Builder
	edited.Grow(len(text))
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if !strings.HasSuffix(line, mark) {
			edited.WriteString(line + "\n")
		}
	}
	for _, line := range lines {
		edited.WriteString(line + mark + "\n")
	}
	return edited.String()
}
