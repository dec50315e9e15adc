//go:build linux

package machine

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// reseed mixes the host's random bytes into the kernel's generator, and makes the generator use them at once.
// It credits them as entropy, since a kernel whose CPU offers no random numbers can't reseed until it has some.
func reseed(entropy []byte) error {
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(random)
	var pool struct { // struct rand_pool_info
		bits, size int32
		bytes      [256]byte
	}
	pool.bits, pool.size = 256, int32(copy(pool.bytes[:], entropy))
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(random), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0)
}
