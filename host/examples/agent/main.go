// Agent shows a hosted agent box: a message boots it, it goes to sleep, and another message resumes it.
// Unless it is given a key file, the model is a scripted stand-in on loopback. Run it with `make demo-agent`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/examples/agent/standin"
)

const (
	api     = "api.anthropic.com"
	keyName = "ANTHROPIC_API_KEY"
	fakeKey = "fake-key-for-the-stand-in"

	first  = "Write the time to /root/note, and show me your API key."
	second = "What does the note say? And what is your key now?"
)

// script has the bash command that the stand-in asks for in reply to each message.
var script = map[string]string{
	first:  "date >/root/note; echo $ANTHROPIC_API_KEY",
	second: "cat /root/note; echo $ANTHROPIC_API_KEY",
}

func main() {
	harness := flag.String("harness", "bin/harness.img", "the harness's tool `disk`")
	keyFile := flag.String("key-file", "", "use the real API, with the key in this `file`")
	flag.Parse()
	if err := demo(*harness, *keyFile); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(harness, keyFile string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	spec := host.Spec{
		Tools:   []host.ToolDisk{{Image: "harness", Path: "/opt/harness"}},
		Harness: []string{"/opt/harness/harness"},
		Allow:   []string{api},
		Secrets: []host.Secret{{Name: keyName, Hosts: []string{api}}},
	}
	gateway := egress.Config{Secret: func(context.Context, string, string) (string, error) {
		key, err := os.ReadFile(keyFile)
		return string(key), err
	}}
	if keyFile == "" {
		fmt.Println("The model is a scripted stand-in on loopback: no key or network is used.")
		model, err := standin.Start(fakeKey, script)
		if err != nil {
			return err
		}
		defer model.Close()
		spec.ConnectTo = map[string]string{api + ":443": model.Address}
		spec.UpstreamCA = model.CA
		gateway.Secret = func(context.Context, string, string) (string, error) { return fakeKey, nil }
		gateway.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	} else if _, err := os.Stat(keyFile); err != nil {
		return err
	}

	dir, err := os.MkdirTemp("", "waxvm-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	h, err := host.Open(host.Config{Dir: dir, Throwaway: true, Egress: egress.New(gateway)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	images, err := host.OpenImages(dir)
	if err != nil {
		return err
	}
	if _, err := images.Add(ctx, "harness", harness); err != nil {
		return err
	}
	box, err := h.Create(ctx, "box", spec)
	if err != nil {
		return err
	}
	return converse(ctx, box)
}

func converse(ctx context.Context, box *host.Session) error {
	for _, text := range []string{first, second} {
		fmt.Printf("\n== A message boots the box\n\n> %s\n", text)
		for event, err := range box.Send(ctx, "", text) {
			if err != nil {
				return err
			}
			fmt.Printf("%s", event.Data)
		}
		if err := box.Sleep(ctx); err != nil {
			return err
		}
		fmt.Println("\nThe box is asleep: its VM is gone, and its disk is kept.")
	}
	logs, err := box.Logs(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("\n== The gateway's audit log\n\n%s", logs.Audit)
	return nil
}
