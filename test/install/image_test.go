//go:build linux && slow

package install

import (
	"encoding/json"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// inImage is a script that runs its arguments in the unpacked image, with a read-only root as in the chart's pods.
// It needs new user, mount and PID namespaces.
const inImage = `
	cd bundle/rootfs && mkdir -p var/lib/waxvm
	mount --bind . . && cd "$PWD" && mount -o remount,bind,ro .
	mount -t proc proc proc
	for dir in dev tmp var/lib/waxvm; do mount -t tmpfs tmpfs $dir; done
	for device in dev/null dev/urandom; do touch $device && mount --bind /$device $device; done
	exec /usr/sbin/chroot . env -i WAXVM_ACCEL=tcg WAXVM_CACHE=/var/lib/waxvm/cache "$@"`

// checkImage checks the container image that make dist has written to the directory dist.
func checkImage(t *testing.T, r release, dist string) {
	u := r.newUser(t, "IMAGE="+filepath.Join(dist, "waxvm-"+releaseVersion+"-image-"+runtime.GOARCH+".tar"), "IN_IMAGE="+inImage)
	u.ok(`skopeo inspect "docker-archive:$IMAGE:localhost/waxvm:$VERSION_TAG"`, `"Architecture": "`+runtime.GOARCH+`"`)
	u.ok(`skopeo copy "oci-archive:$IMAGE:$VERSION_TAG" oci:layout:image && umoci unpack --rootless --image layout:image bundle`)

	var image struct {
		Config struct{ Env, Entrypoint []string }
	}
	rig.Must(t, json.Unmarshal([]byte(u.ok(`skopeo inspect --config oci:layout:image`)), &image))
	run := `unshare --map-root-user --mount --pid --kill-child bash -euc "$IN_IMAGE" bash `
	env := strings.Join(image.Config.Env, " ")
	u.wantGuestRuns(run + strings.Join(slices.Concat(image.Config.Env, image.Config.Entrypoint), " "))
	u.ok(run+env+` sh -c 'mmdebstrap --version && grep ^deb $WAXVM_DEBIAN_SOURCES && head -1 /etc/ssl/certs/ca-certificates.crt'`,
		"mmdebstrap ", " main\n", "BEGIN CERTIFICATE")
}

// checkChart checks that the chart in the directory dist is the source's, and that it names the image beside it.
func checkChart(t *testing.T, r release, dist string) {
	u := r.newUser(t, "CHART="+filepath.Join(dist, "waxvm-"+releaseVersion[1:]+".tgz"))
	u.ok(`tar -xf "$CHART" && diff -r -x Chart.yaml waxvm "$RELEASE/repo/host/packaging/chart" && cat waxvm/{Chart,values}.yaml`,
		"\nversion: "+releaseVersion[1:]+"\n", `appVersion: "`+releaseVersion+`"`, "repository: localhost/waxvm\n")
}
