// Bench measures waxvm against baselines on the same VMM, in the same run. It prints a table, and writes
// bench.json and fresh copies of docs/performance.md and docs/boot.svg in bin. Run it from the top of
// the source, with `make bench`.
//
// With -against CHECKOUT, it compares this checkout's build with that one's instead, and only prints a table.
//
// To add a measurement, write its function in a file of its own and list it in benchmarks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"time"
)

// A benchmark records the figures that its name lists, and further figures that explain them.
type benchmark struct {
	name    string
	measure func(context.Context, *bench) error
}

var benchmarks = []benchmark{
	{"start_vs_floor wake_vs_floor warm_vs_floor cold_vs_floor", starts},
	{"cold_vs_stock", stockBoot},
	{"tools_vs_cold", toolDisk},
	{"guest_mib idle_wakeups_per_s", idleGuest},
	{"call_vs_floor call_burst_vs_floor call_vs_qga call_vs_ssh", calls},
	{"call_work_vs_floor shell_work_vs_floor", callWork},
	{"remote_call_vs_local", remoteCalls},
	{"e2b_call_vs_native", e2bCalls},
	{"restore_vs_cold", restore},
	{"paused_bytes_vs_used", pausedBytes},
	{"fork_1g_vs_100m fork_stall_1g_vs_100m", forks},
	{"checkpoint_10x_files checkpoint_vs_git", checkpointCost},
	{"undo_vs_cold", undo},
	{"idle_copy_mib", idleCopies},
	{"stream_vs_piped stream_vs_raw", stream},
	{"upload_vs_raw", upload},
	{"tree_vs_tar", treeCopy},
	{"work_vs_plain work_vs_overlay", work},
	{"desktop_vs_plain desktop_restore_vs_cold", desktopBoot},
	{"image_vs_unpack", imageBuild},
	{"image_10x_files", imageScaling},
	{"rebuild_vs_build", rebuild},
	{"egress_vs_raw", egress},
	{"aged_vs_fresh", aged},
	{"open_10x_sessions", manySessions},
	{"fleet_call_vs_local fleet_10x_sessions", fleets},
	{"memory_large_vs_small", memory},
}

var (
	resultsDir      = flag.String("results", "bin", "the `directory` in which to save the figures")
	machineEmulated = flag.Bool("emulated", false, "report that this machine is itself emulated, even though it has KVM")
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	only := flag.String("run", "", "run only the benchmarks that match this `regexp`, and keep the last run's other figures")
	rounds := flag.Int("rounds", 9, "how many `times` to measure each side")
	other := flag.String("against", "", "compare this build with that of another `checkout`, instead of with the baselines")
	flag.Parse()
	if err := run(*only, *other, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(only, other string, rounds int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	if rounds < 1 {
		return fmt.Errorf("-rounds is %d, but must be at least 1", rounds)
	}
	if other != "" {
		return compare(ctx, other, pattern, rounds)
	}
	return runBenchmarks(ctx, pattern, rounds)
}

// runBenchmarks runs the benchmarks whose names match pattern. It publishes the figures after each, so that an
// interrupted run keeps what it has measured.
func runBenchmarks(ctx context.Context, pattern *regexp.Regexp, rounds int) (err error) {
	chosen := slices.DeleteFunc(benchmarks, func(b benchmark) bool { return !pattern.MatchString(b.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("-run %q matches no benchmark", pattern)
	}
	b, err := newBench(ctx, rounds)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.close()) }()
	var failures []error
	for _, benchmark := range chosen {
		began := time.Now()
		log.Print("measuring ", benchmark.name)
		err := benchmark.measure(ctx, b)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", benchmark.name, err))
		}
		log.Print("that took ", time.Since(began).Round(time.Second))
		if err := publish(&b.report, pattern.String() != ""); err != nil {
			return errors.Join(append(failures, err)...)
		}
	}
	fmt.Print(b.caption(), b.table())
	return errors.Join(failures...)
}

// publish saves a report. With merge, it keeps the last run's figures that this run did not measure.
func publish(r *report, merge bool) (err error) {
	if merge {
		if r, err = r.merged(*resultsDir); err != nil {
			return err
		}
	}
	page, err := os.ReadFile("docs/" + pageFile)
	return errors.Join(err, r.save(*resultsDir, string(page)))
}
