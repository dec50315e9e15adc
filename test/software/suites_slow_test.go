//go:build linux && amd64 && slow

package software

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/plain"
	"github.com/waxvm/waxvm/test/internal/replica"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A suite is a set of cases that someone else wrote to test an operating system.
type suite struct {
	name   string
	script func(only []string) string // runs these cases, or all of them
	parse  func(output []byte) (results, error)
}

// results holds the result of each case, by name.
type results map[string]result

type result struct {
	outcome string // such as passed, failed or skipped
	detail  string
}

// cpython returns the suite of one of CPython's test modules.
func cpython(module string) suite {
	script := func(only []string) string {
		// The seal denies vsock, and on Debian one of its cases has a race that can hang it.
		options := "--timeout 1200 --ignore '*VSOCK*'"
		for _, name := range only {
			options += " -m " + name
		}
		return fmt.Sprintf(`cd "$(mktemp -d)"; python3 -m test --junit-xml out.xml %s test_%s >log 2>&1; cat out.xml || tail -n 50 log >&2`, options, module)
	}
	return suite{module, script, parseJUnit}
}

func parseJUnit(output []byte) (results, error) {
	var report struct {
		Cases []struct {
			Name     string   `xml:"name,attr"`
			Skipped  []string `xml:"skipped"`
			Errors   []string `xml:"error"`
			Failures []string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	err := xml.Unmarshal(output, &report)
	all := results{}
	for _, c := range report.Cases {
		switch failures := slices.Concat(c.Errors, c.Failures); {
		case len(failures) > 0:
			all[c.Name] = result{"failed", failures[0]}
		case len(c.Skipped) > 0:
			all[c.Name] = result{"skipped", c.Skipped[0]}
		default:
			all[c.Name] = result{outcome: "passed"}
		}
	}
	return all, err
}

// stressors are those of stress-ng that test the kernel's interfaces. The rest test hardware, or exhaust memory.
const stressors = `access af-alg affinity aio aiol alarm binderfs bind-mount cap chattr chdir chmod chown chroot clock close
	context copy-file daemon dentry dev-shm dir dnotify dup epoll eventfd fallocate fanotify fault fcntl fiemap fifo
	file-ioctl filename flock fork fpunch fsize fstat futex get getdent getrandom handle icmp-flood inode-flags inotify
	io-uring ioport ioprio itimer kcmp key kill klog landlock lease link locka lockf lockofd loop madvise membarrier memfd
	mincore mknod mlock mmap mmapaddr mmapfixed mmaphuge mprotect mq mremap msg msync mutex netdev netlink-proc netlink-task
	nice null numa open personality pidfd ping-sock pipe pkey poll prctl pthread ptrace pty rawpkt rawsock rawudp readahead
	rename resched rlimit rseq rtc schedpolicy sctp seal seccomp secretmem seek sem sem-sysv sendfile session set shm
	shm-sysv sigfd sigio signal sigpipe sigq sigrt sigsegv sock sockdiag sockfd sockpair splice swap symlink sync-file
	sysinfo tee timer timerfd tmpfs tun udp unshare urandom userfaultfd utime vdso vfork vm-rw vm-splice wait xattr yield zero`

var stressNG = suite{
	name: "stress-ng",
	script: func(only []string) string {
		if only == nil {
			only = strings.Fields(stressors)
		}
		return `cd "$(mktemp -d)"; for name in ` + strings.Join(only, " ") + `; do
			stress-ng --$name 1 --$name-ops 4 --timeout 2 --verify >../$name.log 2>&1
			echo $name $? $(head -c 2000 ../$name.log)
		done`
	},
	parse: func(output []byte) (results, error) {
		all := results{}
		for line := range strings.Lines(string(output)) {
			name, line, _ := strings.Cut(line, " ")
			status, log, _ := strings.Cut(line, " ")
			switch {
			case status == "3", status == "4", strings.Contains(log, "skip"): // no resource, or not implemented
				all[name] = result{"skipped", log}
			case status == "0":
				all[name] = result{"passed", log}
			default:
				all[name] = result{"failed", log}
			}
		}
		return all, nil
	},
}

func suites() []suite {
	all := []suite{stressNG}
	for module := range strings.FieldsSeq(`os posix fcntl resource mmap pty openpty select poll epoll
		shutil tempfile pwd grp time locale utf8_mode socket subprocess signal threading`) {
		all = append(all, cpython(module))
	}
	return all
}

// A machine runs a script as root, and returns its stdout.
type machine func(t *testing.T, script string, stdin []byte) []byte

func (m machine) run(t *testing.T, s suite, only []string) results {
	output := m(t, s.script(only), nil)
	got, err := s.parse(output)
	if err != nil || len(got) == 0 {
		t.Fatalf("found %d results (%v) in %.2000q", len(got), err, output)
	}
	return got
}

// TestSlowSuitesMatchDebian runs the same suites from the same files in a session and in a plain Debian VM, which has
// Debian's own kernel and systemd. A case must end alike in both, unless docs/software.md explains why not.
func TestSlowSuitesMatchDebian(t *testing.T) {
	files := rig.DebianWith(t, "linux-image-cloud-amd64", "openssh-server", "stress-ng", "systemd-sysv", "udev", "zstd")
	// These can't be in the base image, whose build compiles each Python file, because some are invalid on purpose.
	cpythonTests := []byte(rig.RunOnHost(t, t.TempDir(), "apt-get download libpython3.11-testsuite >/dev/null 2>&1 && dpkg-deb --fsys-tarfile *.deb"))
	root, err := plain.MakeRoot(t.Context(), rig.Root, files)
	rig.Must(t, err)
	rig.BuildImage(t, rig.SharedStateDir(t), "suites", files)
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "suites", IdleTimeout: -1})
	session := machine(func(t *testing.T, script string, stdin []byte) []byte {
		cmd := s.Command(t.Context(), "sh", "-c", script)
		cmd.Stdin = bytes.NewReader(stdin)
		return []byte(rig.Output(t, cmd))
	})

	spec := plain.Spec{Root: root, OwnKernel: true, VM: defaultVM(t), Assets: rig.AssetsDir, Scratch: rig.TempDir}
	rig.Must(t, plain.With(t.Context(), spec, func(g *plain.Guest) error {
		if err := g.Login(t.Context()); err != nil {
			return err
		}
		debian := machine(func(t *testing.T, script string, stdin []byte) []byte {
			var stderr bytes.Buffer
			cmd := g.SSH(t.Context(), script)
			cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
			output, err := cmd.Output()
			if err != nil {
				t.Fatalf("in the plain guest: %v: %s", err, &stderr)
			}
			return output
		})
		debian(t, "tar -xC /", cpythonTests)
		session(t, "tar -xC /", cpythonTests)
		for _, suite := range suites() {
			t.Run(suite.name, func(t *testing.T) { compare(t, suite, debian, session) })
		}
		return nil
	}))
}

