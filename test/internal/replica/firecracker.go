//go:build linux

package replica

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// firecracker is the Template of a VM that Firecracker runs.
type firecracker struct {
	binary string
	config []byte // the reply to GET /vm/config, which has the format of --config-file
}

func captureFirecracker(ctx context.Context, source Source) (Template, error) {
	config, err := getConfig(ctx, filepath.Join(source.Dir, "api.sock"))
	if err != nil {
		return nil, fmt.Errorf("read Firecracker's configuration: %w", err)
	}
	// A jailed Firecracker runs from a file that is deleted with its VM, so the template keeps a copy.
	program, err := os.ReadFile(fmt.Sprintf("/proc/%d/exe", source.VM.PID))
	if err != nil {
		return nil, err
	}
	binary := filepath.Join(source.Scratch, "firecracker")
	return firecracker{binary, config}, os.WriteFile(binary, program, 0o755)
}

func getConfig(ctx context.Context, apiSocket string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://firecracker/vm/config", nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", apiSocket)
	}}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	config, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, config)
	}
	return config, err
}

func (f firecracker) Start(ctx context.Context, dir string, guest Guest, console *os.File) (*VM, error) {
	socket := filepath.Join(dir, "vsock.sock")
	config, err := f.configFor(guest, socket)
	if err != nil {
		return nil, err
	}
	configPath := filepath.Join(dir, "config.json")
	if err := os.WriteFile(configPath, config, 0o600); err != nil {
		return nil, err
	}
	return launch(ctx, dir, socket, console, program{args: []string{f.binary, "--no-api", "--config-file", configPath, "--level", "Error"}})
}

// configFor returns the session's configuration, with the guest's files in place of the session's.
func (f firecracker) configFor(guest Guest, socket string) ([]byte, error) {
	// The first decoding keeps every section. The second gives access to those that change.
	var all map[string]any
	if err := json.Unmarshal(f.config, &all); err != nil {
		return nil, err
	}
	var changed struct {
		Boot   map[string]any   `json:"boot-source"`
		Drives []map[string]any `json:"drives"`
		Vsock  map[string]any   `json:"vsock"`
	}
	if err := json.Unmarshal(f.config, &changed); err != nil {
		return nil, err
	}
	if changed.Boot == nil || changed.Vsock == nil {
		return nil, fmt.Errorf("the session's Firecracker has no kernel or no vsock device: %s", f.config)
	}
	if err := checkDiskCount(guest, len(changed.Drives)); err != nil {
		return nil, err
	}
	changed.Boot["kernel_image_path"] = guest.Kernel
	changed.Boot["boot_args"] = strings.TrimSpace(fmt.Sprintf("%s %s", changed.Boot["boot_args"], guest.KernelArgs))
	if guest.Initrd != "" {
		changed.Boot["initrd_path"] = guest.Initrd
	}
	// A running Firecracker lists its drives in no particular order. The driver names them disk0, disk1 and so on.
	slices.SortFunc(changed.Drives, func(a, b map[string]any) int {
		idA, idB := fmt.Sprint(a["drive_id"]), fmt.Sprint(b["drive_id"])
		return cmp.Or(cmp.Compare(len(idA), len(idB)), cmp.Compare(idA, idB))
	})
	for i, drive := range changed.Drives {
		drive["path_on_host"] = guest.Disks[i]
	}
	changed.Vsock["uds_path"] = socket
	all["boot-source"] = changed.Boot
	all["drives"] = changed.Drives
	all["vsock"] = changed.Vsock
	return json.Marshal(all)
}
