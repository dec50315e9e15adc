// Package baseline is the protocol between the benchmarks and the init of a plain guest. A plain guest has the
// product's VMM and kernel and an ordinary ext4 root, but no seal, cgroups or call records.
package baseline

import "strconv"

// The vsock ports of a plain guest. On the four that transfer data, the host first sends the size in MiB as a
// little-endian int64.
const (
	PortRun     = 3000 + iota // gRPC, with RunMethod
	PortSend                  // sends the data from memory
	PortRelay                 // sends the data from a pipe that WriteCommand fills
	PortDiscard               // receives the data, and answers with one byte
	PortStore                 // like PortDiscard, but answers once the data is flushed to a file
	PortAgent                 // free for qemu-guest-agent
)

// PortSSH is the port of OpenSSH's server, both under this init and under systemd.
const PortSSH = 22

// RunMethod takes a wrapperspb.StringValue: a program's path and its arguments, joined by NULs. It returns an
// emptypb.Empty once the program has exited with 0, or at once if the value is empty.
const RunMethod = "/Baseline/Run"

// OverlayVariable makes the root an overlay on the image in vdc, if the kernel's command line sets it.
const OverlayVariable = "overlay"

// Stored is the file that PortStore writes.
const Stored = "/root/stored"

// WriteCommand returns a command that writes mib MiB to stdout from memory, one MiB at a time. It does almost
// nothing else.
func WriteCommand(mib int) []string {
	return []string{"/usr/bin/perl", "-e", `$mib = "x" x (1 << 20); syswrite STDOUT, $mib for 1 .. shift`, strconv.Itoa(mib)}
}
