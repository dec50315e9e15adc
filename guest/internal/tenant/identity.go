//go:build linux

package tenant

import (
	"errors"
	"os"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// writeIdentity puts the hostname and the machine ID in the files where programs look for them.
// It leaves the machine ID alone if identity has none.
func writeIdentity(identity wire.Identity) error {
	errs := []error{
		editFile(hostsFile, func(old string) string { return withLocalNames(old, identity.Hostname) }),
		writeFile("/etc/hostname", identity.Hostname+"\n"),
	}
	if identity.MachineID != "" {
		errs = append(errs, writeFile("/etc/machine-id", identity.MachineID+"\n"))
		// D-Bus prefers this file, which holds the ID of the machine that built the image.
		const dbusID = "/var/lib/dbus/machine-id"
		if info, err := os.Lstat(dbusID); err == nil && info.Mode().IsRegular() {
			errs = append(errs, writeFile(dbusID, identity.MachineID+"\n"))
		}
	}
	return errors.Join(errs...)
}
