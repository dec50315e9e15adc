//go:build linux && fleet

package fleet

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestChart(t *testing.T) {
	c := chartTest{startKubernetes(t)}
	t.Run("Lint", c.lint)
	t.Run("Defaults", c.defaults)
	t.Run("EveryValue", c.everyValue)
	t.Run("Unprivileged", c.unprivileged)
	t.Run("BadValues", c.badValues)
	t.Run("CommandsWork", c.commandsWork)
	t.Run("AccountManagesLeases", c.accountManagesLeases)
	t.Run("AccountCanDoNothingElse", c.accountCanDoNothingElse)
	t.Run("AccountOutlastsRestart", c.accountOutlastsRestart)
}

// A chartTest has the parts of TestChart, which share a cluster.
type chartTest struct{ *kube.Cluster }

func (c chartTest) lint(t *testing.T) {
	if out, err := c.Helm(rig.Context(t), "lint", "--strict", kube.Chart(rig.Root), "--set", "volume.claim=sessions"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func (c chartTest) defaults(t *testing.T) {
	objects, err := c.Kubectl(rig.Context(t), "get", "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings",
		"--selector", "app.kubernetes.io/name=waxvm", "--output", "jsonpath={.items[*].kind}")
	rig.Must(t, err)
	if want := "Service DaemonSet ServiceAccount Role RoleBinding"; objects != want {
		t.Errorf("the chart made %q, want %q", objects, want)
	}
	c.wantFields(t, "service/waxvm", map[string]string{".spec.ports[*].targetPort": "https"})
	c.wantFields(t, "daemonset/waxvm", map[string]string{
		chartPod + ".serviceAccountName":                         "waxvm",
		chartPod + ".volumes[*].persistentVolumeClaim.claimName": "sessions",
		chartContainer + ".livenessProbe.httpGet.path":           "/healthz",
		chartContainer + ".readinessProbe.httpGet.path":          "/readyz",
		chartContainer + ".securityContext.privileged":           "true",
	})
}

// The paths of the pod and its container in the DaemonSet.
const (
	chartPod       = ".spec.template.spec"
	chartContainer = chartPod + ".containers[0]"
)

const everyChartValue = `
volume: {claim: shared, directory: fleets/one}
image: {repository: registry.example.com/waxvm, tag: v9, pullPolicy: Always, pullSecrets: [pull]}
kvm: {access: plugin, resource: example.com/kvm}
stockImageCapabilities: false
domain: waxvm.example.com
tlsSecret: wildcard
maxMemory: 96G
warm: 4
terminationGracePeriodSeconds: 900
service: {type: LoadBalancer, port: 443, annotations: {balancer: internal}}
metrics: {annotations: false}
resources: {limits: {memory: 100Gi}}
nodeSelector: {pool: metal}
tolerations: [{key: metal, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}
priorityClassName: high
podAnnotations: {team: agents}
extraArgs: [--max-boots, "8"]
extraEnv: [{name: WAXVM_BLANKS, value: "off"}]
`

func (c chartTest) everyValue(t *testing.T) {
	values := filepath.Join(t.TempDir(), "values.yaml")
	rig.Must(t, os.WriteFile(values, []byte(everyChartValue), 0o600))
	rig.Must(t, rig.ErrOf(c.Helm(rig.Context(t), "install", "full", kube.Chart(rig.Root), "--values", values)))
	defer func() { rig.Must(t, rig.ErrOf(c.Helm(rig.Context(t), "uninstall", "full"))) }()

	c.wantFields(t, "service/full-waxvm", map[string]string{
		".spec.type":                     "LoadBalancer",
		".spec.ports[*].port":            "443",
		".metadata.annotations.balancer": "internal",
	})
	c.wantFields(t, "daemonset/full-waxvm", map[string]string{
		".spec.template.metadata.annotations":            `{"kubectl.kubernetes.io/default-container":"waxvm","team":"agents"}`,
		chartPod + ".terminationGracePeriodSeconds":      "900",
		chartPod + ".nodeSelector":                       `{"kubernetes.io/os":"linux","pool":"metal"}`,
		chartPod + ".tolerations[*].key":                 "metal",
		chartPod + ".affinity..key":                      "zone",
		chartPod + ".initContainers[*].command[*]":       "mkdir --parents --mode=700 /volume/fleets/one",
		chartPod + ".initContainers[*].image":            "registry.example.com/waxvm:v9",
		chartPod + ".priorityClassName":                  "high",
		chartPod + ".imagePullSecrets[*].name":           "pull",
		chartPod + ".volumes[*].secret.secretName":       "wildcard",
		chartContainer + ".image":                        "registry.example.com/waxvm:v9",
		chartContainer + ".resources.limits":             `{"example.com/kvm":"1","memory":"100Gi"}`,
		chartContainer + ".securityContext.privileged":   "",
		chartContainer + ".securityContext.capabilities": `{"add":["SYS_PTRACE"],"drop":["ALL"]}`,
		chartContainer + ".env[-1].name":                 "WAXVM_BLANKS",
		chartContainer + ".args[*]": "serve --fleet --volume=/volume/fleets/one --node=$(NODE_NAME) --peer-listen=[$(POD_IP)]:7444 " +
			"--listen=https://0.0.0.0:7443 --domain=waxvm.example.com:443 --metrics=0.0.0.0:9464 " +
			"--tls-cert=/etc/waxvm/tls/tls.crt --tls-key=/etc/waxvm/tls/tls.key --max-memory=96G --warm=4 --max-boots 8",
	})
}

func (c chartTest) unprivileged(t *testing.T) {
	rig.Must(t, rig.ErrOf(c.Helm(rig.Context(t), "install", "plain", kube.Chart(rig.Root), "--set", "volume.claim=sessions,kvm.access=none")))
	defer func() { rig.Must(t, rig.ErrOf(c.Helm(rig.Context(t), "uninstall", "plain"))) }()

	c.wantFields(t, "daemonset/plain-waxvm", map[string]string{
		chartContainer + `.env[?(@.name=="WAXVM_ACCEL")].value`: "tcg",
		chartContainer + ".securityContext.privileged":          "",
		chartContainer + ".securityContext.capabilities.add[*]": "SYS_PTRACE CHOWN DAC_OVERRIDE FOWNER FSETID SETGID SETUID SYS_CHROOT",
	})
}

// wantFields checks an object's fields, each of which is named by its JSONPath.
func (c chartTest) wantFields(t *testing.T, object string, fields map[string]string) {
	t.Helper()
	for path, want := range fields {
		got, err := c.Kubectl(rig.Context(t), "get", object, "--output", "jsonpath={"+path+"}")
		if err != nil || got != want {
			t.Errorf("%s has %s = %q, %v; want %q", object, path, got, err, want)
		}
	}
}

func (c chartTest) badValues(t *testing.T) {
	for values, want := range map[string]string{
		"warm=1":                            "volume.claim is required: name a ReadWriteMany PersistentVolumeClaim",
		"volume.claim=c,maxMemroy=1G":       "'maxMemroy' not allowed",
		"volume.claim=c,kvm.access=yes":     "must be one of 'privileged', 'plugin', 'none'",
		"volume.claim=c,volume.directory=.": "does not match pattern",
	} {
		rig.WantWords(t, rig.ErrOf(c.Helm(rig.Context(t), "install", "bad", kube.Chart(rig.Root), "--set", values)), want)
	}
}

// commandsWork runs the pod's commands on an empty volume, in place of a kubelet, and then those in the chart's notes.
func (c chartTest) commandsWork(t *testing.T) {
	const podIP = "127.2.0.1"
	dir, err := os.MkdirTemp(rig.TempDir, "pod-")
	rig.Must(t, err)
	rig.Must(t, os.Mkdir(dir+"/volume", 0o700))
	rig.Must(t, c.WriteKubeconfig(dir+"/kubeconfig", c.Address))
	field := func(path string) string {
		value, err := c.Kubectl(rig.Context(t), "get", "daemonset/waxvm", "--output", "jsonpath={"+path+"}")
		rig.Must(t, err)
		return value
	}
	command := func(line string) *exec.Cmd {
		line = strings.NewReplacer("/volume/", dir+"/volume/", "$(NODE_NAME)", "first-node", "$(POD_IP)", podIP, "0.0.0.0", podIP).Replace(line)
		cmd := exec.CommandContext(rig.Context(t), "sh", "-fc", "exec "+line)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		cmd.Env = append(os.Environ(), "PATH="+rig.Root+"/bin:"+os.Getenv("PATH"),
			"WAXVM_DIR="+dir+"/node", "WAXVM_ASSETS="+rig.Root+"/bin/assets", "KUBECONFIG="+dir+"/kubeconfig")
		return cmd
	}
	wantHolders := func(want string) {
		t.Helper()
		c.wantFields(t, "leases", map[string]string{".items[*].spec.holderIdentity": want})
	}

	rig.Must(t, command(field(chartPod+".initContainers[0].command[*]")).Run())
	daemon := command("waxvm " + field(chartContainer+".args[*]"))
	rig.Must(t, daemon.Start())
	defer func() {
		rig.Must(t, errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()))
		wantHolders("")
	}()
	for _, probe := range []string{"startupProbe", "readinessProbe", "livenessProbe"} {
		get := chartContainer + "." + probe + ".httpGet"
		port := field(chartContainer + `.ports[?(@.name=="` + field(get+".port") + `")].containerPort`)
		url := "http://" + podIP + ":" + port + field(get+".path")
		rig.PollUntil(t, "the "+probe+" passes", func() bool {
			request, _ := http.NewRequestWithContext(rig.Context(t), http.MethodGet, url, nil)
			response, err := http.DefaultClient.Do(request)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
	wantHolders("first-node")

	notes, err := c.Helm(rig.Context(t), "get", "notes", kube.Release)
	rig.Must(t, err)
	for _, match := range regexp.MustCompile(`kubectl exec .*? -- (.*)`).FindAllStringSubmatch(notes, -1) {
		rig.Must(t, command(match[1]).Run())
	}
	client, err := host.ConnectRemote(rig.Context(t), host.Remote{
		URL: "https://" + podIP + ":" + field(chartContainer+`.ports[?(@.name=="https")].containerPort`),
		Key: strings.TrimSpace(rig.ReadText(t, dir+"/waxvm.key")),
		CA:  []byte(rig.ReadText(t, dir+"/ca.pem")),
	})
	rig.Must(t, err)
	defer client.Close()
	rig.Must(t, rig.ErrOf(client.Create(rig.Context(t), "first", host.Spec{})))
}

// asAccount returns a function that runs a kubectl command line as the chart's ServiceAccount.
func (c chartTest) asAccount(t *testing.T) func(line string) (string, error) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	rig.Must(t, c.WriteKubeconfig(kubeconfig, c.Address))
	return func(line string) (string, error) {
		return c.Kubectl(rig.Context(t), append(strings.Fields(line), "--kubeconfig", kubeconfig)...)
	}
}

// chartLeases is the URL of the Leases in the chart's namespace. With --raw, kubectl makes only the request that is named.
const chartLeases = "/apis/coordination.k8s.io/v1/namespaces/" + kube.Namespace + "/leases"

// chartLeaseFile returns the path of a file that has the Lease called probe.
func chartLeaseFile(t *testing.T, holder, resourceVersion string) string {
	path := filepath.Join(t.TempDir(), "lease.json")
	rig.Must(t, os.WriteFile(path, []byte(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
		"metadata": {"name": "probe", "resourceVersion": "`+resourceVersion+`"}, "spec": {"holderIdentity": "`+holder+`"}}`), 0o600))
	return path
}

func (c chartTest) accountManagesLeases(t *testing.T) {
	kubectl := c.asAccount(t)
	wantHolders := func(want string) {
		t.Helper()
		if got, err := kubectl("get leases --output jsonpath={.items[*].spec.holderIdentity}"); err != nil || got != want {
			t.Fatalf("the Leases' holders are %q, %v; want %q", got, err, want)
		}
	}
	version, err := kubectl("create --output jsonpath={.metadata.resourceVersion} --filename " + chartLeaseFile(t, "first", ""))
	rig.Must(t, err)
	wantHolders("first")
	rig.Must(t, rig.ErrOf(kubectl("replace --raw "+chartLeases+"/probe --filename "+chartLeaseFile(t, "second", version))))
	wantHolders("second")
	rig.Must(t, rig.ErrOf(kubectl("delete --raw "+chartLeases+"/probe")))
	wantHolders("")
}

func (c chartTest) accountCanDoNothingElse(t *testing.T) {
	kubectl := c.asAccount(t)
	lease := chartLeaseFile(t, "first", "")
	for line, refusal := range map[string]string{
		"get lease probe":                                `cannot get resource "leases"`,
		"get --raw " + chartLeases + "?watch=true":       `cannot watch resource "leases"`,
		"delete --raw " + chartLeases:                    `cannot deletecollection resource "leases"`,
		"apply --server-side --filename " + lease:        `cannot patch resource "leases"`,
		"get leases --namespace kube-system":             `cannot list resource "leases"`,
		"get leases --all-namespaces":                    `cannot list resource "leases"`,
		"create --namespace default --filename " + lease: `cannot create resource "leases"`,
		"get secrets":            `cannot list resource "secrets"`,
		"get configmaps":         `cannot list resource "configmaps"`,
		"get pods":               `cannot list resource "pods"`,
		"run probe --image none": `cannot create resource "pods"`,
		"get nodes":              `cannot list resource "nodes"`,
		"delete daemonset waxvm": `cannot delete resource "daemonsets"`,
		"create token waxvm":     `cannot create resource "serviceaccounts/token"`,
		"create rolebinding more --clusterrole admin": `cannot create resource "rolebindings"`,
	} {
		rig.WantWords(t, rig.ErrOf(kubectl(line)), "system:serviceaccount:fleet:waxvm", refusal)
	}
}

func (c chartTest) accountOutlastsRestart(t *testing.T) {
	kubectl := c.asAccount(t)
	c.StopAPIServer()
	rig.WantWords(t, rig.ErrOf(kubectl("get leases")), "refused")
	rig.Must(t, c.StartAPIServer(rig.Context(t)))
	rig.Must(t, rig.ErrOf(kubectl("get leases")))
}
