//go:build linux

package replica

import (
	"strings"
	"testing"
)

var debian = Guest{Kernel: "/debian", Initrd: "/initrd", KernelArgs: "rw", Disks: []string{"/a,b", "/c"}}

func TestQEMUChangesOnlyTheGuest(t *testing.T) {
	session := qemu{args: []string{
		"qemu", "-smp", "1", "-kernel", "/vmlinux", "-append", "quiet acpi=noirq ro",
		"-drive", "id=disk0,file=/disk,,1", "-drive", "id=disk1,readonly=on,file=/boot", "-device", "balloon",
	}}
	for _, test := range []struct {
		guest Guest
		want  string
	}{
		{Guest{Kernel: "/vmlinux", Disks: []string{"/disk,1", "/boot"}}, strings.Join(session.args, " ")},
		{debian, "qemu -smp 1 -kernel /debian -append quiet ro rw " +
			"-drive id=disk0,file=/a,,b -drive id=disk1,readonly=on,file=/c -device balloon -initrd /initrd"},
	} {
		args, err := session.argsFor(test.guest)
		if got := strings.Join(args, " "); err != nil || got != test.want {
			t.Errorf("got %s (%v), want %s", got, err, test.want)
		}
	}
	if _, err := session.argsFor(Guest{Disks: []string{"/a"}}); err == nil {
		t.Error("a guest with too few disks was accepted")
	}
}

func TestFirecrackerChangesOnlyTheGuest(t *testing.T) {
	session := firecracker{config: []byte(`{"balloon":{"amount_mib":0},"logger":null,
		"boot-source":{"kernel_image_path":"vmlinux","initrd_path":null,"boot_args":"ro"},
		"drives":[{"drive_id":"disk1","path_on_host":"disk1"},{"drive_id":"disk0","path_on_host":"disk0","cache_type":"Writeback"}],
		"vsock":{"guest_cid":3,"uds_path":"run/vsock.sock"}}`)}
	const want = `{"balloon":{"amount_mib":0},` +
		`"boot-source":{"boot_args":"ro rw","initrd_path":"/initrd","kernel_image_path":"/debian"},` +
		`"drives":[{"cache_type":"Writeback","drive_id":"disk0","path_on_host":"/a,b"},{"drive_id":"disk1","path_on_host":"/c"}],` +
		`"logger":null,"vsock":{"guest_cid":3,"uds_path":"/socket"}}`
	if got, err := session.configFor(debian, "/socket"); err != nil || string(got) != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
	if _, err := session.configFor(Guest{Disks: []string{"/a"}}, "/socket"); err == nil {
		t.Error("a guest with too few disks was accepted")
	}
}
