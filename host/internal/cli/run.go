package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func runCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		spec    specFlags
		call    callFlags
		timings bool
	)
	cmd := &cobra.Command{
		Use:   "run [flags] [--] [COMMAND [ARG...]]",
		Short: "Run a command in a throwaway VM",
		Long: `Run starts a VM, runs one command in it, and then deletes the VM and its disk.
To keep files between commands, use create and exec instead.

The command doesn't run through a shell, and gets none of your environment
variables. It reaches no network unless you give --allow. With --image and no
COMMAND, run starts the image's Entrypoint and Cmd.

` + exitStatusHelp,
		Example: `  waxvm run -- python3 -c 'print(6*7)'
  waxvm run --cpus 2 --memory 2G --timeout 90s -- sh -c 'nproc; free -h'
  waxvm run -u agent -w /home/agent -e GREETING=hello -- printenv GREETING
  tar -c src | waxvm run -i -w /root -- sh -c 'tar -x && wc -l src/*'
  waxvm run --allow example.com -- curl https://example.com
  waxvm run -t -- bash
  waxvm run --json -- uname -r`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && spec.image == "" {
				return usageError(cmd, errors.New("no command given"))
			}
			if err := call.prepare(cmd); err != nil {
				return err
			}
			if call.detach {
				return errors.New("a throwaway VM ends with waxvm: for -d or --service, create a session and use exec")
			}
			return withoutSession(runThrowaway(cmd, log, &spec, &call, args, timings))
		},
	}
	call.register(cmd.Flags())
	spec.registerExceptDefaults(cmd.Flags())
	cmd.Flags().BoolVar(&timings, "timings", false, "at the end, print on stderr how long each step took")
	cmd.Flag("workdir").Usage = "run in the guest's directory `DIR` (default the image's, or /)"
	cmd.Flag("user").Usage = "run as `USER[:GROUP]`, by name or number (default the image's, or root)"
	// These flags are of no use in a throwaway session.
	hide(cmd, "idle", "on-idle", "call-timeout", "max-awake", "deadline", "checkpoints", "label", "detach", "id", "service", "restart", "port",
		"harness", "harness-arg", "harness-env", "harness-user", "harness-dir")
	return cmd
}

func runThrowaway(cmd *cobra.Command, log *stderrlog.Logger, flags *specFlags, call *callFlags, args []string, timings bool) error {
	began := time.Now()
	return withThrowaway(cmd, log, flags, func(ctx context.Context, session *host.Session) (err error) {
		if len(args) == 0 {
			if args, err = commandOfImage(cmd, log, session); err != nil {
				return err
			}
		}
		if timings {
			defer printTimings(ctx, log, session, began, time.Now())
		}
		if err := log.WithStatus("booting", func() error { return session.Wake(ctx) }); err != nil {
			return err
		}
		return call.run(cmd, log, session, args, "")
	})
}

// commandOfImage returns the Entrypoint and Cmd of a session's image.
func commandOfImage(cmd *cobra.Command, log *stderrlog.Logger, session *host.Session) (args []string, _ error) {
	info, err := session.Info(cmd.Context())
	if err != nil {
		return nil, err
	}
	err = withImages(cmd, log, func(ctx context.Context, store *host.Images) error {
		image, err := store.Get(ctx, info.ImageDigest)
		if err == nil {
			args = slices.Concat(image.Config.Entrypoint, image.Config.Cmd)
		}
		return err
	})
	if err == nil && len(args) == 0 {
		err = usageError(cmd, errors.New("no command given, and the image has no Entrypoint or Cmd"))
	}
	return args, err
}

// printTimings prints how long each step of a run took. It prints nothing if the session never got a VM.
func printTimings(ctx context.Context, log *stderrlog.Logger, session *host.Session, began, created time.Time) {
	total := time.Since(began)
	info, err := session.Info(ctx)
	if err != nil || info.VM == nil {
		return
	}
	printStep := func(step string, took time.Duration) {
		log.Print(fmt.Sprintf("%-32s %8.1f ms", step, took.Seconds()*1000))
	}
	printStep("create the session", created.Sub(began))
	rest := total - created.Sub(began)
	for _, timing := range info.Timings {
		printStep(timing.Step, timing.Took)
		rest -= timing.Took
	}
	printStep("run the command", rest)
	printStep("in all", total)
}
