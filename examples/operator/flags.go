package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/placement"
)

const help = `Scan each distinct image and each node of a cluster, and keep the results in
ConfigMaps or in files. Delete a result to have its target scanned again.

Usage:
  operator [flags]

Exit status: 0, or 1 if --once leaves a target waiting, failed or unfinished,
or 2 on an error.

Flags:
`

type options struct {
	kubeconfig, context, namespace, configFile, modeName, selectorText, outputDir string

	scan                               []string
	busybox                            busybox
	once, leaderElect, copyPullSecrets bool
	timeout, rescanEvery, pruneAfter   time.Duration
}

// parseFlags returns pflag.ErrHelp once it has printed the help.
func parseFlags(args []string, out io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("operator", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Fprint(out, help, flags.FlagUsages()) }
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "use this kubeconfig `FILE`; by default kubectl's, or the pod's own account")
	flags.StringVar(&o.context, "context", "", "use the kubeconfig context with this `NAME`")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "keep Jobs, results and the lease in the namespace with this `NAME`; by default the context's")
	flags.StringVar(&o.configFile, "config", "", "read the sections images, nodes, lifecycle and limiter from `FILE`")
	flags.StringSliceVar(&o.scan, "scan", []string{"images", "nodes"}, "`WHAT` to scan")
	flags.StringVarP(&o.selectorText, "selector", "l", "", "scan only the images of pods with these `LABELS`, in any namespace")
	flags.StringVar(&o.modeName, "mode", string(placement.ImageLocal), "`MODE` of image scans: ImageLocal, ImagePull or Anywhere")
	flags.StringVar(&o.busybox.image, "scanner-image", defaultBusybox, "`IMAGE` with a static /bin/busybox, for the built-in scanner and --output-dir")
	flags.Int64Var(&o.busybox.user, "run-as-user", 65534, "run those containers with this `UID`; -1 leaves it to the cluster, as OpenShift requires")
	flags.BoolVar(&o.copyPullSecrets, "copy-pull-secrets", false, "give each scan the credentials of a pod that runs its image; needs the rights in copy-pull-secrets.yaml")
	flags.StringVar(&o.outputDir, "output-dir", "", "keep each scanner's standard output whole, as one file for each target in `DIR`")
	flags.DurationVar(&o.rescanEvery, "rescan-every", 0, "scan a target again when its result is this old, such as 24h; by default never")
	flags.DurationVar(&o.pruneAfter, "prune-after", 0, "delete a result when its target has been gone this long; by default never")
	flags.BoolVar(&o.once, "once", false, "scan everything, print a summary and exit")
	flags.DurationVar(&o.timeout, "timeout", time.Hour, "end --once after this long; 0 waits for ever")
	flags.BoolVar(&o.leaderElect, "leader-elect", true, "scan only while holding the lease scanjob-operator")
	err := flags.Parse(args)
	switch {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	case o.timeout < 0 || flags.Changed("timeout") && !o.once:
		return o, errors.New("--timeout goes with --once, and must not be negative")
	case o.rescanEvery < 0 || o.pruneAfter < 0:
		return o, errors.New("--rescan-every and --prune-after must not be negative")
	case o.busybox.user == 0 || o.busybox.user < -1 || o.busybox.user > math.MaxInt32:
		return o, errors.New("--run-as-user must be a UID other than root's, or -1")
	case flags.Changed("output-dir") && o.outputDir == "":
		return o, errors.New("--output-dir must not be empty")
	}
	return o, nil
}

// load builds the config from the flags and the file.
func (o options) load(namespace string) (*config, error) {
	o.namespace = namespace
	cfg := &config{options: o}
	for _, what := range o.scan {
		switch strings.ToLower(strings.TrimSpace(what)) {
		case "images":
			cfg.scanImages = true
		case "nodes":
			cfg.scanNodes = true
		default:
			return cfg, fmt.Errorf("--scan %q: must be images, nodes or both", what)
		}
	}
	if len(o.scan) == 0 {
		return cfg, errors.New("--scan needs images, nodes or both")
	}
	modes := []placement.Mode{placement.ImageLocal, placement.ImagePull, placement.Anywhere}
	i := slices.IndexFunc(modes, func(mode placement.Mode) bool { return strings.EqualFold(string(mode), o.modeName) })
	if i < 0 {
		return cfg, fmt.Errorf("--mode %q: must be one of %v; for nodes alone, use --scan nodes", o.modeName, modes)
	}
	cfg.mode = modes[i]
	var err error
	if cfg.selector, err = labels.Parse(o.selectorText); err != nil {
		return cfg, fmt.Errorf("--selector: %w", err)
	}
	if o.configFile != "" {
		if err := cfg.read(o.configFile); err != nil {
			return cfg, err
		}
	}
	if o.once {
		// A person is waiting, and the default would try a bad target for eight minutes.
		cfg.limiter.ParkAfter = cmp.Or(cfg.limiter.ParkAfter, 3)
	}
	return cfg, cfg.complete()
}
