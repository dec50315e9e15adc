//go:build linux && slow

package egress

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// newClientsGuest returns a session of the default size with the image of real clients.
func newClientsGuest(t *testing.T) (*rig.Upstream, *host.Session) {
	upstream := rig.NewUpstream(t)
	upstream.Spec.Image = clientsImage(t)
	return upstream, rig.NewSession(t, rig.SharedHost(t), upstream.Spec)
}

func TestSlowChromium(t *testing.T) {
	upstream, s := newClientsGuest(t)
	if spec := rig.Info(t, s).Spec; spec.Memory != 512<<20 || spec.CPUs != 1 {
		t.Fatalf("the guest has %d bytes and %d CPUs, want the default size", spec.Memory, spec.CPUs)
	}
	upstream.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!DOCTYPE html><body><script>document.body.textContent = "rendered " + 6 * 7</script>`)
	})
	load := func(t *testing.T, user, browser string) {
		cmd := s.Command(t.Context(), "sh", "-c", browser+" --ipc-connection-timeout=600 --disable-gpu --disable-background-networking"+
			" --dump-dom https://"+rig.APIHost+"/page")
		cmd.User, cmd.Timeout = user, 3*rig.Timeout
		if r := rig.Try(t, cmd); !strings.Contains(r.Stdout, "<body>rendered 42</body>") {
			t.Errorf("the page is %.500q, and the browser said:\n%s", r.Stdout, r.Stderr)
		}
	}
	// With an empty home directory, only the policy can make Chromium trust the gateway.
	t.Run("policy", func(t *testing.T) {
		// Under emulation, these parts of the browser take so much of the CPU that the page's handshake can time out.
		const lighter = " --no-first-run --disable-extensions --disable-component-update --disable-features=WebUIOmniboxPopup," +
			"WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI,OptimizationGuideOnDeviceModel"
		load(t, "agent", "env -i HOME=$(mktemp -d) chromium --headless"+lighter)
	})
	// Playwright's default browser is a headless shell too, and reads no policies.
	t.Run("headless shell", func(t *testing.T) {
		rig.Output(t, rig.Script(t, s, "useradd -m later"))
		load(t, "later", "env -i HOME=$HOME chromium-headless-shell --no-sandbox")
	})
	t.Run("own certificates", func(t *testing.T) {
		wantOutputAsEachUser(t, s, `certutil -d sql:.pki/nssdb -N --empty-password &&
			certutil -d sql:.pki/nssdb -A -n own -t C,, -i /etc/ssl/certs/ISRG_Root_X1.pem &&
			certutil -d sql:.pki/nssdb -L -h all | awk '/C,,/ { print $1 }' | sort`, "own\nwaxvm\n")
	})
}

func TestSlowJava(t *testing.T) {
	_, s := newClientsGuest(t)
	rig.Must(t, s.WriteFile(rig.Context(t), "/tmp/Get.java", []byte(`import java.net.http.*;
		public class Get {
			public static void main(String[] args) throws Exception {
				var request = HttpRequest.newBuilder(java.net.URI.create(args[0])).build();
				var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
				System.out.print(response.statusCode() + " " + response.version() + " " + response.body());
			}
		}`), 0o644))
	const get, want = " -XX:TieredStopAtLevel=1 -cp /tmp Get https://" + rig.APIHost + "/hello", "200 HTTP_2 hello\n"
	// Without its file in /tmp, nothing tells the init of this JVM.
	rig.WantOutput(t, s, "javac -J-XX:-UsePerfData -J-XX:TieredStopAtLevel=1 /tmp/Get.java && env -i java -XX:-UsePerfData"+get, want)
	rig.WantOutput(t, s, "java -version 2>&1 | head -1 | cut -d' ' -f1,2", "openjdk version\n")

	// Each of these JDKs is installed after the boot. As in a tarball, the trust store is a file of its own.
	install := func(dir, options string) string {
		return `mkdir ` + dir + ` && cp -a /usr/lib/jvm/default-java/bin /usr/lib/jvm/default-java/conf ` + dir + ` &&
			cp -as /usr/lib/jvm/default-java/lib ` + dir + ` && cd ` + dir + `/lib &&
			for file in libjli.so server/libjvm.so; do cp --remove-destination $(realpath $file) $file; done && rm security/cacerts &&
			keytool -importcert -noprompt -file /etc/ssl/certs/ISRG_Root_X1.pem -keystore security/cacerts -storepass changeit ` + options + ` && `
	}
	const noPassword = "-storetype PKCS12 -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE"
	t.Run("PKCS12", func(t *testing.T) {
		cmd := rig.Script(t, s, install("~/jdk", noPassword)+"touch -d @4000000000 security/cacerts && env -i ~/jdk/bin/java"+get+
			" && keytool -list -keystore security/cacerts -storepass changeit | grep -c trustedCertEntry && stat -c %Y security/cacerts")
		cmd.User = "agent"
		if got := rig.Output(t, cmd); got != want+"2\n4000000000\n" {
			t.Errorf("got %q, want the response, 2 certificates, and the store's old time", got)
		}
	})
	t.Run("read-only JKS", func(t *testing.T) {
		rig.WantOutput(t, s, "mount -t tmpfs none /srv && "+install("/srv/jdk", "-storetype JKS")+"mount -o remount,ro /srv && env -i /srv/jdk/bin/java"+get, want)
	})
}

// installFromPyPI puts packages in the guest's /opt/python. Unlike Debian's builds, these have their own CAs.
func installFromPyPI(t *testing.T, s *host.Session, packages ...string) {
	target := rig.Output(t, rig.Script(t, s, `python3 -c '
import os, sys
print("--python-version %d.%d --platform manylinux2014_%s" % (*sys.version_info[:2], os.uname().machine))'`))
	dir := t.TempDir()
	args := strings.Fields("-m pip install -qq --no-deps --no-compile --only-binary :all: " + target)
	pip := exec.CommandContext(t.Context(), "python3", append(append(args, "--target", dir+"/python"), packages...)...)
	pip.Stderr = t.Output()
	rig.Must(t, pip.Run())
	rig.Must(t, s.Upload(rig.Context(t), dir+"/python", "/opt/python", host.CopyOptions{}))
}

