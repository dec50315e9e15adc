//go:build linux

package tenant

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/truststore"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// This file tells what the tenant's files would be without all that this package writes among them: the trust in the
// gateway, and the session's names. Only waxvm-ssh uses it, so the linker leaves it out of waxvm-tenant.

// gatewayName is the common name of every gateway's CA.
const gatewayName = "waxvm gateway"

// IsOwnFile reports whether the file, link or directory at an absolute path exists only for the gateway.
// That includes the links that a distribution's tools make to the gateway's CA.
func IsOwnFile(name string) bool {
	if name == runcLink {
		target, _ := os.Readlink(name) // the tenant may have a runc of its own there
		return path.Dir(target) == wire.Shared
	}
	stem, _, _ := strings.Cut(path.Base(name), ".")
	isNamedForGateway := stem == "waxvm-gateway" || stem == "waxvm_gateway" || stem+".0" == path.Base(hashedName)
	return isNamedForGateway && strings.HasPrefix(name, "/etc/") || name == anchorFile || name == path.Dir(nssDir)
}

// Revert returns the contents of the regular file at an absolute path, without what waxvm has added to them.
// If waxvm has made the whole file, keep is false. After an error, the contents may still have the gateway's CA.
func Revert(name string, contents []byte) (_ []byte, keep bool, err error) {
	var reverted []byte
	switch {
	case slices.Contains([]string{"/etc/hostname", "/etc/resolv.conf", "/etc/machine-id", "/var/lib/dbus/machine-id"}, name):
		return nil, true, nil
	case name == hostsFile:
		return []byte(withLines(withLines(string(contents), egressMark), localMark)), true, nil
	case name == pipFile && string(contents) == pipSettings, name == firefoxFile && string(contents) == firefoxPolicies:
		return nil, false, nil
	case name == environmentFile:
		return []byte(withoutTrustVariables(string(contents))), true, nil
	case strings.HasSuffix(name, "/nssdb/pkcs11.txt"):
		reverted = []byte(withoutNSSModule(string(contents)))
	default:
		reverted, err = truststore.Remove(contents, gatewayName)
	}
	return reverted, len(reverted) > 0 || len(contents) == 0, err
}

func withoutTrustVariables(text string) string {
	variables := wire.TrustVariables(anchorFile)
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool {
		return slices.Contains(variables, strings.TrimSuffix(line, "\n"))
	}), "")
}

// withoutNSSModule undoes addNSSModule. It also finds the module after NSS has rewritten the file.
func withoutNSSModule(text string) string {
	modules := strings.SplitAfter(strings.Replace(text, "\n"+nssModule+"\n", "", 1), "\n\n")
	return strings.Join(slices.DeleteFunc(modules, func(module string) bool { return strings.Contains(module, "sql:"+nssDir) }), "")
}
