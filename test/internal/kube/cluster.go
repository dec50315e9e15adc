//go:build linux

// Package kube runs a real etcd and Kubernetes API server on loopback, with waxvm's chart installed.
// There is no kubelet, so no pod runs. The caller starts the daemons, with a kubeconfig of the chart's ServiceAccount.
//
// The programs etcd, kube-apiserver, kubectl and helm must be on PATH. The script test/fleet/tools installs them.
package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	// Namespace is where Start installs the chart.
	Namespace = "fleet"
	// Release names the chart's release, and each of its objects.
	Release = "waxvm"
)

// Chart returns the chart's directory, given the top of waxvm's source.
func Chart(root string) string { return filepath.Join(root, "host/packaging/chart") }

// A Cluster is a running etcd and API server, with RBAC on.
// StartAPIServer, StopAPIServer and Close must not run concurrently with each other. The other methods may.
type Cluster struct {
	// Address is the API server's, as 127.0.0.1:PORT. It stays the same when the server restarts.
	Address string

	dir          string // the servers' data, keys and logs
	etcdURL      string
	adminToken   string
	accountToken string // the chart's ServiceAccount's

	etcd      *process
	apiServer *process // nil while it is stopped
}

// Start starts a cluster, and installs the chart from the source tree at root. The context limits only the start.
// The calling process must have no network but loopback; see [Isolate].
func Start(ctx context.Context, root string) (*Cluster, error) {
	if err := checkMachine(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "waxvm-kube-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir}
	if err := c.start(ctx, root); err != nil {
		return nil, errors.Join(fmt.Errorf("start Kubernetes: %w", err), c.Close())
	}
	return c, nil
}

func checkMachine() error {
	for _, program := range []string{"etcd", "kube-apiserver", "kubectl", "helm"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w; add the directory that test/fleet/tools prints to PATH", err)
		}
	}
	isolated, err := onlyLoopback()
	if err == nil && !isolated {
		return errors.New("this process has a network other than loopback; call kube.Isolate first")
	}
	return err
}

func (c *Cluster) start(ctx context.Context, root string) error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	c.Address = addresses[0]
	if err := c.writeCredentials(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx, addresses[1], addresses[2]); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.installChart(ctx, Chart(root))
}

// Close kills the servers, and removes their data.
func (c *Cluster) Close() error {
	c.StopAPIServer()
	if c.etcd != nil {
		c.etcd.kill()
		c.etcd = nil
	}
	return os.RemoveAll(c.dir)
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }
