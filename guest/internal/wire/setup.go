package wire

import (
	"strconv"
)

// Setup tells the tenant's PID 1 how to set up the tenant's namespaces. PID 1 replies OK, with any warnings.
//
// If ImageInit is set, a second OK follows. If that program is systemd, the reply names the Unix socket that calls must
// wait for. PID 1 then executes the program. If the exec succeeds, the control socket closes. Otherwise a Failure
// follows, and PID 1 idles.
type Setup struct {
	Identity
	WorkingDir string
	ToolPaths  []string
	Containers bool

	ImageInit string
	Console   string // the path of a terminal
}

// An Identity tells a session's machine from all others, including the session's copies.
type Identity struct {
	Hostname  string
	MachineID string
}

// RequestRename asks a launcher to write a new Identity to the tenant's files. The second field is the hostname.
// The third is the machine ID, or is empty if that must stay as it is.
const RequestRename = "rename"

// Fields encodes s for Write.
func (s Setup) Fields() []string {
	return append([]string{s.Hostname, s.WorkingDir, s.ImageInit, s.MachineID, s.Console, strconv.FormatBool(s.Containers)}, s.ToolPaths...)
}

// ParseSetup undoes Fields.
func ParseSetup(fields []string) (Setup, error) {
	if len(fields) < 6 {
		return Setup{}, errMalformed
	}
	identity := Identity{Hostname: fields[0], MachineID: fields[3]}
	return Setup{
		Identity: identity, WorkingDir: fields[1], ImageInit: fields[2], Console: fields[4],
		Containers: fields[5] == "true", ToolPaths: fields[6:],
	}, nil
}

// Privileges are what only some tenants may do. A blank guest's processes have them all, and drop those that
// the session lacks.
type Privileges struct {
	Reboot    bool // the image's init needs this
	Netfilter bool // containers need this
}

// Fields encodes p for Write.
func (p Privileges) Fields() []string {
	return []string{strconv.FormatBool(p.Reboot), strconv.FormatBool(p.Netfilter)}
}

// ParsePrivileges undoes Fields. Malformed fields give no privilege.
func ParsePrivileges(fields []string) Privileges {
	if len(fields) != 2 {
		return Privileges{}
	}
	return Privileges{Reboot: fields[0] == "true", Netfilter: fields[1] == "true"}
}
