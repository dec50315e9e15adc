package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

type fakeVolume struct{ free, ballast int64 }

func (v *fakeVolume) FreeSpace() int64       { return v.free }
func (v *fakeVolume) KeepBallast(size int64) { v.ballast = size }
func (v *fakeVolume) DropBallast()           { v.ballast = 0 }

func TestCheckKeepsTheMinimumFree(t *testing.T) {
	volume := &fakeVolume{free: 100}
	if err := NewDisk(volume, 80).Check(20); err != nil {
		t.Errorf("a write that leaves the minimum: %v", err)
	}
	if err := NewDisk(volume, 80).Check(21); !errkind.LowDisk.Matches(err) {
		t.Errorf("a write that leaves less gave %v, want LowDisk", err)
	}
	if err := NewDisk(volume, unlimited).Check(1000); err != nil {
		t.Errorf("without a minimum: %v", err)
	}
}

func TestReserveWaitsOnlyForOtherReservations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := NewDisk(&fakeVolume{free: 100}, 80)
		release, err := disk.Reserve(t.Context(), 15)
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Minute, release)
		began := time.Now()
		if _, err := disk.Reserve(t.Context(), 21); !errkind.LowDisk.Matches(err) || time.Since(began) != 0 {
			t.Errorf("a size that can never fit gave %v after %v, want LowDisk at once", err, time.Since(began))
		}
		if _, err := disk.Reserve(t.Context(), 15); err != nil || time.Since(began) != time.Minute {
			t.Errorf("a size that fits alone gave %v after %v, want success after a minute", err, time.Since(began))
		}
	})
}

func TestBallastIsFreedWhileAnyoneBorrowsIt(t *testing.T) {
	volume := &fakeVolume{free: 80}
	disk := NewDisk(volume, 80)
	wantBallast := func(when string, want int64) {
		t.Helper()
		if volume.ballast != want {
			t.Errorf("%s, the ballast has %d bytes, want %d", when, volume.ballast, want)
		}
	}
	disk.KeepBallast()
	disk.BorrowBallast()
	wantBallast("with enough space", 10)

	volume.free--
	restoreFirst, restoreSecond := disk.BorrowBallast(), disk.BorrowBallast()
	restoreFirst()
	wantBallast("with one borrower left", 0)
	restoreSecond()
	wantBallast("with none left", 10)
}
