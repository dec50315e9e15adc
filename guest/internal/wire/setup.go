package wire

// Setup tells the tenant's PID 1 how to set up the tenant's namespaces. PID 1 replies OK, with any warnings.
//
// If ImageInit is set, a second OK says whether that program is systemd, and PID 1 then executes it. If the
// exec succeeds, the socket closes. Otherwise a Failure follows, and PID 1 idles.
type Setup struct {
	Identity
	WorkingDir string
	ToolPaths  []string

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
	return append([]string{s.Hostname, s.WorkingDir, s.ImageInit, s.MachineID, s.Console}, s.ToolPaths...)
}

// ParseSetup undoes Fields.
func ParseSetup(fields []string) (Setup, error) {
	if len(fields) < 5 {
		return Setup{}, errMalformed
	}
	identity := Identity{Hostname: fields[0], MachineID: fields[3]}
	return Setup{Identity: identity, WorkingDir: fields[1], ImageInit: fields[2], Console: fields[4], ToolPaths: fields[5:]}, nil
}