// These clients learn of the gateway's CA only from variables. The session gets its rules while systemd is running.
func TestSlowTrustHoweverStarted(t *testing.T) {
	upstream := rig.NewUpstream(t)
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: clientsImage(t), Init: "/sbin/init", IdleTimeout: -1})
	installFromPyPI(t, s, "grpcio==1.66.2", "httplib2==0.22.0", "pyparsing==3.1.4", "certifi==2024.8.30")
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	rig.Update(t, s, upstream.Allow)

	t.Run("grpcio", func(t *testing.T) {
		server := grpc.NewServer()
		defer server.Stop()
		healthpb.RegisterHealthServer(server, health.NewServer())
		upstream.Handle(healthpb.Health_Check_FullMethodName, server)
		const check = `PYTHONPATH=/opt/python python3 -c '
import grpc
channel = grpc.secure_channel("` + rig.APIHost + `", grpc.ssl_channel_credentials())
print(channel.unary_unary("` + healthpb.Health_Check_FullMethodName + `")(b"").hex())'`
		rig.WantOutput(t, s, check, "0801\n") // the status SERVING
		wantUntrusted(t, s, "env -u GRPC_DEFAULT_SSL_ROOTS_FILE_PATH "+check)
	})

	rig.Must(t, s.WriteFile(rig.Context(t), "/opt/python/get", []byte(`#!/usr/bin/python3
import httplib2
print(httplib2.Http().request("https://`+rig.APIHost+`/hello")[1].decode(), end="")`), 0o755))
	const get = "/opt/python/get"
	wantUntrusted(t, s, "env -u HTTPLIB2_CA_CERTS "+get)
	for name, script := range map[string]string{
		"call":        get,
		"sudo":        "sudo -u agent sudo " + get,
		"su":          "env -i su - agent -c " + get,
		"login shell": "env -i bash -lc " + get,
		"systemd":     "systemd-run -q --pipe --wait " + get,
		"cron": `mkfifo /run/out && echo '@reboot root ` + get + ` >/run/out 2>&1' >/etc/cron.d/get &&
			rm -f /run/crond.reboot && systemctl restart cron && cat /run/out && rm /etc/cron.d/get`,
	} {
		t.Run(name, func(t *testing.T) { rig.WantOutput(t, s, script, "hello\n") })
	}

	t.Run("su asks for no login session", func(t *testing.T) { // the image has libpam-systemd, and logind would not answer
		rig.WantOutput(t, s, `sudo -u agent sudo su - agent -c whoami; journalctl --sync; ! journalctl -o cat | grep 'session-.*scope'`, "agent\n")
	})
	t.Run("first boot", func(t *testing.T) {
		rig.Sleep(t, s)
		upstream.Spec.Image, upstream.Spec.Init = clientsImage(t), "/sbin/init"
		s := rig.NewSession(t, rig.SharedHost(t), upstream.Spec)
		rig.WantOutput(t, s, "systemctl show-environment | grep HTTPLIB2", "HTTPLIB2_CA_CERTS=/etc/ssl/certs/ca-certificates.crt\n")
	})
}

// wantUntrusted shows that a client does have its own list of CAs.
func wantUntrusted(t *testing.T, s *host.Session, script string) {
	t.Helper()
	if r := rig.Try(t, rig.Script(t, s, script)); !strings.Contains(r.Stderr, "CERTIFICATE_VERIFY_FAILED") {
		t.Errorf("the client's own CAs should not include the gateway's, but got %q, %.1000q", r.Stdout, r.Stderr)
	}
}
