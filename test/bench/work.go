package main

import (
	"context"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host"
)

// workSetup makes a git repository of the image's kernel headers, some 750 files, and a small C program.
const workSetup = `
mkdir /root/project; cd /root/project
cp -r /usr/include/linux .
for i in 1 2; do
	printf '#include <stdio.h>\n#include <string.h>\nint part%s(const char *s) { return printf("%%zu", strlen(s)); }\n' $i >part$i.c
done
echo 'int main(void) { return 0; }' >main.c
printf 'CFLAGS = -O2\nmain: main.o part1.o part2.o\n' >Makefile
git init -q; git config core.compression 0; git config gc.auto 0
git add .; git -c user.name=bench -c user.email=bench@example.com commit -qm all
cd ..; tar cf project.tar project`

var workSteps = []struct{ name, script string }{
	{"untar", "cd /root; tar xf project.tar"},
	{"git_status", "cd /root/project; changes=$(git status --porcelain); [ -z \"$changes\" ]"},
	{"build", "cd /root/project; make -s; ./main"},
}

// work times what an agent does with a project, each step as one call.
func work(ctx context.Context, b *bench) error {
	return b.withPair(ctx, func(s *host.Session, g *baselineGuest) error {
		return b.withOverlay(ctx, func(overlay *baselineGuest) error {
			return b.compareWork(
				func(script string) error { _, err := s.Command(ctx, "/bin/sh", "-ec", script).Output(); return err },
				func(script string) error { return g.run(ctx, "/bin/sh", "-ec", script) },
				func(script string) error { return overlay.run(ctx, "/bin/sh", "-ec", script) })
		})
	})
}

// compareWork takes the ways to run a script in a session, on plain ext4 and on a plain overlay.
func (b *bench) compareWork(shells ...func(script string) error) error {
	var (
		sides []side
		steps []map[string]samples
	)
	for i, sh := range shells {
		if err := sh(workSetup); err != nil {
			return fmt.Errorf("make the project: %w", err)
		}
		steps = append(steps, map[string]samples{})
		sides = append(sides, working(sh, steps[i]))
	}
	times, err := alternate((b.rounds+1)/2, sides...)
	if err != nil {
		return err
	}
	tenant, bare, overlay := times[0], times[1], times[2]
	b.record("work_ms", tenant, "untar a repository, `git status` and build, in a session")
	b.record("work_plain_ms", bare, "the same on plain ext4, with no seal")
	b.record("work_overlay_ms", overlay, "the same on an overlay, with no seal")
	b.record("work_vs_plain", tenant.over(bare), "lower is better")
	b.record("work_vs_overlay", tenant.over(overlay), "target: at most 1.1")
	for _, step := range workSteps {
		b.record("work_"+step.name+"_vs_overlay", steps[0][step.name].over(steps[2][step.name])[1:], "that step alone")
	}
	return nil
}

// working returns a side that does all the steps from the start. It records the seconds that each took in steps.
func working(sh func(script string) error, steps map[string]samples) side {
	return func() (total time.Duration, _ error) {
		if err := sh("rm -r /root/project; sync"); err != nil {
			return 0, err
		}
		for _, step := range workSteps {
			time.Sleep(callGap)
			took, err := timed(func() error { return sh(step.script) })
			if err != nil {
				return 0, fmt.Errorf("%s: %w", step.name, err)
			}
			total += took
			steps[step.name] = append(steps[step.name], took.Seconds())
		}
		return total, sh("sync") // so that the other side doesn't pay for these writes
	}
}
