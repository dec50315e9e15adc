package egressflags

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

var secretCases = map[string]string{
	"name=K,host=a,from-file=f":                       "name=K,host=a f",
	`host=a, host=b,"from-file=x,y=z",env=0,name=K`:   "name=K,host=a,host=b,env=false x,y=z",
	"name=K,header=X-A,host=a,header=b,from-file=f":   "name=K,host=a,header=X-A,header=b f",
	"header=X-Key: hunter2":                           "the header in field 1 is not a name of up to 64 letters, digits, '-', '_' and '.'",
	"name=K,host=a":                                   "from-file is missing",
	"name=K,host=,from-file=f":                        "host is empty",
	"name=K,host=https://hunter2":                     "the host in field 2 is not HOST, *.HOST or *, without a scheme or port",
	"name=K,name=hunter2":                             "name is given twice",
	"name=K,host=a,value=hunter2":                     "field 3 is not name, host, from-file, header, prefix, stable or env",
	"hunter2":                                         "field 1 is not name, host, from-file, header, prefix, stable or env",
	"name=K,host=a,stable=1,prefix=sk-,from-file=f":   "name=K,host=a,prefix=sk-,stable=true f",
	"prefix=u:hunter2":                                "the prefix is not up to 32 letters, digits, '-', '_' and '.'",
	"stable=hunter2":                                  "stable is neither true nor false",
	"env=hunter2":                                     "env is neither true nor false",
	"name=K,host=a,from-file=f\nname=L,host=b,env=no": "it is not one line of fields, with any quotes around a whole field",
}

func TestParseSecret(t *testing.T) {
	for text, want := range secretCases {
		s, err := parseSecret(text)
		got := FormatSecret(s.Secret) + " " + s.file
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func FuzzParseSecret(f *testing.F) {
	for text := range secretCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		switch s, err := parseSecret(text); {
		case err != nil && strings.Contains(err.Error(), "hunter2"):
			t.Errorf("%q is quoted in %q", text, err)
		case err == nil && (s.Name == "" || s.file == "" || len(s.Hosts) == 0 || slices.Contains(s.Hosts, "")):
			t.Errorf("%q gives %+v", text, s)
		}
	})
}

func TestSecretFiles(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for data, problem := range map[string]string{
		"key": "", "\ufeffkey\r\n": "", "\n key \n\n": "", "\xff\xfek\x00e\x00y\x00\r\x00\n\x00": "",
		"\ufeff\r\n": "is empty", "hunter2\nkey": "one line", strings.Repeat("hunter2", 3000): "limit of 16K",
	} {
		if err := os.WriteFile(filepath.Join(home, "file"), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
		s := secret{file: "~/file"}
		if err := s.read(); err == nil && (problem != "" || s.Value != "key") {
			t.Errorf("%.20q gives %.20q", data, s.Value)
		} else if err != nil && (problem == "" || !strings.Contains(err.Error(), problem) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%.20q gives %v", data, err)
		}
	}
}

func TestAllowsHTTPS(t *testing.T) {
	rules, err := outbound.ParseRules([]string{"api.a.test", "*.b.test", "c.test:80", "tcp://d.test:443"})
	if err != nil {
		t.Fatal(err)
	}
	for pattern, want := range map[string]bool{
		"api.a.test": true, "*.a.test": true, "x.b.test": true, "*.x.b.test": true, "*": true,
		"a.test": false, "b.test": false, "c.test": false, "d.test": false, "*.e.test": false,
	} {
		if got := allowsHTTPS(rules, pattern); got != want {
			t.Errorf("%s gives %t", pattern, got)
		}
	}
}
