package limiter

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/scanjob/scanjob/internal/quota"
)

// definiteFailure reports whether err proves that no Job of the name was stored.
func definiteFailure(err error) (failure, bool) {
	var status apierrors.APIStatus
	switch {
	case err == nil:
	case errors.As(err, &status):
		// Admission comes before storage, so a webhook's error is a refusal whatever its code.
		message := status.Status().Message
		if strings.Contains(message, "failed calling webhook") {
			return failure{reason: ReasonCreateRefused, message: brief(err.Error()), external: true}, true
		}
		if strings.HasPrefix(message, "admission webhook ") || refused(err, status.Status().Code) {
			return failure{reason: ReasonCreateRefused, message: brief(err.Error()), external: refusedAnyJob(err)}, true
		}
	case neverSent(err):
		return failure{reason: ReasonCreateNotSent, message: brief(err.Error()), external: true}, true
	}
	return failure{}, false
}

func refused(err error, code int32) bool {
	const clientClosedRequest = 499 // from a proxy, which may have passed the request on
	return code >= http.StatusBadRequest && code < clientClosedRequest &&
		code != http.StatusRequestTimeout && !apierrors.IsAlreadyExists(err)
}

// refusedAnyJob reports whether another target's Job would have fared no better.
func refusedAnyJob(err error) bool {
	return refusedByQuota(err) || apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) || apierrors.IsUnauthorized(err)
}

func refusedByQuota(err error) bool { return apierrors.IsForbidden(err) && quota.Refused(err.Error()) }

// neverSent reports whether the client gave up before it had a connection to write to.
func neverSent(err error) bool {
	var (
		op          *net.OpError
		lookup      *net.DNSError
		certificate *tls.CertificateVerificationError
	)
	if errors.As(err, &op) && (op.Op == "dial" || op.Op == "proxyconnect") ||
		errors.Is(err, syscall.ECONNREFUSED) || errors.As(err, &lookup) || errors.As(err, &certificate) {
		return true
	}
	// net/http and client-go give these two no type that can be tested.
	message := err.Error()
	return strings.HasSuffix(message, "net/http: TLS handshake timeout") ||
		strings.Contains(message, "client rate limiter Wait returned an error")
}
