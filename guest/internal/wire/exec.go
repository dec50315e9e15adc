package wire

import (
	"errors"
	"strconv"
)

// RequestJoin is the first request to a launcher. Its other fields are the tenant's Privileges. Its
// descriptors are the tenant's mount namespace, PID namespace and root directory.
const RequestJoin = "join"

// requestExec is the first field of an Exec.
const requestExec = "exec"

// Exec asks a launcher to start a program. The request's descriptors are the file cgroup.procs of the program's cgroup
// and, unless there is a Terminal, the three standard streams. The reply is a Started, or a Failure if nothing has run.
type Exec struct {
	Args     []string
	Programs []string // if set, the first of these paths that exists replaces Args[0]
	Env      []string // the last entry of a name wins, and a bare name unsets it
	Dirs     []string // the process changes into each, in order
	MakeDir  bool     // create Dirs[0] if it is missing
	DirOwner string   // the user who then owns Dirs[0]
	User     string
	Terminal string   // if set, the path of a terminal that replaces all three streams
	Profile  *Profile // if set, the launcher fails at StepProfile unless the stamp is current

	// These say which pipes the init creates, and are not sent.
	EmptyStdin  bool // the program's input has ended before it starts
	MergeStderr bool
}

// Fields encodes e for Write.
func (e Exec) Fields() []string {
	var profile []string
	if e.Profile != nil {
		profile = []string{e.Profile.Home, e.Profile.Stamp}
	}
	return []string{requestExec, Pack(e.Args), Pack(e.Env), Pack(e.Dirs), e.User, e.Terminal, Pack(e.Programs), strconv.FormatBool(e.MakeDir), e.DirOwner, Pack(profile)}
}

// ParseExec undoes Fields.
func ParseExec(fields []string) (Exec, error) {
	if len(fields) != 10 {
		return Exec{}, errMalformed
	}
	args, argsErr := Unpack(fields[1])
	env, envErr := Unpack(fields[2])
	dirs, dirsErr := Unpack(fields[3])
	programs, programsErr := Unpack(fields[6])
	profile, profileErr := Unpack(fields[9])
	if errors.Join(argsErr, envErr, dirsErr, programsErr, profileErr) != nil || len(args) == 0 {
		return Exec{}, errMalformed
	}
	e := Exec{Args: args, Programs: programs, Env: env, Dirs: dirs, MakeDir: fields[7] == "true", DirOwner: fields[8], User: fields[4], Terminal: fields[5]}
	if len(profile) == 2 {
		e.Profile = &Profile{Home: profile[0], Stamp: profile[1]}
	}
	return e, nil
}

// Started is a launcher's reply to an Exec.
type Started struct {
	PID       int // as the init sees it
	TenantPID int // as the tenant sees it
	Env       []string
}

// Fields encodes s for WriteOK.
func (s Started) Fields() []string {
	return append([]string{strconv.Itoa(s.PID), strconv.Itoa(s.TenantPID)}, s.Env...)
}

// ParseStarted undoes Fields.
func ParseStarted(fields []string) (Started, error) {
	if len(fields) < 2 {
		return Started{}, errMalformed
	}
	pid, pidErr := strconv.ParseUint(fields[0], 10, 31)
	tenantPID, tenantErr := strconv.ParseUint(fields[1], 10, 31)
	if pidErr != nil || tenantErr != nil || pid < 2 {
		return Started{}, errMalformed
	}
	return Started{int(pid), int(tenantPID), fields[2:]}, nil
}
