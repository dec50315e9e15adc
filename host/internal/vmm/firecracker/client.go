//go:build linux

package firecracker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/socket"
)

// maxReply is the most bytes in a reply, including its headers.
const maxReply = 64 << 10

var errExited = errors.New("the VM exited while booting")

// A client is a connection to Firecracker's API. It makes one request at a time.
type client struct{ net.Conn }

// dial connects to Firecracker's API. It retries until a Firecracker that is starting has begun to listen.
func dial(ctx context.Context, path string, exited <-chan struct{}) (client, error) {
	for {
		if conn, err := socket.Dial(ctx, path); err == nil {
			return client{conn}, nil
		}
		select {
		case <-ctx.Done():
			return client{}, context.Cause(ctx)
		case <-exited:
			return client{}, errExited
		case <-time.After(time.Millisecond):
		}
	}
}

func (c client) put(ctx context.Context, path string, body any) error {
	return c.send(ctx, http.MethodPut, path, body)
}

func (c client) send(ctx context.Context, method, path string, body any) error {
	text, err := json.Marshal(body)
	if err == nil {
		_, err = c.do(ctx, method, path, text)
	}
	return err
}

func (c client) version(ctx context.Context) (string, error) {
	got, err := c.do(ctx, http.MethodGet, "/version", nil)
	return printable.Line(got.Version), err
}

// A replyBody has every field that the driver reads from any reply.
type replyBody struct {
	Version string `json:"firecracker_version"`
	Fault   string `json:"fault_message"`
}

// do makes one request. If ctx ends first, the client is closed.
func (c client) do(ctx context.Context, method, path string, body []byte) (replyBody, error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	request, err := http.NewRequest(method, "http://firecracker"+path, bytes.NewReader(body))
	if err != nil {
		return replyBody{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	var reply *http.Response
	if err = request.Write(c); err == nil {
		reply, err = http.ReadResponse(bufio.NewReader(io.LimitReader(c, maxReply)), request)
	}
	if err != nil {
		if ctx.Err() != nil {
			return replyBody{}, context.Cause(ctx)
		}
		return replyBody{}, fmt.Errorf("no answer from Firecracker to %s %s: %w", method, path, err)
	}
	defer reply.Body.Close()
	got := replyBody{Fault: reply.Status}
	_ = json.NewDecoder(reply.Body).Decode(&got) // if the body has no message, the status is reported
	if reply.StatusCode != http.StatusNoContent && reply.StatusCode != http.StatusOK {
		return replyBody{}, fmt.Errorf("%s %s was refused by Firecracker: %.1000s", method, path, printable.Line(got.Fault))
	}
	return got, nil
}

// The bodies of the requests.
type (
	machineConfig struct {
		CPUs            int   `json:"vcpu_count"`
		MemoryMiB       int64 `json:"mem_size_mib"`
		TrackDirtyPages bool  `json:"track_dirty_pages,omitempty"`
	}
	bootSource struct {
		Kernel string `json:"kernel_image_path"`
		Args   string `json:"boot_args"`
	}
	drive struct {
		ID       string `json:"drive_id"`
		Path     string `json:"path_on_host"`
		Root     bool   `json:"is_root_device"`
		ReadOnly bool   `json:"is_read_only"`
		Cache    string `json:"cache_type,omitempty"`
	}
	drivePatch struct {
		ID   string `json:"drive_id"`
		Path string `json:"path_on_host"`
	}
	vsock struct {
		CID  int    `json:"guest_cid"`
		Path string `json:"uds_path"`
	}
	balloon struct {
		MiB          int  `json:"amount_mib"`
		DeflateOnOOM bool `json:"deflate_on_oom"`
		Reporting    bool `json:"free_page_reporting"`
	}
	action struct {
		Type string `json:"action_type"`
	}
	vmState struct {
		State string `json:"state"`
	}
	snapshot struct {
		State  string `json:"snapshot_path"`
		Memory string `json:"mem_file_path"`
		Type   string `json:"snapshot_type,omitempty"`
	}
	savedVM struct {
		State  string  `json:"snapshot_path"`
		Memory backend `json:"mem_backend"`
	}
	backend struct {
		Type string `json:"backend_type"`
		Path string `json:"backend_path"`
	}
)
