package imagebuild

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
)

func TestOnlyOldTemporaryNamesAreRemoved(t *testing.T) {
	store, err := host.OpenImages(t.TempDir())
	must(t, err)
	platform, err := store.Platform(t.Context())
	must(t, err)
	kept := map[string]bool{temporaryName(): true, temporaryPrefix + "2020-01-01-mine": true, temporaryPrefix + "2020-01-01-abcdefghijkl": false}
	for name := range kept {
		_, err := store.Build(t.Context(), name, func(dst string) error {
			_, err := rootfs.Build(t.Context(), dst, directoryOf(t, map[string]string{"file": ""}), rootfs.Options{Platform: platform})
			return err
		})
		must(t, err)
	}
	removeStaleNames(store)
	for name, want := range kept {
		if _, err := store.Get(t.Context(), name); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLongNamesHaveCachesOfTheirOwn(t *testing.T) {
	one, other := CacheSnapshot(strings.Repeat("a", 63)), CacheSnapshot(strings.Repeat("a", 62))
	if err := protocol.CheckName("snapshot", one); err != nil || one == other {
		t.Errorf("got %s and %s (%v)", one, other, err)
	}
}
