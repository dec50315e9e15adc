//go:build linux

package qemu

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// A busyQEMU is a fake QEMU that is still working for a host that died. It sends that host's replies first, and
// refuses one command the first few times.
type busyQEMU struct {
	refuses  string
	refusals int
	plugged  atomic.Bool
}

func (s *busyQEMU) serve(conn net.Conn) {
	defer conn.Close()
	fmt.Fprint(conn, `{"QMP":{"version":{"qemu":{"major":7}}}} {"return":{},"id":"old"} {"error":{},"id":"older"}`)
	var request struct{ Execute, ID string }
	for requests := json.NewDecoder(conn); requests.Decode(&request) == nil; {
		answer := `"return":{}`
		switch {
		case request.Execute == s.refuses && s.refusals > 0:
			s.refusals--
			answer = `"error":{"class":"GenericError","desc":"in use"}`
		case request.Execute == "device_del" && s.refuses == "device_del":
			fmt.Fprint(conn, `{"event":"DEVICE_DELETED","data":{"device":"vsock"}}`)
		case request.Execute == "device_del":
			answer = `"error":{"class":"DeviceNotFound"}`
		case request.Execute == "device_add":
			s.plugged.Store(true)
		}
		fmt.Fprintf(conn, `{%s,"id":%q}`, answer, request.ID)
	}
}

func TestResumeRetriesWhileQEMUIsBusy(t *testing.T) {
	for _, command := range []string{"qmp_capabilities", "cont", "device_del", "device_add"} {
		path := filepath.Join(t.TempDir(), qmpName)
		listener, err := net.Listen("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		qemu := &busyQEMU{refuses: command, refusals: 3}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				qemu.serve(conn)
			}
		}()
		if err := resume(t.Context(), path); err != nil || !qemu.plugged.Load() {
			t.Errorf("with %s refused at first, the error is %v, and plugged is %t", command, err, qemu.plugged.Load())
		}
		listener.Close()
	}
}
