package runner

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/jobspec"
)

// logSilence is how long a node may send nothing. A dead one would never answer.
const logSilence = 20 * time.Second

var errNodeSilent = errors.New("the node has stopped sending")

// maxPackedLog bounds a packed log, which is held in memory so that it can be checked before it is read.
const maxPackedLog = 128 << 20

// A kubelet that cannot read a log sends an error text with status 200. Some texts come
// in place of the log. The others end it, and may follow a part of it on the same line.
var (
	errorForLog   = regexp.MustCompile(`^(unable to retrieve container logs for|failed to (try resolving symlinks in path|open log file|read log file|get parse function))[ :]`)
	errorAfterLog = regexp.MustCompile(`failed to (read log file "|get parse function: ).*\n?$`)
)

// maxErrorText is room for an error that quotes a log's longest line, of 16 KiB.
const maxErrorText = 80 << 10

func (l *loop) outputOf(job *batchv1.Job, pod, container, message string) Output {
	packed := job.Annotations[annotationPacked] != "" && jobspec.IsPacked(job, container)
	return Output{Container: container, Message: message, Packed: packed, Open: func(ctx context.Context) (io.ReadCloser, error) {
		log, err := openLog(ctx, l.client.CoreV1(), job.Namespace, pod, container, logSilence)
		if err != nil || !packed {
			return log, err
		}
		defer log.Close()
		return unpackWhole(log)
	}}
}

// unpackWhole checks all of a packed log first, since a host may stop reading before the checksum.
func unpackWhole(log io.Reader) (io.ReadCloser, error) {
	packed, err := io.ReadAll(io.LimitReader(log, maxPackedLog+1))
	if err != nil {
		return nil, err
	}
	if len(packed) > maxPackedLog {
		return nil, fmt.Errorf("%w: the packed log is longer than the limit of %d MiB", ErrUnusable, maxPackedLog>>20)
	}
	if _, err := io.Copy(io.Discard, jobspec.Unpack(bytes.NewReader(packed))); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	return io.NopCloser(jobspec.Unpack(bytes.NewReader(packed))), nil
}

func openLog(ctx context.Context, core corev1client.CoreV1Interface, namespace, pod, container string, silence time.Duration) (io.ReadCloser, error) {
	log := &logStream{name: fmt.Sprintf("container %s of pod %s", container, pod), silence: silence}
	// The wait for the client's rate limiter comes first, so that it is not taken for the node's silence.
	if limiter := core.RESTClient().GetRateLimiter(); limiter != nil {
		if err := limiter.Wait(ctx); err != nil {
			return nil, fmt.Errorf("reading the log of %s: %w", log.name, err)
		}
	}
	log.ctx, log.cancel = context.WithCancelCause(ctx)
	err := log.bounded(func() (err error) {
		log.body, err = core.Pods(namespace).GetLogs(pod, &corev1.PodLogOptions{Container: container}).Throttle(nil).Stream(log.ctx)
		return err
	})
	if err != nil {
		log.cancel(nil)
		return nil, err
	}
	buffered := bufio.NewReader(log)
	start, err := buffered.Peek(text.MaxMessage / 2)
	if errorForLog.Match(start) {
		err = fmt.Errorf("the kubelet has no log of %s: %s", log.name, text.Line(string(start), text.MaxMessage))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, log.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{buffered, log}, nil
}

// logStream is a log whose reads fail if it ends in the kubelet's error, or if the node
// falls silent. Time that the host spends between reads does not count.
type logStream struct {
	name    string
	silence time.Duration
	ctx     context.Context
	cancel  context.CancelCauseFunc
	body    io.ReadCloser
	tail    []byte // the end of what has been read
}

func (s *logStream) Read(p []byte) (n int, err error) {
	err = s.bounded(func() (err error) {
		n, err = s.body.Read(p)
		return err
	})
	s.tail = append(s.tail, p[:n]...)
	if len(s.tail) > 2*maxErrorText {
		s.tail = slices.Delete(s.tail, 0, len(s.tail)-maxErrorText)
	}
	if errors.Is(err, io.EOF) {
		if cause := errorAfterLog.Find(s.tail); cause != nil {
			err = fmt.Errorf("the kubelet could not read all the log of %s: %s", s.name, text.Line(string(cause), text.MaxMessage))
		}
	}
	return n, err
}

func (s *logStream) Close() error {
	defer s.cancel(nil)
	return s.body.Close()
}

func (s *logStream) bounded(wait func() error) error {
	timer := time.AfterFunc(s.silence, func() { s.cancel(errNodeSilent) })
	defer timer.Stop()
	err := wait()
	if err == nil || err == io.EOF { //nolint:errorlint // a Reader's EOF is never wrapped
		return err
	}
	if errors.Is(context.Cause(s.ctx), errNodeSilent) {
		err = errNodeSilent
	}
	return fmt.Errorf("reading the log of %s: %w", s.name, err)
}
