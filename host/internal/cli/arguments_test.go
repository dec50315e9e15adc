package cli

import (
	"net"
	"runtime"
	"testing"
)

var portCases = map[string]string{
	"80":              "127.0.0.1:80 localhost:80",
	"0:80":            "127.0.0.1:0 localhost:80",
	":8080:80":        "127.0.0.1:8080 localhost:80",
	"0.0.0.0:8080:80": "0.0.0.0:8080 localhost:80",
	"[::1]:0:65535":   "[::1]:0 localhost:65535",
	"":                " ", "0": " ", "80:": " ", ":80": " ", "http": " ", "65536:80": " ", "1:65536": " ", "::1:1:2": " ", "localhost:80": " ",
}

func TestParsePorts(t *testing.T) {
	for text, want := range portCases {
		if local, remote, err := parsePorts(text); local+" "+remote != want || (err != nil) != (want == " ") {
			t.Errorf("%q gives %q, %q and %v, want %q", text, local, remote, err, want)
		}
	}
}

func FuzzParsePorts(f *testing.F) {
	for text := range portCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		local, _, err := parsePorts(text)
		if address, _, splitErr := net.SplitHostPort(local); err == nil && (splitErr != nil || address == "") {
			t.Errorf("%q would listen on %q", text, local)
		}
	})
}

func TestParseLocation(t *testing.T) {
	for arg, want := range map[string]location{
		"dev:/a:b": {name: "dev", path: "/a:b"},
		"dev:":     {name: "dev"},
		"dev:-":    {name: "dev", path: "-"},
		"./dev:a":  {path: "./dev:a"},
		"dir/a:b":  {path: "dir/a:b"},
		":a":       {path: ":a"},
		"-":        standardStream,
	} {
		if got := parseLocation(arg); got != want {
			t.Errorf("%q is %+v, want %+v", arg, got, want)
		}
	}
}

func TestOnlyAnotherCPUIsForeign(t *testing.T) {
	const own = "linux/" + runtime.GOARCH
	other := map[string]string{"amd64": "linux/arm64", "arm64": "linux/amd64"}[runtime.GOARCH]
	for platform, want := range map[string]bool{"": false, own: false, own + "/v2": false, "arm64": false, "linux/x86_64": false, other: true} {
		if isForeign(platform, own) != want {
			t.Errorf("isForeign(%q) is not %v", platform, want)
		}
	}
}
