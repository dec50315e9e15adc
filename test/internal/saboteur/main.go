//go:build linux

// Saboteur is the /init of a test's boot image. It becomes the real init, and leaves a child that does
// what no tenant can: when the tenant makes /dev/kill-NAME, it kills the operator's process NAME.
package main

import (
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	if os.Getenv("waxvm") != "guest" {
		log.Fatal("this is not a waxvm guest")
	}
	if os.Getpid() == 1 {
		if _, err := syscall.ForkExec("/init", os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}); err != nil {
			log.Fatal(err)
		}
		log.Fatal(syscall.Exec("/real-init", os.Args, os.Environ()))
	}
	const prefix = "/run/stage/dev/kill-"
	for range time.Tick(50 * time.Millisecond) {
		orders, _ := filepath.Glob(prefix + "*")
		for _, order := range orders {
			os.Remove(order)
			kill(strings.TrimPrefix(order, prefix))
		}
	}
}

func kill(name string) {
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		if args, _ := os.ReadFile("/proc/" + process.Name() + "/cmdline"); string(args) == name+"\x00" {
			pid, _ := strconv.Atoi(process.Name())
			log.Println("killing", name, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}
