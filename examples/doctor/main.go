// Doctor says why scanning has stopped: it classifies any operator's Jobs, in a
// cluster or a dump, and changes nothing.
package main

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/lifecycle"
)

//go:embed sample.yaml
var sample []byte

const help = `Say why scanning has stopped: each Job's phase, age, cause and cure.

Usage:
  doctor                        a built-in sample
  doctor -n NAMESPACE [-l ...]  a live cluster, which is only read
  doctor -f FILE                kubectl get jobs,pods,events,nodes -A -o yaml|json`

func main() { command().Main() }

type options struct {
	source       cli.Source
	selector     string
	output       string
	config       string
	now          string
	failOnWasted bool
}

func command() cli.Command {
	var o options
	return cli.Command{Name: "doctor", Help: help, Flags: o.addFlags, Run: o.run}
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.source.AddFlags(flags)
	flags.StringVarP(&o.selector, "selector", "l", "", "look only at Jobs that match this label `SELECTOR`")
	flags.StringVarP(&o.output, "output", "o", "table", "print in this `FORMAT`: table or json")
	flags.StringVar(&o.config, "config", "", "read grace periods and sidecars from this lifecycle config `FILE`")
	flags.StringVar(&o.now, "now", "", "judge as of this RFC 3339 `TIME`, or 'now'; by default now for a cluster, and a dump's newest timestamp")
	flags.BoolVar(&o.failOnWasted, "fail-on-wasted", false, "exit with 1 if a Job holds a slot for nothing")
}

func (o *options) run(ctx context.Context, args []string, streams cli.Streams) error {
	if len(args) > 0 {
		return cli.Usagef("unexpected argument %q: name a file with -f, or a namespace with -n", args[0])
	}
	write, known := printers[strings.ToLower(o.output)]
	if !known {
		return cli.Usagef("-o %q: want table or json", o.output)
	}
	now, err := parseNow(o.now)
	if err != nil {
		return err
	}
	cfg, err := cli.ReadConfig(o.config, lifecycle.ParseConfig)
	if err != nil {
		return err
	}
	snapshot, err := o.read(ctx, streams)
	if err != nil {
		return err
	}
	r := diagnose(snapshot, cfg, now)
	if err := write(streams.Out, r); err != nil {
		return err
	}
	if o.failOnWasted && r.WastedSlots > 0 {
		return cli.Foundf("slots held for nothing: %d", r.WastedSlots)
	}
	return nil
}

func (o *options) read(ctx context.Context, streams cli.Streams) (cli.Snapshot, error) {
	selector, err := labels.Parse(o.selector)
	if err != nil {
		return cli.Snapshot{}, cli.Usagef("-l: %w", err)
	}
	// Whoever names a namespace or labels is asking about a cluster, not the sample.
	if len(o.source.Files) == 0 && (o.source.Namespace != "" || o.source.AllNamespaces || o.selector != "") {
		o.source.Live = true
	}
	request := cli.Request{
		Sample: sample,
		// In this order, what a Job refers to is never older than the Job.
		Kinds:     []cli.Kind{cli.Jobs, cli.Pods, cli.Events, cli.Nodes},
		Optional:  []cli.Kind{cli.Pods, cli.Events, cli.Nodes},
		Selectors: map[cli.Kind]labels.Selector{cli.Jobs: selector},
	}
	snapshot, err := o.source.Read(ctx, streams.In, request)
	if noJobs := snapshot.Unread[cli.Jobs]; err == nil && noJobs != nil {
		err = fmt.Errorf("%w\npass the output of: %s", noJobs, request.DumpCommand())
	}
	return snapshot, err
}

// parseNow returns the zero time if the choice is left to the source.
func parseNow(value string) (time.Time, error) {
	switch strings.ToLower(value) {
	case "":
		return time.Time{}, nil
	case "now":
		return time.Now(), nil
	}
	now, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return time.Time{}, cli.Usagef("--now %q: want 'now' or a time such as 2026-03-01T12:00:00Z", value)
	}
	return now, nil
}
