package cli

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/egressflags"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
)

// specFlags are the flags that set the fields of a session's spec. A flag that was not given is zero.
// The host fills in the defaults, a snapshot's included, and checks the result.
type specFlags struct {
	image                     string
	from                      string
	withSecrets               bool
	onIdle                    flagtype.OnIdle
	tools                     flagtype.ToolDisks
	init                      string
	containers                bool
	checkpoints               int
	cpus                      flagtype.Count
	memory, disk              flagtype.Size
	idle                      flagtype.Duration
	callTimeout, maxAwake     flagtype.Duration
	deadline                  flagtype.Duration
	labels                    flagtype.Labels
	egress                    egressflags.Flags
	harness                   string
	harnessArgs               []string
	defaults, harnessDefaults defaultsFlags

	set *pflag.FlagSet
}

// register adds all the flags.
func (f *specFlags) register(flags *pflag.FlagSet) {
	f.registerExceptDefaults(flags)
	flags.StringArrayVarP(&f.defaults.variables, "env", "e", nil, "give every call the variable `NAME=VALUE` (repeatable)")
	flags.StringArrayVar(&f.defaults.files, "env-file", nil, "give every call the variables in `FILE`, which has lines of NAME=VALUE (repeatable; -e wins)")
	flags.StringVarP(&f.defaults.user, "user", "u", "", "run calls as `USER[:GROUP]` (default the image's, or root)")
	flags.StringVarP(&f.defaults.dir, "workdir", "w", "", "start calls in `DIR`, which is created if it is missing (default the image's, or /)")
	groupFlags(flags, "Call flags", "env", "env-file", "user", "workdir", "call-timeout", "checkpoints")
}

// registerExceptDefaults leaves out the flags whose names callFlags has too.
func (f *specFlags) registerExceptDefaults(flags *pflag.FlagSet) {
	f.set = flags
	f.labels = flagtype.Labels{}
	flags.SortFlags = false
	flags.StringVar(&f.image, "image", "", "use `IMAGE` as the root file system: a name from 'waxvm image ls', or a source such as stock:dev or python:3.13 (default base, which is Debian)")
	flags.StringVar(&f.from, "from", "", "start from the snapshot `SNAP`; other flags override its settings, and the value none clears one of its lists")
	flags.BoolVar(&f.withSecrets, "with-secrets", false, "with --from, also take the values of the snapshot's secrets")
	flags.Var(&f.tools, "tools", "mount another image read-only, given as `IMAGE:PATH` (repeatable)")
	flags.StringVar(&f.init, "init", "", "run the image's program `PATH` as its init, such as /sbin/init; or none (default the image's choice)")
	flags.BoolVar(&f.containers, "containers", false, "let Docker and Podman run in the guest (default the image's choice, or off)")
	flags.IntVar(&f.checkpoints, "checkpoints", 0, "keep what diff and undo need for the last `N` calls that have an ID and changed files (default 0)")
	flags.Var(&f.cpus, "cpus", "give the VM `N` CPUs (default the image's choice, or 1)")
	flags.Var(&f.memory, "memory", "give the VM `SIZE` of memory (default the image's choice, or 512M)")
	flags.Var(&f.disk, "disk", "give the VM a disk of `SIZE`, which takes space only as it is written (default 10G)")
	flags.Var(&f.idle, "idle", "stop the VM after `DURATION` without use, or never (default 5m)")
	flags.Var(&f.onIdle, "on-idle", "stop an idle VM by `ACTION`: sleep ends its processes, and pause keeps them (default sleep)")
	flags.Var(&f.callTimeout, "call-timeout", "kill a call that has no timeout of its own after `DURATION` (default never)")
	flags.Var(&f.maxAwake, "max-awake", "sleep after `DURATION` awake, even if busy (default never)")
	flags.Var(&f.deadline, "deadline", "never count as idle until `DURATION` from now, and then stop and refuse to wake until update gives more time (default never)")
	flags.Var(f.labels, "label", "set the label `KEY=VALUE`, by which ls can filter (repeatable)")
	f.egress.Register(flags)
	flags.StringVar(&f.harness, "harness", "", "run the guest's program `PATH` at each boot, as the agent that takes messages from send")
	flags.StringArrayVar(&f.harnessArgs, "harness-arg", nil, "give the harness the argument `ARG` (repeatable)")
	flags.StringArrayVar(&f.harnessDefaults.variables, "harness-env", nil, "give the harness the variable `NAME=VALUE` (repeatable)")
	flags.StringVar(&f.harnessDefaults.user, "harness-user", "", "run the harness as `USER[:GROUP]` (default the session's)")
	flags.StringVar(&f.harnessDefaults.dir, "harness-dir", "", "start the harness in `DIR` (default the session's)")
	groupFlags(flags, "VM flags", "image", "from", "with-secrets", "tools", "init", "containers", "cpus", "memory", "disk")
	groupFlags(flags, "Idle and time flags", "idle", "on-idle", "max-awake", "deadline")
	groupEgressFlags(flags)
	groupFlags(flags, "Harness flags", "harness", "harness-arg", "harness-env", "harness-user", "harness-dir")
}

