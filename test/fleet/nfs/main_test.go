//go:build linux && fleet

// Package nfs tests a fleet whose volume is on Linux's NFS server. It changes the network and the mounts of the machine
// that it runs on, so TestNFS in the parent directory runs it in an emulated machine.
//
// The server and two nodes share that machine's kernel. Each node has a network namespace, and so
// is an NFS client of its own, with its own lease, locks and cached pages.
package nfs

import (
	_ "embed"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"
)

const (
	lease  = 30 * time.Second  // how long the server keeps the locks of a silent client
	export = "/mnt/xfs/export" // the volume, as the server has it
)

var emulated = flag.Bool("emulated", false, "confirm that this is a machine that test/kvm/emulate has made")

//go:embed setup.sh
var setup string

func TestMain(m *testing.M) {
	flag.Parse()
	if !*emulated {
		log.Fatal("this suite needs an emulated machine; run `make test-fleet RUN=TestNFS`")
	}
	if output, err := exec.Command("bash", "-c", setup, "setup", fmt.Sprint(lease.Seconds())).CombinedOutput(); err != nil {
		log.Fatalf("set up the machine: %v\n%s", err, output)
	}
	os.Exit(m.Run())
}
