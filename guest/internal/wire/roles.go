package wire

import (
	"errors"
	"strconv"
)

// The roles of waxvm-tenant, which are its argv[0]. Each finds the init on descriptor 3.
const (
	RoleSpawner = "waxvm-spawner" // forks the others into the tenant's namespaces
	RoleReaper  = "waxvm-reaper"  // the tenant's PID 1
	RoleHelper  = "waxvm-helper"  // becomes a call's main process
)

// TimerSlack is how late, in nanoseconds, the timers of the operator's processes may fire. While a Go
// program is busy, its runtime wakes every 20 µs, and in a VM each of those timers is a costly exit.
const TimerSlack = 4_000_000

// RoleSaveShell is the role of the copy in Shared, which a shell runs to report its state.
const RoleSaveShell = "save-shell"

// Shared is where the tenant sees StagedShared. It can't list that directory or add to it.
const Shared = "/run/waxvm"

// Where the init leaves things for them, in its own mount namespace.
const (
	SealedDir    = "/sealed" // holds Binary and nothing else
	Binary       = "waxvm-tenant"
	StagedRoot   = "/run/stage/root"
	StagedDev    = "/run/stage/dev"
	StagedPts    = "/run/stage/pts" // not under StagedDev, where the tenant could put a link in its place
	StagedShared = "/run/stage/shared"
)

// StagedTool is where the init leaves the tool disk of that index.
func StagedTool(index int) string { return "/run/stage/tool-" + strconv.Itoa(index) }

// RequestExec is the first field of an Exec.
const RequestExec = "exec"

// Exec asks a helper to become a program. The helper replies OK, with the program's environment,
// as its last act before trying. So a helper that dies without a reply has run nothing.
// A Failure may still follow.
type Exec struct {
	Args        []string
	Programs    []string // if set, the first of these that exists runs, under its own name, instead of Args[0]
	Env         []string // the last entry of a name wins, and a bare name unsets it
	Dirs        []string // entered in turn
	MakeDir     bool     // the first of Dirs is made if it is missing
	User        string
	MergeStderr bool
	Terminal    string // if set, the path of a terminal that replaces all three streams
}

// Fields encodes e for Write.
func (e Exec) Fields() []string {
	return []string{RequestExec, Pack(e.Args), Pack(e.Env), Pack(e.Dirs), e.User, strconv.FormatBool(e.MergeStderr), e.Terminal, Pack(e.Programs), strconv.FormatBool(e.MakeDir)}
}

// ParseExec undoes Fields.
func ParseExec(fields []string) (Exec, error) {
	if len(fields) != 9 {
		return Exec{}, errMalformed
	}
	args, argsErr := Unpack(fields[1])
	env, envErr := Unpack(fields[2])
	dirs, dirsErr := Unpack(fields[3])
	programs, programsErr := Unpack(fields[7])
	if errors.Join(argsErr, envErr, dirsErr, programsErr) != nil || len(args) == 0 {
		return Exec{}, errMalformed
	}
	return Exec{Args: args, Programs: programs, Env: env, Dirs: dirs, MakeDir: fields[8] == "true", User: fields[4], MergeStderr: fields[5] == "true", Terminal: fields[6]}, nil
}

// RootID is the user and group ID of the tenant's root, as the init sees it. The tenant has IDCount IDs
// from there on, so none of its users owns anything of the operator's.
const (
	RootID  = 1 << 30
	IDCount = 1 << 30
)
