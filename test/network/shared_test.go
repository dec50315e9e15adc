//go:build linux

package network

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/test/internal/mcpclient"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The steps share one session, to save boots.
func TestSharedHost(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	key := s.newKey("--name", "laptop")
	c := s.client(t, key)

	tools := filepath.Join(c.Home, "tools")
	rig.Must(t, errors.Join(os.Mkdir(tools, 0o755), os.WriteFile(tools+"/hello", []byte("#!/bin/sh\necho uploaded\n"), 0o755)))
	c.OK("create", "-q", "dev", "--memory", "256M", "--tools", tools+":/opt/tools")
	c.WantOutput("uploaded\n", "exec", "dev", "--", "/opt/tools/hello")
	c.OK("cp", tools+"/hello", "dev:/root/copied")
	c.WantOutput("uploaded\n", "exec", "dev", "--", "/root/copied")
	rig.Must(t, os.WriteFile(tools+"/second", nil, 0o644)) // two files go in one batch
	c.OK("cp", tools, "dev:/root")
	if offered := c.Run("__completeNoDesc", "exec", "").Stdout; !strings.HasPrefix(offered, "dev\n") {
		t.Errorf("the shell's completion offers %q", offered)
	}
	s.WantOutput("[]\n", "ls", "--json")

	t.Run("generated stubs", func(t *testing.T) { checkStubs(t, s, key) })
	t.Run("previews", func(t *testing.T) { checkPreviews(t, s, c.For(t)) })

	cat := c.Start(c.Command("exec", "dev", "-i", "--", "cat"))
	echo := func(line string) {
		rig.Must(t, rig.ErrOf(cat.In.Write([]byte(line+"\n"))))
		cat.AwaitLine(line)
	}
	echo("before the restart")
	log := s.stop()
	for _, want := range []string{
		"msg=change rpc=CreateSession key=laptop project=team from=127.0.0.1:",
		"session=dev path=/root/tools/hello kind=WRITE", "session=dev path=/root/tools/second kind=WRITE",
	} {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %q:\n%s", want, log)
		}
	}
	c.Run("ls").WantFailure(t, 125, "the host can't be reached")
	s.start(s.url)
	echo("after it")
	s.OK("key", "rm", "laptop")
	cat.Finish().WantFailure(t, 125, "the key has been removed")
}

func TestMCPWithEitherKindOfKey(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	m := mcpclient.Start(s.client(t, s.newKey()), "dev", "--memory", "256M")
	m.Bash("cd /etc").WantSuccess(t, "")
	m.Close()

	agent := s.client(t, s.newKey("--session", "dev"))
	m = mcpclient.Start(agent, "dev")
	m.Bash("pwd").WantSuccess(t, "/etc\n")
	m.Close()
	agent.Run("mcp", "dev", "--memory", "1G").WantFailure(t, 125, "a session's key may not")
}

func TestRunOnAnotherMachineLeavesNothing(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c := s.client(t, s.newKey())
	c.Run("run", "--memory", "256M", "--", "sh", "-c", "echo out; exit 3").Want(t, rig.CLIResult{Status: 3, Stdout: "out\n"})
	c.WantOutput("[]\n", "ls", "--json")
	type project struct {
		Name  string
		Usage struct {
			CPU float64 `json:"cpu_seconds"`
		}
	}
	if all := rig.CLIJSON[[]project](c, "project", "ls", "--json"); len(all) != 1 || all[0].Name != "team" || all[0].Usage.CPU == 0 {
		t.Errorf("the key sees the projects %+v, want its own, with the run's usage", all)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	key, stranger := s.newKey(), httptest.NewTLSServer(nil)
	stranger.Close()
	wrongCA := filepath.Join(t.TempDir(), "ca.pem")
	rig.Must(t, os.WriteFile(wrongCA, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: stranger.Certificate().Raw}), 0o600))
	for setting, says := range map[string]string{
		"WAXVM_KEY=":                     "needs a key",
		"WAXVM_KEY=" + key[:30]:          "malformed",
		"WAXVM_KEY=" + protocol.NewKey(): "no such key",
		"WAXVM_PROJECT=default":          `there is no project "default"`,
		"WAXVM_CA=" + wrongCA:            "can't be trusted",
		"WAXVM_CA=/missing":              "WAXVM_CA must be the path",
		"WAXVM_HOST=":                    "no host is named",
		"WAXVM_HOST=" + stranger.URL:     "can't be reached",
		"WAXVM_HOST=http://192.0.2.1:80": "unencrypted",
		"WAXVM_HOST=" + strings.Replace(s.url, "https", "http", 1): "does not speak gRPC",
	} {
		c := s.client(t, key, setting)
		for _, args := range [][]string{{"ls"}, {"run", "true"}, {"image", "ls"}, {"mcp"}} {
			c.Run(args...).WantFailure(t, 125, says)
		}
	}
	c := s.client(t, key)
	c.Run("create", "dev", "--allow", "example.com").WantFailure(t, 125, "outside the project's ceiling")
	c.Run("key", "create", "--project", "team").WantFailure(t, 125, "only the operator")

	ca, err := os.ReadFile(wrongCA)
	rig.Must(t, err)
	_, err = host.ConnectRemote(rig.Context(t), host.Remote{URL: s.url, Key: key, CA: ca})
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("a bad certificate gave %#v", err)
	}
}
