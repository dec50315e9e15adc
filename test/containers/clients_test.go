//go:build linux && slow

package containers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const getInJava = `public class Get {
	public static void main(String[] args) throws Exception { new java.net.URL(args[0]).openStream().transferTo(System.out); }
}`

// TestSlowClientsInAContainer has the container's files on a tool disk, which is quicker than a pull. The container is
// read-only and not root's, as hardened ones are.
func TestSlowClientsInAContainer(t *testing.T) {
	upstream := rig.NewUpstream(t)
	upstream.HandleFunc("/repo/info/refs", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s\trefs/heads/hello\n", strings.Repeat("1", 40))
	})
	rig.BuildImage(t, rig.SharedStateDir(t), "clients", rig.DebianWith(t, "default-jdk-headless", "nodejs", "python3-pip", "wget"))
	spec := upstream.Spec
	spec.Image, spec.Tools = rig.DockerImage(t), []host.ToolDisk{{Image: "clients", Path: "/opt/clients"}}
	s := rig.NewSession(t, rig.SharedHost(t), spec)
	rig.Must(t, s.WriteFile(rig.Context(t), "/srv/Get.java", []byte(getInJava), 0o644))
	run(t, s, `cd /opt/clients && tar -c --no-recursion bin lib* etc/ssl/certs/ca-certificates.crt | docker import - bare
		docker run -d --name box --read-only --user 1000 -v /opt/clients/usr:/usr:ro -v /opt/clients/etc:/etc:ro -v /srv:/srv:ro bare sleep infinity`)

	const url = "https://" + rig.APIHost + "/hello"
	for client, command := range map[string]string{
		"curl":     "curl -sS " + url,
		"wget":     "wget -qO- " + url,
		"git":      "git ls-remote https://" + rig.APIHost + "/repo | sed 's|.*/||'",
		"urllib":   `python3 -c 'from urllib.request import urlopen; print(urlopen("` + url + `").read().decode(), end="")'`,
		"requests": `python3 -c 'from pip._vendor import requests; print(requests.get("` + url + `").text, end="")'`,
		"node":     `node -e 'https.get("` + url + `", r => r.pipe(process.stdout))'`,
		"java":     "java -XX:TieredStopAtLevel=1 /srv/Get.java " + url,
	} {
		t.Run(client, func(t *testing.T) { wantOutput(t, s, "docker exec box "+command, "hello\n") })
	}
}
