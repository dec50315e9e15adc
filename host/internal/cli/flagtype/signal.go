package flagtype

import (
	"errors"
	"strconv"
	"strings"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/linuxsignal"
)

// A Signal is a Linux signal, given by name or number.
type Signal syscall.Signal

// Type implements pflag.Value.
func (s *Signal) Type() string { return "signal" }

// String implements pflag.Value.
func (s *Signal) String() string { return strconv.Itoa(int(*s)) }

// Set implements pflag.Value.
func (s *Signal) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		n = int(linuxsignal.Number(strings.TrimPrefix(strings.ToUpper(text), "SIG")))
	}
	if n < 1 || n > 64 {
		return errors.New("write a signal such as TERM or SIGHUP, or a number from 1 to 64")
	}
	*s = Signal(n)
	return nil
}
