package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
)

// specFlags give a session its shape and policy. One that was not given is zero.
type specFlags struct {
	image                 string
	from                  string
	withSecrets           bool
	onIdle                onIdle
	tools                 toolDisks
	init                  string
	cpus                  count
	memory, disk          size
	idle                  duration
	callTimeout, maxAwake duration
	labels                labels
	egress                egressFlags
	harness               string
	harnessArgs           []string

	set *pflag.FlagSet
}

func (f *specFlags) register(flags *pflag.FlagSet) {
	f.set, f.labels, flags.SortFlags = flags, labels{}, false
	flags.StringVar(&f.image, "image", "", "boot `IMAGE`: a name, or a source to build it from (default base)")
	flags.StringVar(&f.from, "from", "", "start from the snapshot `SNAP`, whose spec the other flags change")
	flags.BoolVar(&f.withSecrets, "with-secrets", false, "with --from, also take the values of the snapshot's secrets")
	flags.Var(&f.tools, "tools", "mount `IMAGE:PATH` read-only (repeatable), or none")
	flags.StringVar(&f.init, "init", "", "run the image's `PATH` as PID 1, such as /sbin/init; or none (default the image's own choice)")
	flags.Var(&f.cpus, "cpus", "give the VM `N` CPUs (default 1, or the image's)")
	flags.Var(&f.memory, "memory", "give the VM `SIZE` of memory (default 512M, or the image's)")
	flags.Var(&f.disk, "disk", "give the VM a writable disk of `SIZE` (default 10G)")
	flags.Var(&f.idle, "idle", "sleep or pause after `DURATION` without use, or never (default 5m)")
	flags.Var(&f.onIdle, "on-idle", "when idle, `sleep` or pause (default sleep)")
	flags.Var(&f.callTimeout, "call-timeout", "kill a call that has no timeout of its own after `DURATION` (default never)")
	flags.Var(&f.maxAwake, "max-awake", "sleep after `DURATION` awake, even if busy (default never)")
	flags.Var(f.labels, "label", "set the label `KEY=VALUE` (repeatable)")
	f.egress.register(flags)
	flags.StringVar(&f.harness, "harness", "", "run the guest's program `PATH` at each boot, to take messages from send; or none")
	flags.StringArrayVar(&f.harnessArgs, "harness-arg", nil, "give --harness the argument `ARG` (repeatable)")
}

// prepare checks the flags and reads their files, before anything is changed.
func (f *specFlags) prepare(cmd *cobra.Command) error {
	if len(f.harnessArgs) > 0 && (f.harness == "" || f.harness == none) {
		return usageError(cmd, errors.New("--harness-arg needs --harness PATH beside it"))
	}
	if f.withSecrets && f.from == "" {
		return usageError(cmd, errors.New("--with-secrets needs --from SNAP beside it"))
	}
	if err := f.egress.prepare(); err != nil || len(f.egress.secrets)+len(f.egress.pem) == 0 {
		return err
	}
	awaitSignals(cmd.Context()) // one that has ended a pipe's writer may have cut what was read
	return context.Cause(cmd.Context())
}

// create makes a session of the flags, with its secrets or not at all. An idle timeout overrides any snapshot's.
func (f *specFlags) create(ctx context.Context, v *voice, h *host.Host, name string, idle time.Duration) (session *host.Session, err error) {
	var snapshot host.Snapshot
	if f.set.Changed("from") {
		if snapshot, err = h.Snapshot(ctx, f.from); err != nil {
			return nil, withoutSession(err)
		}
	}
	spec := snapshot.Spec
	spec.IdleTimeout = cmp.Or(idle, spec.IdleTimeout)
	spec.WithSecrets = f.withSecrets
	spec.EgressNote = "" // all that the snapshot has is the new session's own
	f.apply(&spec)
	if err := v.waiting("creating the disk", func() error {
		session, err = h.Create(ctx, name, spec)
		return err
	}); err != nil {
		return nil, err
	}
	info, err := session.Info(ctx)
	if err == nil {
		err = f.checkDaemon(info.Spec)
	}
	if err != nil {
		return nil, errors.Join(err, h.Remove(context.WithoutCancel(ctx), name))
	}
	if snapshot.Memory > 0 && info.State == host.Asleep {
		v.warn("the snapshot's memory is left out, since these flags take a cold boot")
	}
	for _, s := range info.Spec.Secrets {
		if !f.withSecrets && !f.egress.gives(s.Name) {
			v.warn(fmt.Sprintf("the secret %s has no value here; give it one with --secret, or take the snapshot's with --with-secrets", s.Name))
		}
	}
	f.egress.warnOfUnusedSecrets(v, info.Spec)
	return session, nil
}

