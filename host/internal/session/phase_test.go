//go:build linux

package session

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

// declaredPhases returns the constants in phase.go, in order of name.
func declaredPhases(t *testing.T) (phases []phase) {
	source, err := os.ReadFile("phase.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`phase = "(.+?)"`).FindAllSubmatch(source, -1) {
		phases = append(phases, phase(match[1]))
	}
	slices.Sort(phases)
	return phases
}

// reachableFrom returns a phase and all that can follow it, in order of name.
func reachableFrom(start phase) []phase {
	found := []phase{start}
	for i := 0; i < len(found); i++ {
		for _, next := range transitions[found[i]] {
			if !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	slices.Sort(found)
	return found
}

func TestEveryPhaseIsReachable(t *testing.T) {
	if got, want := reachableFrom(asleep), declaredPhases(t); !slices.Equal(got, want) {
		t.Errorf("a new session can reach %q, want %q", got, want)
	}
}

func TestOnlyTwoPhasesAreFinal(t *testing.T) {
	for _, p := range declaredPhases(t) {
		if p == removed || p == leftRunning {
			if next := transitions[p]; len(next) > 0 {
				t.Errorf("%q can follow %s", next, p)
			}
		} else if !slices.Contains(reachableFrom(p), asleep) {
			t.Errorf("a session that is %s can never sleep again", p)
		}
	}
}

func TestUnlistedTransitionPanics(t *testing.T) {
	defer func() {
		if got, want := recover(), "session box can't go from asleep to awake"; got != want {
			t.Errorf("the panic is %v, want %q", got, want)
		}
	}()
	(&Session{name: "box", phase: asleep}).enter(awake)
}
