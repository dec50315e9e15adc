//go:build linux

package spec

import (
	"testing"

	"github.com/waxvm/waxvm/host/internal/state"
)

func TestMoveHidesNoKeptPathUnderContainers(t *testing.T) {
	on := state.Session{Containers: new(true)}
	for kept, isHidden := range map[string]bool{"/var": true, "/var/lib/docker": true, "/var/lib/containers/x": true, "/var/lib/dock": false} {
		if err := (Move{To: on, Keep: []string{kept}}).checkKeptStayInSight(); (err != nil) != isHidden {
			t.Errorf("keeping %s as containers come on: %v", kept, err)
		}
		if err := (Move{From: on, To: on, Keep: []string{kept}}).checkKeptStayInSight(); err != nil {
			t.Errorf("keeping %s with containers on already: %v", kept, err)
		}
	}
}
