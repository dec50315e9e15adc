package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/waxvm/waxvm/host/internal/cli/egressflags"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range allCommands(rootCommand(new(stderrlog.Logger))) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) || cmd.Short == "" && cmd.HasParent() {
			t.Errorf("%s needs a summary, and an example of itself", cmd.CommandPath())
		}
		if err := checkScript(cmd.Example); err != nil {
			t.Errorf("the help of %s: %v", cmd.CommandPath(), err)
		}
	}
}

func TestHelpFitsATerminal(t *testing.T) {
	for _, cmd := range allCommands(rootCommand(new(stderrlog.Logger))) {
		if strings.HasPrefix(cmd.CommandPath(), "waxvm completion ") {
			continue // cobra's own text
		}
		var text strings.Builder
		fmt.Fprintln(&text, cmp.Or(cmd.Long, cmd.Short))
		printCommands(&text, cmd)
		printFlags(&text, cmd, helpWidth)
		for line := range strings.SplitSeq(text.String(), "\n") {
			if len(line) > helpWidth {
				t.Errorf("the help of %s has a line of %d columns: %s", cmd.CommandPath(), len(line), line)
			}
		}
	}
}

// This also covers the commands that the suites in test/ can't run.
func TestManualsCommandsParse(t *testing.T) {
	reference, _ := filepath.Glob("../../../docs/*.md")
	guides, _ := filepath.Glob("../../../docs/guides/*.md")
	for _, page := range slices.Concat(reference, guides, []string{"../../../README.md"}) {
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readPage(t, page), -1) {
			if err := checkScript(block[1]); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
			}
		}
	}
}

func TestCheckScriptFindsMistakes(t *testing.T) {
	for _, script := range []string{
		"waxvm nope", "waxvm image nope", "waxvm ls --nope", "waxvm info", "x=$(waxvm exec dev --nope true)", "waxvm run 'open",
		"true | sudo waxvm create a --memory 2X", "waxvm create a --secret name=A", "waxvm create a --allow 'a b'",
	} {
		if checkScript(script) == nil {
			t.Errorf("%q passes", script)
		}
	}
}

func TestManualHasEveryName(t *testing.T) {
	page := readPage(t, "../../../docs/cli.md")
	expect := func(name string) {
		if !regexp.MustCompile("[` \\[]" + regexp.QuoteMeta(name) + "[` \\]]").MatchString(page) {
			t.Errorf("docs/cli.md lacks %s", name)
		}
	}
	for _, cmd := range rootCommand(new(stderrlog.Logger)).Commands() {
		if cmd.Name() == "help" || cmd.Name() == "completion" {
			continue // cobra's own
		}
		expect(cmd.Name())
		for _, cmd := range allCommands(cmd) {
			cmd.Flags().VisitAll(func(flag *pflag.Flag) {
				if !flag.Hidden {
					expect("--" + flag.Name)
				}
			})
		}
	}
	var expectFields func(reflect.Type)
	expectFields = func(of reflect.Type) {
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice:
			expectFields(of.Elem())
		case reflect.Struct:
			for field := range of.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
					expect(name)
				}
				if field.IsExported() || field.Anonymous {
					expectFields(field.Type)
				}
			}
		}
	}
	expectFields(reflect.TypeFor[struct {
		Output   report.Output
		Call     report.Call
		Diff     report.Diff
		Session  report.Session
		Snapshot report.Snapshot
		Image    report.Image
		Project  report.Project
		Key      report.Key
		Preview  report.Preview
	}]())
}

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// checkScript checks the arguments of each waxvm command in a shell script.
func checkScript(script string) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return err
	}
	const unknown = "x" // stands for whatever the shell would fill in
	config := &expand.Config{
		Env: expand.FuncEnviron(func(name string) string {
			if name == "IFS" {
				return " "
			}
			return unknown
		}),
		CmdSubst:  func(w io.Writer, _ *syntax.CmdSubst) error { _, err := io.WriteString(w, unknown); return err },
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return unknown, nil },
	}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		words, err := expand.Fields(config, call.Args...)
		if err != nil {
			return err
		}
		for i, word := range words {
			isProgram := i == 0 || slices.Contains([]string{"sudo", "--"}, words[i-1]) || i == 2 && words[0] == "ssh"
			if isProgram && path.Base(word) == "waxvm" {
				if err := checkArguments(words[i+1:]); err != nil {
					return fmt.Errorf("%q: %w", words, err)
				}
			}
		}
	}
	return nil
}

// checkArguments parses and validates arguments as waxvm would, but reads no files and runs nothing.
func checkArguments(args []string) error {
	cmd, args, err := rootCommand(new(stderrlog.Logger)).Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(args); err != nil || cmd.Flags().Changed("help") {
		return err
	}
	return cmp.Or(checkEgressFlags(cmd.Flags()), cmd.ValidateArgs(cmd.Flags().Args()))
}

// checkEgressFlags checks the values of the egress flags in a set that has been parsed.
func checkEgressFlags(parsed *pflag.FlagSet) error {
	var egress egressflags.Flags
	set := pflag.NewFlagSet("egress", pflag.ContinueOnError)
	egress.Register(set)
	for _, name := range []string{"allow", "secret"} {
		values, _ := parsed.GetStringArray(name) // fails if the command has no such flag
		for _, value := range values {
			if err := set.Set(name, value); err != nil {
				return err
			}
		}
	}
	return egress.Parse()
}
