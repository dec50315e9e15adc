//go:build linux && fleet

package fleet

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// withoutKubelet stands in for what the guide asks of a kubelet. All else goes to the real API server.
const withoutKubelet = `
helm package "$CHART" --destination bin/dist >/dev/null
kubectl() {
	case "$1 $2" in
	"exec -n") set -- "${@:6}" && WAXVM_DIR=$POD command "${@/#\/volume\/waxvm/$VOLUME}" ;;
	"rollout restart") command kubectl "$@" && curl -fsS "$RESTART" ;;
	"rollout status") command kubectl get "${@:3}" >/dev/null ;;
	"port-forward -n") command kubectl get "${@:2:3}" >/dev/null ;;
	*) command kubectl "$@" ;;
	esac
}
`

func TestGuide(t *testing.T) {
	f := startFleet(t, 2)
	f.addNode("--listen", "https://127.0.0.1:7443").start() // where the page forwards the Service's port
	restart := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, n := range f.nodes {
			err := n.Terminate(r.Context())
			if err == nil {
				err = n.Start(r.Context())
			}
			if err != nil {
				t.Error(err)
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
		}
	}))
	defer restart.Close()
	c := rig.NewCLI(t, "KUBECONFIG="+f.cluster.AdminKubeconfig(), "CHART="+kube.Chart(rig.Root),
		"POD="+f.nodes[0].Dir, "VOLUME="+f.volume, "RESTART="+restart.URL)
	manual.RunCommands(c, manual.ReadPage(t, "docs/guides/fleet.md"), withoutKubelet)
}
