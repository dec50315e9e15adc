//go:build linux

package lifecycle

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// countingWriter counts for ever, and stores each number in the next of 60 files, in turn. It has one way of writing
// for each file: in place, through a mapping that it keeps, past the cache, or by replacing the file.
const countingWriter = `
import itertools, mmap, os
os.chdir("/root/counts")
block = mmap.mmap(-1, 4096)
def writer(n):
    name = str(n)
    def replace():
        with open("../new", "wb") as file:
            file.write(block)
        os.rename("../new", name)
    replace()
    if n % 4 == 0:
        return replace
    fd = os.open(name, os.O_RDWR | (os.O_DIRECT if n % 4 == 1 else 0))
    if n % 4 < 3:
        return lambda: os.pwrite(fd, block, 0)
    mapped = memoryview(mmap.mmap(fd, 0)).cast("Q")
    return lambda: mapped.__setitem__(0, number[0])
number = memoryview(block).cast("Q")
writers = [writer(n) for n in range(60)]
for number[0] in itertools.count():
    writers[number[0] % 60]()
    if number[0] == 60:
        print("writing", flush=True)
`

// checkCounts prints "exact" if the files hold consecutive numbers, as they do at any one moment.
const checkCounts = `
import glob, sys
numbers = sorted(int.from_bytes(open(name, "rb").read(8), sys.byteorder) for name in glob.glob("/root/counts/*"))
print("exact" if numbers == list(range(numbers[0], numbers[0] + 60)) else numbers)
`

// startCounting gives a session a large file that doesn't change, and starts countingWriter. It returns the file's checksum.
func startCounting(t *testing.T, s *host.Session) string {
	t.Helper()
	sum := rig.Output(t, rig.Script(t, s, "mkdir /root/counts; yes $(date +%N) | head -c 64M >/root/large; cksum </root/large"))
	writer := s.Command(rig.Context(t), "python3", "-Sc", countingWriter)
	writer.ID = "writer"
	rig.WantNext(t, rig.StartReading(t, writer), "writing\n")
	return sum
}

func wantExactCopy(t *testing.T, s *host.Session, sum string) {
	t.Helper()
	rig.WantOutput(t, s, "cksum </root/large; python3 -Sc '"+checkCounts+"'", sum+"exact\n")
}

func TestSnapshotOfTheDiskIsExactWhileItsSourceWrites(t *testing.T) {
	t.Parallel()
	checkSnapshotsWhileWriting(t, host.Spec{Memory: rig.SmallMemory})
}

func checkSnapshotsWhileWriting(t *testing.T, spec host.Spec) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	s := rig.Create(t, h, "source", spec)
	sum := startCounting(t, s)
	snapshots := map[string]host.SnapshotOptions{"disk": {}, "memory": rig.WithMemory}
	for name, options := range snapshots {
		rig.Must(t, s.Snapshot(rig.Context(t), name, options))
	}
	rig.Must(t, h.Remove(rig.Context(t), "source"))
	for name := range snapshots {
		rig.WantCleanDisk(t, dir+"/snapshots/"+name+"/disk.img")
		// With another size of memory, the copy starts from the disk alone. So no writer or cache hides a stale block.
		wantExactCopy(t, rig.Create(t, h, name, host.Spec{From: name, Memory: 2 * rig.SmallMemory}), sum)
	}
}
