//go:build linux

package sshlogin

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// These tables give the meaning of an opcode of RFC 4254, section 8. They leave out the settings of a serial line.
var (
	controlCharacters = map[byte]int{
		1: unix.VINTR, 2: unix.VQUIT, 3: unix.VERASE, 4: unix.VKILL, 5: unix.VEOF, 6: unix.VEOL, 7: unix.VEOL2,
		8: unix.VSTART, 9: unix.VSTOP, 10: unix.VSUSP, 12: unix.VREPRINT, 13: unix.VWERASE, 14: unix.VLNEXT, 18: unix.VDISCARD,
	}
	inputFlags = map[byte]uint32{
		33: unix.ISTRIP, 34: unix.INLCR, 35: unix.IGNCR, 36: unix.ICRNL, 38: unix.IXON, 39: unix.IXANY, 40: unix.IXOFF,
		41: unix.IMAXBEL, 42: unix.IUTF8,
	}
	localFlags = map[byte]uint32{
		50: unix.ISIG, 51: unix.ICANON, 53: unix.ECHO, 54: unix.ECHOE, 55: unix.ECHOK, 56: unix.ECHONL, 57: unix.NOFLSH,
		58: unix.TOSTOP, 59: unix.IEXTEN, 60: unix.ECHOCTL, 61: unix.ECHOKE,
	}
	outputFlags = map[byte]uint32{70: unix.OPOST, 72: unix.ONLCR, 73: unix.OCRNL, 74: unix.ONOCR, 75: unix.ONLRET}
)

// applyModes changes a terminal's settings to those that an SSH client asks for.
// Each mode is an opcode from 1 to 159 and a 32-bit value. Anything else ends the list.
func applyModes(settings *unix.Termios, modes []byte) {
	for ; len(modes) >= 5 && modes[0] >= 1 && modes[0] <= 159; modes = modes[5:] {
		opcode, value := modes[0], binary.BigEndian.Uint32(modes[1:])
		if index, ok := controlCharacters[opcode]; ok {
			if value == 255 {
				value = 0 // SSH's and Linux's ways to say that no key has this job
			}
			settings.Cc[index] = byte(value)
		}
		setFlag(&settings.Iflag, inputFlags[opcode], value != 0)
		setFlag(&settings.Lflag, localFlags[opcode], value != 0)
		setFlag(&settings.Oflag, outputFlags[opcode], value != 0)
	}
}

func setFlag(flags *uint32, flag uint32, on bool) {
	*flags &^= flag
	if on {
		*flags |= flag
	}
}
