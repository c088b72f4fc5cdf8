// Command plan shows where scanjob would run each scan of a cluster, and why
// not where it would not. It writes nothing to the cluster.
package main

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/placement"
)

const help = `Show where each scan would run, and why not where it would not.
Nothing is written to a cluster. With no source, a built-in sample is planned.

Usage:
  plan [flags] [pod/NAME | node/NAME | deployment/NAME | cronjob/NAME | CONTROLLER-KIND/NAME]...

Examples:
  plan --live --explain node/worker-1
  kubectl get nodes,pods -A -o json | plan -f - --by-image
  plan -f support-bundle.tar.gz --config operator.yaml
  plan --live --config scanner.yaml --mode OnNode -o yaml | kubectl create -f -

With no target, the pods of each controller are one target; a pod owned by a
Node or by nothing is its own. A target may start with its namespace, as in
shop/pod/api.

Exit status: 0, or 1 if --fail-on is met, or 2 on an error.`

type options struct {
	source                       cli.Source
	mode, config, output, failOn string
	byImage, explain             bool
}

func main() { command().Main() }

func command() cli.Command {
	var o options
	return cli.Command{Name: "plan", Help: help, Flags: o.addFlags, Run: o.run}
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.source.AddFlags(flags)
	flags.Lookup("namespace").Usage = "plan only the pods in the namespace with this `NAME`; by default all"
	flags.StringVar(&o.mode, "mode", "", "`MODE` is Anywhere, ImageLocal, ImagePull or OnNode; by default ImageLocal for pods and OnNode for nodes")
	flags.StringVar(&o.config, "config", "", "read a jobspec config, or the example operator's config, from `FILE`; a stand-in scanner is added if it has none")
	flags.BoolVar(&o.byImage, "by-image", false, "plan one scan for each distinct image and platform")
	flags.BoolVar(&o.explain, "explain", false, "give every node's verdict on each target")
	flags.StringVarP(&o.output, "output", "o", "", "`FORMAT` is table, wide (with messages), yaml (the Jobs) or json (the decisions)")
	flags.StringVar(&o.failOn, "fail-on", "", "exit with 1 on this `OUTCOME`: skip, or wait for any scan that is not placed")
}

func (o *options) run(ctx context.Context, args []string, streams cli.Streams) error {
	mode, err := o.check()
	if err != nil {
		return err
	}
	selection, err := parseSelection(o.source.TakeFiles(args), mode, o.byImage)
	if err != nil {
		return err
	}
	cfg, err := cli.ReadConfig(o.config, parseJobspec)
	if err != nil {
		return err
	}
	victims := preemptible{}
	cluster, err := readCluster(ctx, o.source, streams.In, selection, victims.inspect)
	if err != nil {
		return err
	}
	targets, err := selection.targets(cluster)
	if err != nil {
		return err
	}
	o.note(streams.Err, cluster, cfg, targets, selection.needsPods())
	victims.warn(streams.Err, cluster, cfg, targets)
	out := newPrinter(o.output, o.explain, streams)
	total, planErr := newPlanner(cluster.Nodes, cfg, o.explain).planAll(ctx, targets, out)
	if err := out.finish(total); err != nil {
		return err
	}
	if planErr != nil {
		return planErr
	}
	return total.check(o.failOn)
}

// note prints what a reader needs to know about the input and the stand-in.
func (o *options) note(w io.Writer, cluster cli.Snapshot, cfg cli.OperatorConfig, targets []target, needsPods bool) {
	if cluster.Sample {
		cli.Linef(w, "A built-in sample. Use -f FILE or --live for your own cluster, and --explain for the causes.")
	}
	for _, note := range cluster.Notes {
		cli.Linef(w, "Note: %s.", note)
	}
	if needsPods && len(cluster.Pods) == 0 {
		cli.Linef(w, "Note: %s has no pod%s.", cluster.Origin, inNamespace(cluster.Namespace))
	}
	if o.output == "yaml" && slices.ContainsFunc(targets, func(t target) bool { return lacksScanner(sectionFor(cfg, t.Mode), t.Mode) }) {
		cli.Linef(w, "Note: where the config has no container for a scan, its Job has a stand-in that scans nothing, from %s.", standInImage)
	}
}

// check validates the flags, folds their letter case, and returns the mode.
func (o *options) check() (placement.Mode, error) {
	var mode placement.Mode
	var err error
	if o.output, err = oneOf("--output", o.output, "table", "wide", "yaml", "json"); err != nil {
		return "", err
	}
	if o.failOn, err = oneOf("--fail-on", o.failOn, "skip", "wait"); err != nil {
		return "", err
	}
	if mode, err = oneOf("--mode", o.mode, placement.Anywhere, placement.ImageLocal, placement.ImagePull, placement.OnNode); err != nil {
		return "", err
	}
	if o.explain && o.output == "yaml" {
		return "", cli.Usagef("-o yaml prints only Jobs: use --explain with the table or with -o json")
	}
	return mode, nil
}

func oneOf[T ~string](flag, value string, allowed ...T) (T, error) {
	if value == "" {
		return "", nil
	}
	var names []string
	for _, each := range allowed {
		if strings.EqualFold(strings.ReplaceAll(value, "-", ""), string(each)) {
			return each, nil
		}
		names = append(names, string(each))
	}
	return "", cli.Usagef("%s %q: must be one of %s", flag, value, strings.Join(names, ", "))
}
