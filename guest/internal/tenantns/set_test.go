//go:build linux

package tenantns

import (
	"errors"
	"os"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

func TestSpawnerFailure(t *testing.T) {
	giveUp := func(spawner *os.File) error {
		return errors.Join(wire.WriteFailure(spawner, &wire.Failure{Message: "unsealed"}), spawner.Close())
	}
	for _, c := range []struct {
		name string
		play func(ours, spawner *os.File) error
		want string
	}{
		{"it lives", func(_, _ *os.File) error { return nil }, ""},
		{"it was killed", func(_, spawner *os.File) error { return spawner.Close() }, ""},
		{"it gave up", func(_, spawner *os.File) error { return giveUp(spawner) }, "the spawner gave up: unsealed"},
		{"it gave up with a request unread", func(ours, spawner *os.File) error {
			return errors.Join(wire.Write(ours), giveUp(spawner))
		}, "the spawner gave up: unsealed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			ours, spawner, err := socketPair()
			if err != nil {
				t.Fatal(err)
			}
			defer ours.Close()
			defer spawner.Close()
			if err := c.play(ours, spawner); err != nil {
				t.Fatal(err)
			}
			var got string
			if err := (&namespaceSet{spawnerSocket: ours}).spawnerFailure(); err != nil {
				got = err.Error()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