// defaultVM returns the configuration of the VM of a session of the default size.
func defaultVM(t *testing.T) replica.Template {
	dir := rig.StateDir(t)
	s := rig.NewSession(t, rig.OpenHost(t, host.Config{Dir: dir, Blanks: "off"}), host.Spec{})
	rig.Must(t, s.Wake(rig.Context(t)))
	defer rig.Sleep(t, s)
	source := replica.Source{VM: rig.VM(t, s), Dir: rig.SessionPath(dir, s.Name(), "vm"), Assets: rig.AssetsDir, Scratch: t.TempDir()}
	template, err := replica.Capture(rig.Context(t), source)
	rig.Must(t, err)
	return template
}

// compare fails for each case whose outcomes differ without an explanation. Some cases assert timings that a busy
// machine can miss, so a difference counts only if it shows in three runs.
func compare(t *testing.T, s suite, debian, session machine) {
	want, got := debian.run(t, s, nil), session.run(t, s, nil)
	both := maps.Clone(want)
	maps.Copy(both, got)
	agrees := func(name string) bool { return want[name].outcome == got[name].outcome }
	differing := slices.DeleteFunc(slices.Sorted(maps.Keys(both)), agrees)
	passed := 0
	for _, r := range got {
		if r.outcome == "passed" {
			passed++
		}
	}
	t.Logf("of %d cases, %d passed in the session, and %d differ: %v", len(both), passed, len(differing), differing)
	if passed == 0 {
		t.Errorf("no case passed: %.2000q", got)
	}

	differing = slices.DeleteFunc(differing, isExplained)
	for again := 0; again < 2 && len(differing) > 0; again++ {
		want, got = debian.run(t, s, differing), session.run(t, s, differing)
		differing = slices.DeleteFunc(differing, agrees)
	}
	for _, name := range differing {
		t.Errorf("%s differs\non Debian: %.1500s\nin a session: %.1500s", name, want[name], got[name])
	}
}

func isExplained(name string) bool {
	for _, patterns := range explained {
		for pattern := range strings.FieldsSeq(patterns) {
			if matched, _ := path.Match(pattern, name); matched {
				return true
			}
		}
	}
	return false
}
