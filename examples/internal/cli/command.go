// Package cli is what the example commands share: kubectl's flags, reading a
// sample, a dump or a cluster, and output that is safe for a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
)

// Exit statuses. A command that did its work exits with 0.
const (
	// StatusFound means that the command found what it was told to fail on.
	StatusFound = 1
	// StatusError means wrong usage, bad input or a cluster that cannot be read.
	StatusError = 2
)

// Streams are a command's standard files.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Command is a program with flags and no subcommands.
type Command struct {
	Name string
	// Help is printed by --help, before the flags.
	Help string
	// Flags registers the command's flags.
	Flags func(*pflag.FlagSet)
	// Run gets the arguments that are not flags.
	Run func(ctx context.Context, args []string, streams Streams) error
}

type usageError struct{ error }

type foundError struct{ error }

// Usagef returns an error about the command line. It is printed with a pointer to --help.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Foundf returns an error that makes the command exit with StatusFound.
func Foundf(format string, args ...any) error { return foundError{fmt.Errorf(format, args...)} }

// About returns err with each of its faults on a line that starts with subject,
// or nil for nil.
func About(subject string, err error) error {
	if err == nil {
		return nil
	}
	faults := []error{err}
	if all, ok := err.(utilerrors.Aggregate); ok { //nolint:errorlint // Splitting a wrapped one would lose the wrapper's words.
		faults = all.Errors()
	}
	var lines []error
	for _, fault := range faults {
		lines = append(lines, fmt.Errorf("%s: %w", subject, fault))
	}
	return errors.Join(lines...)
}

// Main runs the command as the process, and exits.
func (c Command) Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Reading a file does not watch ctx, so a signal also has to end the process.
	done := make(chan int, 1)
	go func() { done <- c.Execute(ctx, os.Args[1:], Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}) }()
	status := StatusError
	select {
	case status = <-done:
	case <-ctx.Done():
	}
	stop()
	os.Exit(status)
}

// Execute parses args, runs the command, prints any error and returns the exit status.
func (c Command) Execute(ctx context.Context, args []string, streams Streams) int {
	flags := pflag.NewFlagSet(c.Name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.Usage = func() {}
	if c.Flags != nil {
		c.Flags(flags)
	}
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprintf(streams.Out, "%s\n\nFlags:\n%s", strings.TrimSpace(c.Help), flags.FlagUsages())
		return 0
	case err != nil:
		err = usageError{err}
	default:
		if err = refuseEmptyValues(flags); err == nil {
			err = c.Run(ctx, flags.Args(), streams)
		}
	}
	return c.report(err, streams.Err)
}

// refuseEmptyValues keeps `-f "$UNSET"` from quietly reading the sample.
func refuseEmptyValues(flags *pflag.FlagSet) error {
	var err error
	flags.Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" {
			err = Usagef("--%s needs a value", f.Name)
		}
	})
	return err
}

func (c Command) report(err error, w io.Writer) int {
	if err == nil {
		return 0
	}
	for _, line := range strings.Split(err.Error(), "\n") {
		Linef(w, "%s: %s", c.Name, line)
	}
	if errors.As(err, &usageError{}) {
		Linef(w, "Run '%s --help' for usage.", c.Name)
	}
	if errors.As(err, &foundError{}) {
		return StatusFound
	}
	return StatusError
}
