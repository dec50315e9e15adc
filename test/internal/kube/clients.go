//go:build linux

package kube

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Kubectl runs kubectl as the cluster's administrator, in [Namespace], and returns its standard output.
// An error includes its standard error. With --kubeconfig among args, kubectl acts as that file's user instead.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return c.runClient(ctx, "kubectl", args)
}

// Helm runs helm as Kubectl runs kubectl.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	return c.runClient(ctx, "helm", args)
}

// AdminKubeconfig returns the path of the administrator's kubeconfig.
func (c *Cluster) AdminKubeconfig() string { return c.path(adminKubeconfig) }

func (c *Cluster) runClient(ctx context.Context, program string, args []string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	// The client gets none of the user's own clusters, plugins or caches.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "KUBECONFIG=" + c.AdminKubeconfig()}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(stdout), err
}

// installChart installs the chart, and gets a token of its ServiceAccount. No pod runs, so the claim needn't exist.
func (c *Cluster) installChart(ctx context.Context, chart string) error {
	if _, err := c.Helm(ctx, "install", Release, chart, "--namespace", Namespace, "--create-namespace", "--set", "volume.claim=sessions"); err != nil {
		return err
	}
	token, err := c.Kubectl(ctx, "create", "token", Release, "--duration", lifetime.String())
	c.accountToken = strings.TrimSpace(token)
	return err
}
