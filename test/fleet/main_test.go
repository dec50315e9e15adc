//go:build linux && fleet

// Package fleet tests the Helm chart and `waxvm serve --fleet` against a real etcd and Kubernetes API server.
// The whole suite runs in a network namespace that has only loopback. Run it with `make test-fleet`.
package fleet

import (
	"log"
	"testing"

	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) {
	prepareNFSMachine()
	if err := kube.Isolate(); err != nil {
		log.Fatal(err)
	}
	rig.Main(m)
}

// startKubernetes starts a cluster that has the chart installed, until the test ends.
func startKubernetes(t *testing.T) *kube.Cluster {
	t.Helper()
	cluster, err := kube.Start(rig.Context(t), rig.Root)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, cluster.Close()) })
	return cluster
}