func groupEgressFlags(flags *pflag.FlagSet) {
	groupFlags(flags, "Network flags", "allow", "secret", "connect-to", "upstream-ca")
}

// prepare checks the flags and reads their files. Call it before anything is built or changed.
func (f *specFlags) prepare(cmd *cobra.Command) error {
	if len(f.harnessArgs) > 0 && (f.harness == "" || f.harness == flagtype.None) {
		return usageError(cmd, errors.New("--harness-arg needs --harness PATH beside it"))
	}
	if f.withSecrets && f.from == "" {
		return usageError(cmd, errors.New("--with-secrets needs --from SNAP beside it"))
	}
	if err := cmp.Or(f.defaults.prepare("-e"), f.harnessDefaults.prepare("--harness-env"), f.egress.Parse()); err != nil {
		return err
	}
	return f.egress.ReadFiles(cmd.Context())
}

// newSpec returns the spec for a new session, in which only the fields that a flag names are set.
// A list or map that is set replaces the snapshot's, so one that a flag adds to starts as the snapshot's.
func (f *specFlags) newSpec(snapshot host.Spec) host.Spec {
	spec := host.Spec{WithSecrets: f.withSecrets}
	if len(f.labels) > 0 {
		spec.Labels = snapshot.Labels
	}
	if f.defaults.changesEnv() {
		spec.Env = snapshot.Env
	}
	if f.harnessDefaults.changesEnv() {
		spec.HarnessEnv = snapshot.HarnessEnv
	}
	f.egress.Inherit(&spec, snapshot)
	f.apply(&spec)
	return spec
}

// apply sets the fields of spec whose flags were given. A list that a flag clears becomes empty rather than nil,
// because in a new session's spec nil means the snapshot's list.
func (f *specFlags) apply(spec *host.Spec) {
	if f.image != "" {
		spec.Image = f.image
		spec.ImageDigest = "" // asks for the image that has the name now
	}
	spec.From = cmp.Or(f.from, spec.From)
	spec.OnIdle = cmp.Or(host.State(f.onIdle), spec.OnIdle)
	if f.set.Changed("tools") {
		spec.Tools = append([]host.ToolDisk{}, f.tools...)
	}
	spec.Init = cmp.Or(f.init, spec.Init)
	if f.set.Changed("containers") {
		spec.Containers = &f.containers
	}
	if f.set.Changed("checkpoints") {
		spec.Checkpoints = f.checkpoints
	}
	spec.CPUs = cmp.Or(int(f.cpus), spec.CPUs)
	spec.Memory = cmp.Or(int64(f.memory), spec.Memory)
	spec.Disk = cmp.Or(int64(f.disk), spec.Disk)
	setDuration := func(flag string, field *time.Duration, value flagtype.Duration) {
		if value != 0 || f.set.Changed(flag) { // an explicit zero restores the default
			*field = time.Duration(value)
		}
	}
	setDuration("idle", &spec.IdleTimeout, f.idle)
	setDuration("call-timeout", &spec.CallTimeout, f.callTimeout)
	setDuration("max-awake", &spec.MaxAwake, f.maxAwake)
	if f.set.Changed("deadline") {
		spec.Deadline = time.Time{}
		if f.deadline >= 0 {
			spec.Deadline = time.Now().Add(time.Duration(f.deadline))
		}
	}
	if spec.Labels == nil && len(f.labels) > 0 {
		spec.Labels = map[string]string{}
	}
	maps.Copy(spec.Labels, f.labels)
	spec.Env = f.defaults.applyEnv(spec.Env)
	spec.User = cmp.Or(f.defaults.user, spec.User)
	spec.Dir = cmp.Or(f.defaults.dir, spec.Dir)
	spec.HarnessEnv = f.harnessDefaults.applyEnv(spec.HarnessEnv)
	spec.HarnessUser = cmp.Or(f.harnessDefaults.user, spec.HarnessUser)
	spec.HarnessDir = cmp.Or(f.harnessDefaults.dir, spec.HarnessDir)
	f.egress.Apply(spec)
	if f.harness == flagtype.None {
		spec.Harness = []string{}
	} else if f.harness != "" {
		spec.Harness = append([]string{f.harness}, f.harnessArgs...)
	}
}
