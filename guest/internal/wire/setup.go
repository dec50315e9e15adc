package wire

// Setup tells the reaper how to set up the tenant's namespaces. It replies OK, with any warnings.
//
// If there is an Init, a second OK says whether that is systemd, and the reaper tries to become it.
// That closes the socket. Otherwise a Failure follows, and the reaper stays as it is.
type Setup struct {
	Hostname   string
	WorkingDir string
	ToolPaths  []string

	Init      string
	MachineID string
	Console   string // the path of a terminal
}

// Fields encodes f for Write.
func (f Setup) Fields() []string {
	return append([]string{f.Hostname, f.WorkingDir, f.Init, f.MachineID, f.Console}, f.ToolPaths...)
}

// ParseSetup undoes Fields.
func ParseSetup(fields []string) (Setup, error) {
	if len(fields) < 5 {
		return Setup{}, errMalformed
	}
	return Setup{Hostname: fields[0], WorkingDir: fields[1], Init: fields[2], MachineID: fields[3], Console: fields[4], ToolPaths: fields[5:]}, nil
}

// MayReboot is an argument of the spawner's that leaves the tenant CAP_SYS_BOOT, with which an init
// says whether it means to restart or power off. It can end only the tenant's own PID namespace.
const MayReboot = "may-reboot"
