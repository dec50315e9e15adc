//go:build linux

package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
)

func (c *Cluster) startEtcd(ctx context.Context, clientAddress, peerAddress string) (err error) {
	c.etcdURL = "http://" + clientAddress
	peerURL := "http://" + peerAddress
	c.etcd, err = startProcess(c.path("etcd.log"), "etcd",
		"--data-dir="+c.path("etcd"),
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
		"--unsafe-no-fsync", // so that a disk which guests keep busy doesn't delay a Lease
	)
	if err != nil {
		return err
	}
	return c.etcd.await(ctx, func() error { return c.getOK(ctx, c.etcdURL+"/health") })
}

// StartAPIServer starts the API server again after StopAPIServer, with the data that it had.
// It returns when the server is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	if c.apiServer != nil {
		return errors.New("the API server is running already")
	}
	ip, port, err := net.SplitHostPort(c.Address)
	if err != nil {
		return err
	}
	server, err := startProcess(c.path("kube-apiserver.log"), "kube-apiserver",
		"--etcd-servers="+c.etcdURL,
		"--bind-address="+ip, "--advertise-address="+ip, "--secure-port="+port,
		"--endpoint-reconciler-type=none", // the reconciler refuses a loopback address
		"--service-cluster-ip-range=10.0.0.0/24",
		"--tls-cert-file="+c.path(certFile), "--tls-private-key-file="+c.path(keyFile),
		"--token-auth-file="+c.path(tokenFile),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+c.path(keyFile), "--service-account-signing-key-file="+c.path(keyFile),
		"--authorization-mode=RBAC",
		"--allow-privileged",
	)
	if err != nil {
		return err
	}
	if err := server.await(ctx, func() error { return c.getOK(ctx, "https://"+c.Address+"/readyz") }); err != nil {
		server.kill()
		return err
	}
	c.apiServer = server
	return nil
}

// StopAPIServer kills the API server, if it is running, and waits for it to exit.
func (c *Cluster) StopAPIServer() {
	if c.apiServer != nil {
		c.apiServer.kill()
		c.apiServer = nil
	}
}

// getOK returns an error unless url answers the administrator with status 200.
func (c *Cluster) getOK(ctx context.Context, url string) error {
	cert, err := os.ReadFile(c.path(certFile))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.adminToken)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	return nil
}

// freeAddresses returns count different loopback addresses on which nothing listens. Their ports are below those that
// Linux hands out by itself, so no connection takes the API server's port while that server is stopped.
func freeAddresses(count int) (addresses []string, err error) {
	const first, ephemeral = 20000, 32768
	for _, offset := range rand.Perm(ephemeral - first) {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+offset))
		if err != nil {
			continue
		}
		addresses = append(addresses, listener.Addr().String())
		listener.Close()
		if len(addresses) == count {
			return addresses, nil
		}
	}
	return nil, errors.New("found no free port on loopback")
}
