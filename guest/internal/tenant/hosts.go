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
	egressMark = " # waxvm egress"
)

// configureResolver makes the machine's own names resolve, and sends the rest to the init.
func configureResolver(hostname string) error {
	const resolvConf = "/etc/resolv.conf"
	if _, err := os.Readlink(resolvConf); err == nil {
		_ = os.Remove(resolvConf) // it leads to a resolver that isn't running
	}
	a := wire.OperatorAddress
	return errors.Join(
		edit(hostsFile, func(old string) string { return withOwnNames(withLines(old, egressMark), hostname) }),
		edit(resolvConf, func(string) string { return fmt.Sprintf("nameserver %d.%d.%d.%d\n", a[0], a[1], a[2], a[3]) }))
}

// rename gives the machine's address its new name.
func rename(hostname string) error {
	return edit(hostsFile, func(old string) string { return withOwnNames(old, hostname) })
}

// pinHosts replaces the lines for the names that egress allows.
func pinHosts(packed string) error {
	pins, err := wire.Unpack(packed)
	if err != nil {
		return err
	}
	return edit(hostsFile, func(old string) string { return withLines(old, egressMark, pins...) })
}

func withOwnNames(hosts, hostname string) string {
	return withLines(hosts, " # waxvm", "127.0.0.1 localhost", "::1 localhost", "127.0.1.1 "+hostname)
}

// withLines returns text with the given lines as the only ones that end in mark. Every line is ended.
func withLines(text, mark string, lines ...string) string {
	var edited strings.Builder
	edited.Grow(len(text))
	for line := range strings.Lines(text) {
		if line = strings.TrimSuffix(line, "\n"); !strings.HasSuffix(line, mark) {
			edited.WriteString(line + "\n")
		}
	}
	for _, line := range lines {
		edited.WriteString(line + mark + "\n")
	}
	return edited.String()
}