// update changes what the flags name, and removes some labels.
func (f *specFlags) update(ctx context.Context, v *voice, s *host.Session, removedLabels []string) error {
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	if err := f.checkDaemon(info.Spec); err != nil {
		return err
	}
	var updated host.Spec
	if err := s.Update(ctx, func(spec *host.Spec) {
		for _, key := range removedLabels {
			delete(spec.Labels, key)
		}
		f.apply(spec)
		updated = *spec
	}); err != nil {
		return err
	}
	f.egress.warnOfUnusedSecrets(v, updated)
	return nil
}

// checkDaemon refuses flags that a daemon left running from before an upgrade would get wrong: it would ignore
// a secret's value, and copy a snapshot's. Only such a daemon returns a spec without its image's digest.
func (f *specFlags) checkDaemon(returned host.Spec) error {
	if returned.ImageDigest == "" && (len(f.egress.secrets) > 0 || f.from != "" && len(returned.Secrets) > 0) {
		return errors.New("the daemon is from an older waxvm, which handles secrets less safely; " +
			"end 'waxvm serve' with SIGTERM, which leaves its VMs running, and try again")
	}
	return nil
}

// buildImages puts the names of stored images in place of the sources that were given.
func (f *specFlags) buildImages(ctx context.Context, v *voice) (err error) {
	if f.image != "" {
		if f.image, err = rootImageFor(ctx, v, f.image); err != nil {
			return withoutSession(err)
		}
	}
	return f.buildTools(ctx, v)
}

func (f *specFlags) buildTools(ctx context.Context, v *voice) (err error) {
	for i := 0; i < len(f.tools) && err == nil; i++ {
		f.tools[i].Image, err = imageFor(ctx, v, f.tools[i].Image)
	}
	return withoutSession(err)
}

// apply changes the parts of spec whose flags were given. What it clears is empty, since nil would be a snapshot's.
func (f *specFlags) apply(spec *host.Spec) {
	if f.image != "" {
		spec.Image, spec.ImageDigest = f.image, "" // the image that has the name now
	}
	spec.From = cmp.Or(f.from, spec.From)
	spec.OnIdle = cmp.Or(host.State(f.onIdle), spec.OnIdle)
	if f.set.Changed("tools") {
		spec.Tools = append([]host.ToolDisk{}, f.tools...)
	}
	spec.Init = cmp.Or(f.init, spec.Init)
	spec.CPUs = cmp.Or(int(f.cpus), spec.CPUs)
	spec.Memory = cmp.Or(int64(f.memory), spec.Memory)
	spec.Disk = cmp.Or(int64(f.disk), spec.Disk)
	setTime := func(flag string, field *time.Duration, value duration) {
		if f.set.Changed(flag) { // even to zero, which brings back the default
			*field = time.Duration(value)
		}
	}
	setTime("idle", &spec.IdleTimeout, f.idle)
	setTime("call-timeout", &spec.CallTimeout, f.callTimeout)
	setTime("max-awake", &spec.MaxAwake, f.maxAwake)
	if spec.Labels == nil {
		spec.Labels = labels{}
	}
	maps.Copy(spec.Labels, f.labels)
	f.egress.apply(spec)
	if f.harness == none {
		spec.Harness = []string{}
	} else if f.harness != "" {
		spec.Harness = append([]string{f.harness}, f.harnessArgs...)
	}
}

// onIdle is a flag that takes a command's name for the state that it leads to.
type onIdle host.State

var idleStates = map[string]host.State{"sleep": host.Asleep, "pause": host.Paused}

func (o *onIdle) Type() string { return "action" }

func (o *onIdle) String() string {
	for action, state := range idleStates {
		if state == host.State(*o) {
			return action
		}
	}
	return ""
}

func (o *onIdle) Set(text string) error {
	if *o = onIdle(idleStates[text]); *o == "" {
		return errors.New("write sleep or pause")
	}
	return nil
}

// labels is a flag that takes one KEY=VALUE each time.
type labels map[string]string

func (l labels) Type() string { return "label" }

func (l labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return strings.Join(pairs, ", ")
}

func (l labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write KEY=VALUE")
	}
	l[key] = value
	return nil
}
