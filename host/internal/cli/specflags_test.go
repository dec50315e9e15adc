package cli

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
)

// The host fills in the rest from the snapshot. It tells a nil list from an empty one, and so does this test.
func TestNewSpecHasOnlyWhatTheFlagsName(t *testing.T) {
	for line, want := range map[string]host.Spec{
		"":                           {},
		"--cpus 4 --idle never":      {CPUs: 4, IdleTimeout: flagtype.Never},
		"--label b=2":                {Labels: map[string]string{"a": "1", "b": "2"}},
		"-e A=3 -e C=4 -u dev -w /w": {Env: []string{"B=2", "A=3", "C=4"}, User: "dev", Dir: "/w"},
		"-e none --harness-env none --harness-env C=4": {Env: []string{}, HarnessEnv: []string{"C=4"}},
		"--allow b.test":                      {Allow: []string{"a.test", "b.test"}},
		"--allow none --allow b.test":         {Allow: []string{"b.test"}},
		"--connect-to b.test:443=127.0.0.1:2": {ConnectTo: map[string]string{"a.test:443": "127.0.0.1:1", "b.test:443": "127.0.0.1:2"}},
		"--secret name=B,host=b.test,from-file=f": {
			Secrets: []host.Secret{{Name: "A"}, {Name: "B", Hosts: []string{"b.test"}}},
		},
		"--allow none --secret none --connect-to none --upstream-ca none --tools none --harness none": {
			Allow: []string{}, Secrets: []host.Secret{}, ConnectTo: map[string]string{}, UpstreamCA: []byte{},
			Tools: []host.ToolDisk{}, Harness: []string{},
		},
	} {
		var flags specFlags
		flags.register(pflag.NewFlagSet("create", pflag.ContinueOnError))
		if err := errors.Join(flags.set.Parse(strings.Fields("--from snap "+line)), flags.egress.Parse(),
			flags.defaults.prepare("-e"), flags.harnessDefaults.prepare("--harness-env")); err != nil {
			t.Fatal(err)
		}
		got := flags.newSpec(host.Spec{
			Image: "app", CPUs: 2, Env: []string{"A=1", "B=2"}, Harness: []string{"/agent"}, Labels: map[string]string{"a": "1"},
			Allow: []string{"a.test"}, Secrets: []host.Secret{{Name: "A"}}, ConnectTo: map[string]string{"a.test:443": "127.0.0.1:1"},
			UpstreamCA: []byte("PEM"), EgressNote: `{"allow":["a.test"]}`,
		})
		want.From = "snap"
		want.EgressNote = "{}" // what was temporary in the snapshot's session is permanent in this one
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives\n%#v, want\n%#v", line, got, want)
		}
	}
}
