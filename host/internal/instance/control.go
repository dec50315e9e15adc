//go:build linux

package instance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	// InitGrace is how long an image's own init, such as systemd, has to shut down.
	InitGrace = 30 * time.Second
	// flushTimeout is how long a guest has, after its grace period, to flush its disk and exit.
	flushTimeout = 30 * time.Second
)

// Prepare waits until a guest that has no session is blank, and lets it run first if it was restored.
// The guest shuts down once it has been without a host for orphanTimeout.
func (i *Instance) Prepare(ctx context.Context, orphanTimeout time.Duration) error {
	return i.greet(ctx, i.timeout, func(ctx context.Context) error {
		_, err := i.machine.Prepare(ctx, &pb.PrepareRequest{OrphanTimeout: durationpb.New(orphanTimeout)}, grpc.WaitForReady(false))
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.Unimplemented {
			return ErrOldAssets
		}
		return err
	})
}

// Handshake makes the guest ready for use, by sending it the Boot RPC. A new guest mounts its disks and seals
// itself. A guest that was saved continues. A guest that is running already takes the request's settings.
//
// Handshake sets the request's time and entropy. It returns the steps of the boot that it caused, if any.
// The guest gets more time if it may first have to convert files that take toConvert bytes.
func (i *Instance) Handshake(ctx context.Context, request *pb.BootRequest, toConvert int64) (steps []*pb.Timing, _ error) {
	if request.GetInit() != nil { // an older guest doesn't report this
		i.hasInit.Store(true)
	}
	err := i.greet(ctx, i.timeout.forFiles(toConvert), func(ctx context.Context) error {
		request.Now = timestamppb.Now()
		request.Entropy = []byte(rand.Text() + rand.Text())
		i.bootSent.Store(true)
		response, err := i.machine.Boot(ctx, request, grpc.WaitForReady(false))
		if err != nil {
			return err
		}
		// A guest keeps the init that it booted with, even if the request no longer names one.
		if response.GetHasInit() {
			i.hasInit.Store(true)
		}
		i.takesDefaults.Store(response.GetTakesDefaults())
		i.takesCheckpoints.Store(response.GetTakesCheckpoints())
		i.converted.Store(response.GetConverted())
		steps = response.GetTimings()
		return nil
	})
	return steps, err
}

// greet lets a frozen VM run, and calls send until the guest accepts or refuses its RPC.
// Each call comes when the connection is up, so that a request can carry the current time.
func (i *Instance) greet(ctx context.Context, timeout Timeout, send func(context.Context) error) error {
	ctx, cancel := timeout.forAnswer(ctx)
	defer cancel()
	if err := i.Continue(ctx); err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	for {
		if err := i.connect(ctx); err != nil {
			return err
		}
		err := send(ctx)
		if err == nil {
			return nil
		}
		if kind, refused := errkind.Of(err); refused {
			return kind.Errorf("%.1000v", err)
		}
		if !i.Backoff(ctx) {
			return cmp.Or(context.Cause(ctx), ErrExited)
		}
	}
}

// MayHaveMounted reports whether the guest may have mounted its disk. It does so only after a Handshake has reached it.
func (i *Instance) MayHaveMounted() bool { return i.bootSent.Load() }

// TakesDefaults reports whether the guest's init is new enough to apply the session's defaults.
func (i *Instance) TakesDefaults() bool { return i.takesDefaults.Load() }

// TakesCheckpoints reports whether the guest's init is new enough to keep checkpoints, and to read a disk that has had them.
func (i *Instance) TakesCheckpoints() bool { return i.takesCheckpoints.Load() }

// Converted reports whether the guest's disk has been converted for checkpoints.
func (i *Instance) Converted() bool { return i.converted.Load() }

// IdleTime returns how long the guest has had no call running, other than services. If the connection
// drops, it returns zero, since the guest may be busy. It returns false if the guest did not answer in time.
func (i *Instance) IdleTime(ctx context.Context) (_ time.Duration, answered bool) {
	ctx, cancel := i.timeout.forAnswer(ctx)
	defer cancel()
	activity, err := i.machine.Activity(ctx, &pb.ActivityRequest{})
	return max(activity.GetIdle().AsDuration(), 0), err == nil || ctx.Err() == nil
}

