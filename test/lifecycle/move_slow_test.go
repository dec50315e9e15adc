//go:build linux && slow

package lifecycle

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// moveDirs are the directories that each image has, and that each move either keeps or doesn't.
var moveDirs = []string{"/work", "/srv/a", "/srv/b", "/var/deep/down"}

// A moveCampaign moves one session from image to image, and kills the daemon or the VMM during each move but the first.
type moveCampaign struct {
	*campaign
	random  *rand.Rand
	session *host.Session
	printed []string      // what each round's call has printed
	took    time.Duration // by the first move
}

func TestSlowMoveKeepsExactlyThroughKills(t *testing.T) {
	t.Parallel()
	c := &moveCampaign{
		campaign: &campaign{t: t, disk: newSmallDisk(t, 1<<30)},
		random:   rand.New(rand.NewPCG(*seed, 0)),
	}
	t.Logf("the seed is %d", *seed)
	c.serve()
	var err error
	c.host, err = host.Connect(filepath.Join(c.disk.dir, "waxvm.sock"))
	rig.Must(t, err)
	defer c.host.Close()
	addTreeTools(t, c.host)
	addBareImage(t, c.host, "app", 0, moveDirs...)
	c.session = rig.Create(t, c.host, "box", host.Spec{Image: "app", Tools: treeTools, Memory: rig.MinMemory, Disk: 512 << 20})
	for round := 0; round < rig.UnlessShort(13, 5) && !t.Failed(); round++ {
		c.runRound(round)
	}
	rig.Sleep(t, c.session)
	rig.WantCleanDisk(t, rig.SessionPath(c.disk.dir, "box", "disk.img"))
}

func (c *moveCampaign) runRound(round int) {
	t, s := c.t, c.session
	c.printed = append(c.printed, c.mix(round))
	before := c.listings(s)
	digest := addBareImage(t, c.host, "app", round+1, moveDirs...)
	fresh := rig.Create(t, c.host, "fresh", host.Spec{Image: "app", Tools: treeTools, Memory: rig.MinMemory})
	after := c.listings(fresh)
	rig.Must(t, c.host.Remove(rig.Context(t), "fresh"))
	var keep []string
	for i, dir := range moveDirs {
		if i == 0 || c.random.IntN(2) == 0 {
			keep, after[i] = append(keep, dir), before[i]
		}
	}
	rig.Must(t, []func(context.Context) error{s.Wake, s.Pause, s.Sleep}[c.random.IntN(3)](rig.Context(t)))

	err := c.moveThroughFault(round, keep)
	rig.Sleep(t, s) // waits for a move whose client has gone
	moved, want := rig.Info(t, s).ImageDigest == digest, before
	if moved {
		want = after
	} else if err == nil {
		t.Error("the move succeeded, and the session has its old image")
	}
	unsettled := strings.Contains(rig.ReadText(t, rig.SessionPath(c.disk.dir, "box", "session.json")), `"move"`)
	t.Logf("round %d kept %q; moved: %t; left for a boot to settle: %t; error: %v", round, keep, moved, unsettled, err)
	if unsettled || round == 0 {
		c.wantCopy(want, func() (*host.Session, error) {
			return c.host.Import(rig.Context(t), "copy", bytes.NewReader(export(t, s, host.ExportOptions{WithoutImages: true})))
		})
	}
	c.wantListings(s, want)
	for earlier, printed := range c.printed {
		if got := c.mix(earlier); got != printed {
			t.Errorf("the call of round %d has run again", earlier)
		}
	}

	snapshots, err := c.host.Snapshots(rig.Context(t))
	if err != nil || len(snapshots) > 1 || moved && len(snapshots) == 0 {
		t.Errorf("the snapshots are %v (%v), and the session has moved: %t", snapshots, err, moved)
	}
	for _, snapshot := range snapshots {
		c.wantCopy(before, func() (*host.Session, error) {
			return c.host.Create(rig.Context(t), "copy", host.Spec{From: snapshot.Name})
		})
		rig.Must(t, c.host.RemoveSnapshot(rig.Context(t), snapshot.Name))
	}
}

// moveThroughFault returns the move's error.
func (c *moveCampaign) moveThroughFault(round int, keep []string) error {
	ctx, giveUp := context.WithCancel(rig.Context(c.t))
	defer giveUp()
	var err error
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		_, err = c.session.MoveToImage(ctx, "app", keep...)
	}()
	if round == 0 {
		<-done
		rig.Must(c.t, err)
		c.took = time.Since(began)
		return nil
	}
	c.awaitMoment(round, done)
	fault := []string{"VMM", "daemon", "daemon and client", "daemon, client and VMM"}[c.random.IntN(4)]
	if strings.HasSuffix(fault, "VMM") && !c.killProcess("VMM", c.random) {
		c.t.Log("the session had no VM at that moment")
	}
	if fault != "VMM" {
		c.daemon.Kill()
		if fault != "daemon" {
			giveUp()
		}
		c.daemon.Start()
	}
	c.t.Logf("killed after %v: the %s", time.Since(began), fault)
	<-done
	if fault == "daemon" { // the library sends the request again
		rig.Must(c.t, err)
	}
	return err
}

// awaitMoment returns at a random moment of the move. The steps around the commit are brief, so every third round aims at those.
func (c *moveCampaign) awaitMoment(round int, done <-chan struct{}) {
	if round%3 != 0 {
		select {
		case <-time.After(time.Duration(c.random.Int64N(int64(c.took)))):
		case <-done:
		}
		return
	}
	for {
		select {
		case <-time.After(100 * time.Microsecond):
		case <-done:
			return
		}
		if snapshots, _ := os.ReadDir(filepath.Join(c.disk.dir, "snapshots")); len(snapshots) > 0 {
			time.Sleep(time.Duration(c.random.Int64N(int64(time.Millisecond << c.random.IntN(8)))))
			return
		}
	}
}

// mix runs the call of a round, which changes the files, or gets its replay.
func (c *moveCampaign) mix(round int) string {
	cmd := c.session.Command(rig.Context(c.t), "/trees/mix", slices.Concat([]string{fmt.Sprint(*seed<<16 + uint64(round)), "40"}, moveDirs)...)
	cmd.ID = fmt.Sprint("round-", round)
	return rig.Output(c.t, cmd)
}

func (c *moveCampaign) listings(s *host.Session) (all []string) {
	for _, dir := range moveDirs {
		all = append(all, listTree(c.t, s, dir))
	}
	return all
}

func (c *moveCampaign) wantListings(s *host.Session, want []string) {
	c.t.Helper()
	for i, dir := range moveDirs {
		wantTree(c.t, s, dir, want[i])
	}
}

// wantCopy checks the files of a new session, and removes it.
func (c *moveCampaign) wantCopy(want []string, create func() (*host.Session, error)) {
	c.t.Helper()
	s, err := create()
	rig.Must(c.t, err)
	c.wantListings(s, want)
	rig.Must(c.t, c.host.Remove(rig.Context(c.t), s.Name()))
}
