package wire

import (
	"path"
	"strconv"
)

// These are the roles of waxvm-tenant, which it gets as argv[0]. In each role, descriptor 3 leads to
// the init. It is a socket, except that a launcher replies through a pipe there, and reads requests from descriptor 4.
const (
	RoleSpawner  = "waxvm-spawner"  // forks a process in any other role
	RolePID1     = "waxvm-reaper"   // the tenant's PID 1
	RoleLauncher = "waxvm-launcher" // starts the programs of calls
	RoleHelper   = "waxvm-helper"   // serves one request, usually for file operations
)

// TimerSlack is how late, in nanoseconds, the timers of the operator's processes may fire. A busy Go
// runtime would otherwise wake every 20 µs, and each wake-up costs a VM exit.
const TimerSlack = 4_000_000

// These are the limits on open files that the tenant's programs start with.
const (
	OpenFiles    = 65536
	MaxOpenFiles = 1048576
)

// Shared is the tenant's path for StagedShared. The tenant can't list that directory or create files in it.
const Shared = "/run/waxvm"

// These paths are in the init's mount namespace. The init prepares (stages) each mount there,
// and the tenant's PID 1 moves a copy into the tenant's root.
const (
	SealedDir    = "/sealed" // holds Binary and nothing else
	Binary       = "waxvm-tenant"
	StagedRoot   = "/run/stage/root"
	StagedLayers = "/run/layers" // the session's disk, of which the tenant gets only the ContainerDirs
	StagedDev    = "/run/stage/dev"
	StagedPts    = "/run/stage/pts" // not under StagedDev, where the tenant could replace it with a link
	StagedShared = "/run/stage/shared"
)

// StagedTool returns where the init stages the tool disk with that index.
func StagedTool(index int) string { return "/run/stage/tool-" + strconv.Itoa(index) }

// ContainerDirs are where container engines keep their layers. An overlay's upper directory can't be on another overlay,
// such as the tenant's root, so a session with containers has a directory of its disk mounted at each.
var ContainerDirs = []string{"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"}

// StoredContainerDir returns the path of one of those from the top of the session's disk.
func StoredContainerDir(dir string) string { return "/containers/" + path.Base(dir) }

// RootID is the user and group ID of the tenant's root, as the init sees it. The tenant's other IDs follow it.
// Everything of the operator's belongs to ID 0, which the tenant doesn't have.
const RootID = 1