// ConfigureEgress gives the guest a new egress policy. It is no error if the VM exits first.
func (i *Instance) ConfigureEgress(ctx context.Context, policy *pb.Egress) error {
	ctx, cancel := i.timeout.forAnswer(ctx)
	defer cancel()
	err := i.retry(ctx, func() error {
		_, err := pb.NewEgressServiceClient(i.conn).Configure(ctx, &pb.ConfigureRequest{Egress: policy})
		return err
	})
	select {
	case <-i.Done():
		return nil
	default:
		return guestError(err)
	}
}

// SaveMemory suspends the guest, freezes the VM, and writes its memory to the empty directory dir.
// Whether or not it succeeds, the guest runs again only after Reconnect and a Handshake.
func (i *Instance) SaveMemory(ctx context.Context, dir string) (vmm.Saved, error) {
	size := i.Describe().Boot.Memory
	ctx, cancel := i.timeout.ForCopy(size).Apply(ctx, "the guest's memory was not saved")
	defer cancel()
	request := &pb.SuspendRequest{ZeroBytes: size - i.Resident()}
	err := i.retry(ctx, func() error {
		_, err := i.machine.Suspend(ctx, request)
		return err
	})
	if err != nil {
		return vmm.Saved{}, cmp.Or(context.Cause(ctx), fmt.Errorf("the guest did not suspend: %w", guestError(err)))
	}
	return i.Save(ctx, dir)
}

// Reconnect replaces the connection to the init. A save makes the guest forget its connections,
// and the VMM may not close the host's end.
func (i *Instance) Reconnect() {
	if transport := i.transport.Load(); transport != nil {
		(*transport).Close()
	}
}

// WhileDiskFrozen calls do while the guest keeps running, but can't write to its disk.
// It tells do whether the guest promises that a file's ctime will change with any later write.
// If it fails because the VM has died, Done is closed when it returns.
func (i *Instance) WhileDiskFrozen(ctx context.Context, do func(ctimesAdvance bool) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil) // ending the stream thaws the disk, so the host's death does too

	// The timeout applies to each of the guest's two answers, and not to do.
	awaitAnswer := func(stream pb.MachineService_FreezeDiskClient) (*pb.FreezeDiskResponse, error) {
		timeout, stopTimer := i.timeout.ForCopy(i.Describe().Boot.Memory).forAnswer(context.Background())
		defer stopTimer()
		defer context.AfterFunc(timeout, func() { cancel(context.Cause(timeout)) })()
		return stream.Recv()
	}
	failure := func(err error) error {
		if retry.LostConnection(err) {
			const exitGrace = 2 * time.Second // a VM's connections break a moment before its exit is known
			select {
			case <-i.Done():
			case <-ctx.Done():
			case <-time.After(exitGrace):
			}
		}
		return cmp.Or(context.Cause(ctx), fmt.Errorf("the guest did not keep its disk frozen, so try again: %w", guestError(err)))
	}
	stream, err := i.machine.FreezeDisk(ctx)
	if err != nil {
		return failure(err)
	}
	frozen, err := awaitAnswer(stream)
	if err != nil {
		return failure(err)
	}
	if err := do(frozen.GetCtimesAdvance()); err != nil {
		return err
	}
	_ = stream.CloseSend() // Recv reports any failure
	if _, err := awaitAnswer(stream); !errors.Is(err, io.EOF) {
		return failure(cmp.Or(err, errors.New("it answered twice")))
	}
	return nil
}

// Shutdown asks the guest to end its processes and flush its disk, and returns once the VM is done.
// Processes get grace between SIGTERM and SIGKILL. If the guest takes too long, Shutdown kills the VM.
// If ctx ends first, Shutdown leaves the guest to finish by itself.
func (i *Instance) Shutdown(ctx context.Context, grace time.Duration) error {
	limit := grace + flushTimeout
	if i.hasInit.Load() {
		limit += InitGrace
	}
	overdue := fmt.Errorf("the guest did not shut down within %v and was killed, so it may have lost what it had not synced", limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, overdue)
	defer cancel()
	for {
		_, err := i.machine.Shutdown(ctx, &pb.ShutdownRequest{Grace: durationpb.New(grace)})
		if err == nil || !i.Backoff(ctx) {
			break
		}
	}
	select {
	case <-i.Done():
	case <-ctx.Done():
	}
	err := context.Cause(ctx)
	if errors.Is(err, overdue) {
		i.Kill()
		<-i.Done()
	}
	return err
}
