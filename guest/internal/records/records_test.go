//go:build linux

package records

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// memoryDir returns a directory in memory if it can, because End syncs the directory's whole file system.
func memoryDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "waxvm-records-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Bavail*uint64(disk.Bsize) < 4*keptLimit {
		return t.TempDir()
	}
	return dir
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func begin(t *testing.T, s *Store, id string) *Record {
	t.Helper()
	r, err := s.Begin([]byte(id), &pb.Command{Args: [][]byte{[]byte(id)}})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func find(t *testing.T, s *Store, id string) *Record {
	t.Helper()
	r, err := s.Find([]byte(id), 0)
	if r == nil {
		t.Fatalf("no record of %s: %v", id, err)
	}
	return r
}

func outputAt(t *testing.T, log *Log, offset, limit int64) *pb.Output {
	t.Helper()
	output, err := log.At(offset, limit)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

func allocated(t *testing.T, s *Store) int64 {
	t.Helper()
	var info unix.Stat_t
	if err := unix.Fstat(int(s.output.Fd()), &info); err != nil {
		t.Fatal(err)
	}
	return info.Blocks * 512
}

// From any offset, a log returns exactly the bytes and streams that were written, except for the middle.
func TestLogMatchesItsModel(t *testing.T) {
	s := open(t, memoryDir(t))
	for seed, size := range []int{1, 9, 5000, headSize, bitmapOffset, bitmapOffset + 1, bitmapOffset + tailSize + 12345} {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random, data, isStderr := rand.New(source), make([]byte, size), make([]bool, 0, size)
		_, _ = source.Read(data)
		log := begin(t, s, fmt.Sprint(seed)).Log
		for len(isStderr) < size {
			n, stderr := min(1+random.IntN(1<<random.IntN(19)), size-len(isStderr)), random.IntN(3) == 0
			log.Append(data[len(isStderr):][:n], stderr)
			for range n {
				isStderr = append(isStderr, stderr)
			}
		}
		for _, from := range []int{0, random.IntN(size), size - 1} {
			for at := from; at < size; {
				output := outputAt(t, log, int64(at), int64(size))
				wantLost := 0
				if at >= headSize {
					wantLost = max(0, size-tailSize-at)
				}
				n := len(output.GetData())
				if int(output.GetLost()) != wantLost || n+wantLost == 0 || !bytes.Equal(output.GetData(), data[at:at+n]) || slices.Contains(isStderr[at:at+n], !output.GetStderr()) {
					t.Fatalf("size %d, offset %d: got %d wrong bytes or %d lost, want %d lost", size, at, n, output.GetLost(), wantLost)
				}
				at += n + wantLost
			}
		}
	}
}

func TestOutputExpiresAndIDsDoNot(t *testing.T) {
	s, output := open(t, memoryDir(t)), bytes.Repeat([]byte("x"), bitmapOffset)
	const calls = 10
	for i := range calls {
		r := begin(t, s, fmt.Sprint(i))
		r.Log.Append(output, false)
		if err := s.End(r, &pb.Result{ExitCode: int32(i)}, nil); err != nil {
			t.Fatal(err)
		}
	}
	for i := range calls {
		r := find(t, s, fmt.Sprint(i))
		if lost := outputAt(t, r.Log, 0, bitmapOffset).GetLost(); r.GetResult().GetExitCode() != int32(i) || (lost == bitmapOffset) != (i < calls-7) {
			t.Errorf("call %d has the result %v, and has lost %d bytes", i, r.GetResult(), lost)
		}
	}
	if used := allocated(t, s); used > keptLimit {
		t.Errorf("the output takes %d bytes", used)
	}
}

func TestCrashLeavesAStartWithoutAResult(t *testing.T) {
	dir := memoryDir(t)
	s := open(t, dir)
	done := begin(t, s, "done")
	done.Log.Append([]byte("kept"), true)
	begin(t, s, "running").Log.Append(make([]byte, 1<<20), false)
	if err := errors.Join(s.End(done, &pb.Result{}, nil), s.Close()); err != nil {
		t.Fatal(err)
	}

	s = open(t, dir)
	if r := find(t, s, "running"); r.Result != nil || allocated(t, s) >= 1<<20 {
		t.Errorf("the running call has the result %v, and %d bytes are allocated", r.Result, allocated(t, s))
	}
	if output := outputAt(t, find(t, s, "done").Log, 0, 4); string(output.GetData()) != "kept" || !output.GetStderr() {
		t.Errorf("the finished call's output is %v", output)
	}
}

func TestRunningCallKeepsItsSlotWhenSerialsWrap(t *testing.T) {
	s := open(t, memoryDir(t))
	service := begin(t, s, "service")
	service.Log.Append([]byte("old"), false)
	if err := s.update(func(tx *bolt.Tx) error { return tx.Bucket(callsBucket).SetSequence(slots) }); err != nil {
		t.Fatal(err)
	}
	begin(t, s, "late").Log.Append([]byte("new"), false)
	if got := outputAt(t, service.Log, 0, 3).GetData(); string(got) != "old" {
		t.Errorf("the service's output became %q", got)
	}
}

func TestUnreadableRecordsAreNamed(t *testing.T) {
	for want, spoil := range map[errkind.Kind]func(*Store) error{
		errkind.NewerFormat: func(s *Store) error {
			return s.update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, encodeNumber(format+1)) })
		},
		errkind.Damaged: func(s *Store) error {
			whole, err := os.ReadFile(s.path)
			copy(whole[2*4096:], bytes.Repeat([]byte{0xee}, len(whole))) // all but the two meta pages
			return errors.Join(err, s.Close(), os.WriteFile(s.path, whole, 0o600))
		},
	} {
		s := open(t, memoryDir(t))
		begin(t, s, "a")
		if err := spoil(s); err != nil {
			t.Fatal(err)
		}
		s.Close()
		_, err := open(t, filepath.Dir(s.path)).Find([]byte("a"), 0)
		if kind, _ := errkind.Of(err); kind != want {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

// withoutDescriptors calls do while the process can open no file.
func withoutDescriptors(t *testing.T, do func()) {
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	do()
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
}

func TestTemporaryErrorIsNotDamage(t *testing.T) {
	dir := memoryDir(t)
	s := open(t, dir)
	begin(t, s, "a")
	s.Close()

	s = open(t, dir)
	withoutDescriptors(t, func() {
		if _, err := s.Find([]byte("a"), 0); !errors.Is(err, unix.EMFILE) {
			t.Errorf("got %v, want EMFILE", err)
		}
		if _, err := s.HarnessHasMessages(); !errors.Is(err, unix.EMFILE) {
			t.Errorf("got %v, want EMFILE", err)
		}
	})
	find(t, s, "a")
}

// A test can't make stat fail while open succeeds. So this test makes both fail, and checks that Open
// stopped at stat.
func TestFailedStatLeavesTheDatabaseAlone(t *testing.T) {
	dir := memoryDir(t)
	if err := os.Symlink("calls.db", filepath.Join(dir, "calls.db")); err != nil {
		t.Fatal(err)
	}
	_, err := Open(dir)
	if failure, ok := errors.AsType[*fs.PathError](err); !ok || failure.Op != "stat" {
		t.Errorf("got %v, want the error of stat, and no attempt to write", err)
	}
}

func TestUnreadableOutputIsNotLost(t *testing.T) {
	s := open(t, memoryDir(t))
	r := begin(t, s, "a")
	r.Log.Append([]byte("kept"), false)
	if err := errors.Join(s.End(r, &pb.Result{}, nil), s.Close()); err != nil {
		t.Fatal(err)
	}
	if output, err := r.Log.At(0, 4); err == nil {
		t.Errorf("got %v, want an error", output)
	}
}

func TestRemovingAnOldRunKeepsTheService(t *testing.T) {
	dir, name := memoryDir(t), []byte("web")
	s := open(t, dir)
	start := func() uint64 {
		r, err := s.Begin(name, &pb.Command{Service: true})
		if err != nil {
			t.Fatal(err)
		}
		return r.Serial
	}
	remove := func(serial uint64, wantLeft int) {
		t.Helper()
		if err := errors.Join(s.RemoveService(name, serial), s.Close()); err != nil {
			t.Fatal(err)
		}
		s = open(t, dir)
		if left, err := s.Services(); err != nil || len(left) != wantLeft {
			t.Errorf("removing run %d left %d services for the next boot, want %d: %v", serial, len(left), wantLeft, err)
		}
	}
	earlier, latest := start(), start()
	remove(earlier, 1)
	remove(latest, 0)
	start()
	remove(0, 0)
}

func TestAForgottenRunLeavesNothing(t *testing.T) {
	s := open(t, memoryDir(t))
	old := begin(t, s, "web")
	old.Log.Append([]byte("output"), false)
	if err := s.End(old, new(pb.Result), nil); err != nil {
		t.Fatal(err)
	}
	latest := begin(t, s, "web")
	if err := s.Forget(old.Serial); err != nil {
		t.Fatal(err)
	}
	if found, err := s.Find([]byte("web"), old.Serial); found != nil || err != nil || find(t, s, "web").Serial != latest.Serial {
		t.Errorf("the forgotten run gives %v and %v", found, err)
	}
	_ = s.view(func(tx *bolt.Tx) error {
		if kept := decodeNumber(tx.Bucket(metaBucket).Get(keptKey)); kept != 0 {
			t.Errorf("%d bytes of output count as kept", kept)
		}
		return nil
	})
	if output, err := old.Log.At(0, 6); output.GetLost() != 6 || err != nil {
		t.Errorf("its output reads as %v and %v", output, err)
	}
}
