package cli

import (
	"context"
	"errors"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// create creates a session from the flags, and warns of anything that it did not get from its snapshot.
// Without a name, the session is a throwaway.
func (f *specFlags) create(ctx context.Context, log *stderrlog.Logger, h *host.Host, name string) (session *host.Session, err error) {
	var snapshot host.Snapshot
	if f.from != "" {
		if snapshot, err = h.Snapshot(ctx, f.from); err != nil {
			return nil, withoutSession(err)
		}
	}
	if err := log.WithStatus("creating the disk", func() error {
		if name == "" {
			session, err = h.CreateThrowaway(ctx, f.newSpec(snapshot.Spec))
		} else {
			session, err = h.Create(ctx, name, f.newSpec(snapshot.Spec))
		}
		return err
	}); err != nil {
		return nil, err
	}
	info, err := session.Info(ctx)
	if err == nil {
		err = f.checkDaemon(info.Spec)
	}
	// In a new session's spec, zero means the snapshot's number.
	if err == nil && f.set.Changed("checkpoints") && info.Spec.Checkpoints != f.checkpoints {
		err = session.Update(ctx, func(spec *host.Spec) { spec.Checkpoints = f.checkpoints })
	}
	if err != nil {
		return nil, errors.Join(err, h.Remove(context.WithoutCancel(ctx), session.Name()))
	}
	if snapshot.Memory > 0 && info.State == host.Asleep {
		log.Warnf("the snapshot's memory is left out, since these flags take a cold boot")
	}
	for _, s := range info.Spec.Secrets {
		if !f.withSecrets && !f.egress.HasSecret(s.Name) {
			log.Warnf("the secret %s has no value here; give it one with --secret, or take the snapshot's with --with-secrets", s.Name)
		}
	}
	f.warnOfBlockedSecrets(log, info.Spec)
	return session, nil
}

// update applies the flags to an existing session, after removing the given labels and variables.
func (f *specFlags) update(ctx context.Context, log *stderrlog.Logger, s *host.Session, removedLabels, removedVariables []string) error {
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
		for _, name := range removedVariables {
			spec.Env, spec.HarnessEnv = withoutVariable(spec.Env, name), withoutVariable(spec.HarnessEnv, name)
		}
		f.apply(spec)
		updated = *spec
	}); err != nil {
		return err
	}
	f.warnOfBlockedSecrets(log, updated)
	if info.State == host.Awake && updated.Checkpoints != info.Spec.Checkpoints {
		log.Warnf("--checkpoints takes effect at the next cold boot; to get one, run: waxvm sleep %s", s.Name())
	}
	return nil
}

func (f *specFlags) warnOfBlockedSecrets(log *stderrlog.Logger, spec host.Spec) {
	for name, pattern := range f.egress.BlockedSecrets(spec) {
		log.Warnf("the secret %s is for %s, to which no rule allows HTTPS; add --allow %s", name, pattern, shellQuote(pattern))
	}
}

// checkDaemon refuses --secret if the daemon has been running since before an upgrade. Such a daemon would silently
// ignore the new value, and could send the old value to the new hosts. Only such a daemon returns a spec without an ImageDigest.
func (f *specFlags) checkDaemon(returned host.Spec) error {
	if returned.ImageDigest == "" && f.egress.HasSecrets() {
		return errors.New("the daemon is from an older waxvm, which handles secrets less safely; " +
			"end 'waxvm serve' with SIGTERM, which leaves its VMs running, and try again")
	}
	return nil
}
