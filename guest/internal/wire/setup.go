package wire

// Setup tells the tenant's PID 1 how to set up the tenant's namespaces. PID 1 replies OK, with any warnings.
//
// If ImageInit is set, a second OK says whether that program is systemd, and PID 1 then executes it. If the
// exec succeeds, the socket closes. Otherwise a Failure follows, and PID 1 idles.
type Setup struct {
	Hostname   string
	WorkingDir string
	ToolPaths  []string

	ImageInit string
	MachineID string
	Console   string // the path of a terminal
}

// Fields encodes s for Write.
func (s Setup) Fields() []string {
	return append([]string{s.Hostname, s.WorkingDir, s.ImageInit, s.MachineID, s.Console}, s.ToolPaths...)
}

// ParseSetup undoes Fields.
func ParseSetup(fields []string) (Setup, error) {
	if len(fields) < 5 {
		return Setup{}, errMalformed
	}
	return Setup{Hostname: fields[0], WorkingDir: fields[1], ImageInit: fields[2], MachineID: fields[3], Console: fields[4], ToolPaths: fields[5:]}, nil
}

// MayReboot is an argument for the spawner that lets the tenant keep CAP_SYS_BOOT. The image's init needs
// that capability to ask for a restart or a power-off. It affects only the tenant's own PID namespace.
const MayReboot = "may-reboot"
