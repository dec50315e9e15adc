package wire

import (
	"errors"
	"strconv"
)

// These are the roles of waxvm-tenant, which it gets as argv[0]. In each role, descriptor 3 is a socket to
// the init.
const (
	RoleSpawner = "waxvm-spawner" // forks the tenant's PID 1 and the helpers
	RolePID1    = "waxvm-reaper"  // the tenant's PID 1
	RoleHelper  = "waxvm-helper"  // serves one request, usually by becoming a call's main process
)

// TimerSlack is how late, in nanoseconds, the timers of the operator's processes may fire. A busy Go
// runtime would otherwise wake every 20 µs, and each wake-up costs a VM exit.
const TimerSlack = 4_000_000

// RoleSaveShell is the role in which waxvm-tenant reports a shell's state. The program has this name in
// Shared, where the shell runs it.
const RoleSaveShell = "save-shell"

// Shared is the tenant's path for StagedShared. The tenant can't list that directory or create files in it.
const Shared = "/run/waxvm"

// These paths are in the init's mount namespace. The init prepares (stages) each mount there,
// and the tenant's PID 1 moves a copy into the tenant's root.
const (
	SealedDir    = "/sealed" // holds Binary and nothing else
	Binary       = "waxvm-tenant"
	StagedRoot   = "/run/stage/root"
	StagedDev    = "/run/stage/dev"
	StagedPts    = "/run/stage/pts" // not under StagedDev, where the tenant could replace it with a link
	StagedShared = "/run/stage/shared"
)

// StagedTool returns where the init stages the tool disk with that index.
func StagedTool(index int) string { return "/run/stage/tool-" + strconv.Itoa(index) }

// RequestExec is the first field of an Exec.
const RequestExec = "exec"

// Exec asks a helper to become a program.
//
// Just before it calls exec, the helper replies OK with the program's environment. So a helper that dies
// without a reply has run nothing. If the exec succeeds, the socket closes. Otherwise a Failure follows.
type Exec struct {
	Args        []string
	Programs    []string // if set, the first of these paths that exists replaces Args[0]
	Env         []string // the last entry of a name wins, and a bare name unsets it
	Dirs        []string // the helper changes into each, in order
	MakeDir     bool     // create Dirs[0] if it is missing
	DirOwner    string   // the user who then owns Dirs[0]
	User        string
	MergeStderr bool
	Terminal    string   // if set, the path of a terminal that replaces all three streams
	Profile     *Profile // if set, the helper fails at StepProfile unless the stamp is current
}

// Fields encodes e for Write.
func (e Exec) Fields() []string {
	var profile []string
	if e.Profile != nil {
		profile = []string{e.Profile.Home, e.Profile.Stamp}
	}
	return []string{RequestExec, Pack(e.Args), Pack(e.Env), Pack(e.Dirs), e.User, strconv.FormatBool(e.MergeStderr), e.Terminal, Pack(e.Programs), strconv.FormatBool(e.MakeDir), e.DirOwner, Pack(profile)}
}

// ParseExec undoes Fields.
func ParseExec(fields []string) (Exec, error) {
	if len(fields) != 11 {
		return Exec{}, errMalformed
	}
	args, argsErr := Unpack(fields[1])
	env, envErr := Unpack(fields[2])
	dirs, dirsErr := Unpack(fields[3])
	programs, programsErr := Unpack(fields[7])
	profile, profileErr := Unpack(fields[10])
	if errors.Join(argsErr, envErr, dirsErr, programsErr, profileErr) != nil || len(args) == 0 {
		return Exec{}, errMalformed
	}
	e := Exec{Args: args, Programs: programs, Env: env, Dirs: dirs, MakeDir: fields[8] == "true", DirOwner: fields[9], User: fields[4], MergeStderr: fields[5] == "true", Terminal: fields[6]}
	if len(profile) == 2 {
		e.Profile = &Profile{Home: profile[0], Stamp: profile[1]}
	}
	return e, nil
}

// RootID is the user and group ID of the tenant's root, as the init sees it. The tenant's other IDs follow it.
// Everything of the operator's belongs to ID 0, which the tenant doesn't have.
const RootID = 1
