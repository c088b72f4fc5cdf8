// Command drain times ways of running many scans through few slots, behind bad
// targets of several kinds and under quotas, on the real cluster of .ci/cluster:
//
//	.ci/cluster/cluster.sh exec go run ./internal/test/drain -svg docs/drain.svg
//
// It logs each trial as it ends, and then prints a Markdown table of the rows
// that ran, even after an interrupt. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

type options struct {
	workload
	ways, faults, svg string
	repeats           int
	budget            time.Duration
}

func main() {
	var o options
	flag.IntVar(&o.scans, "scans", 60, "how many good targets")
	flag.IntVar(&o.bad, "poisoned", 5, "how many bad targets go in front of them")
	flag.IntVar(&o.slots, "slots", 5, "how many scans at once")
	flag.DurationVar(&o.deadline, "deadline", 15*time.Minute, "the deadline of the library's Jobs")
	flag.DurationVar(&o.countingDeadline, "counting-deadline", time.Minute, "that of list and count's, which has nothing else to end a stuck Job")
	flag.DurationVar(&o.cutoff, "cutoff", 10*time.Minute, "end a trial after this long")
	flag.StringVar(&o.ways, "ways", "limit,library,1s:none,1s:never,30s:none,30s:never",
		"any of limit, library, 1s and 30s; each runs behind all of -faults, or as WAY:FAULT behind that one; the limit runs only with none")
	flag.StringVar(&o.faults, "faults", "none,never,pull,schedule,secret,volume,refused,full,jobquota,podquota",
		"what is wrong with the bad targets; none is the clean run; full, jobquota and podquota have their own workloads and clean runs")
	flag.IntVar(&o.repeats, "repeats", 3, "trials for each row of the limit and the library; every row has its first before any has its second")
	flag.DurationVar(&o.budget, "budget", 0, "start no trial after this long; 0 means no bound")
	flag.StringVar(&o.svg, "svg", "", "draw slots in use over time in this `file`")
	flag.BoolVar(&o.verbose, "v", false, "log what the runner says of the bad targets")
	flag.Parse()
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	began := time.Now()
	if o.scans < 1 || o.slots < 1 || o.repeats < 1 || o.bad < 0 || o.budget < 0 {
		return errors.New("-scans, -slots and -repeats must be positive, and -poisoned and -budget not negative")
	}
	rows, err := chooseRows(o.ways, o.faults)
	if err != nil {
		return err
	}
	path := os.Getenv("KUBECONFIG")
	if path == "" {
		return errors.New("KUBECONFIG is not set: run this under '.ci/cluster/cluster.sh exec'")
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return err
	}
	config.QPS = -1
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	bench, err := newBench(ctx, config)
	if err != nil {
		return err
	}
	defer bench.close()

	warmUp := o.workload
	warmUp.scans = 2 * o.slots
	if _, err := bench.try(ctx, &row{way: ways()[0], fault: faults()[0]}, warmUp); err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	var errs []error
	for _, r := range trialOrder(rows, o.repeats) {
		if ctx.Err() != nil || o.budget > 0 && time.Since(began) > o.budget {
			log.Print("stopping early: interrupted, or out of -budget")
			break
		}
		trial, err := bench.try(ctx, r, o.workload)
		if err != nil {
			log.Printf("%s: %v", r, err)
			errs = append(errs, fmt.Errorf("%s: %w", r, err))
			continue
		}
		r.trials = append(r.trials, trial)
		log.Printf("%s took %s; its row so far:\n%s", r, trial.time(), line(r, rows))
	}
	fmt.Print(table(rows))
	drawn := slices.DeleteFunc(finished(rows), func(r *row) bool { return r.fault.crowding != nil }) // the picture has one scale
	if o.svg != "" && len(drawn) > 0 {
		errs = append(errs, os.WriteFile(o.svg, []byte(picture(drawn)), 0o644))
	}
	return errors.Join(errs...)
}

// trialOrder has the rows take turns, so that a drift in the machine's speed touches all alike.
func trialOrder(rows []*row, repeats int) (order []*row) {
	for turn := range repeats {
		for _, r := range rows {
			if turn == 0 || r.way.repeated {
				order = append(order, r)
			}
		}
	}
	return order
}
