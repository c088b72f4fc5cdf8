package simcluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/kubernetes/scheme"
)

// Request is what a client has asked of the API server.
type Request struct {
	// Verb is as in RBAC. Resource includes any subresource, as "pods/log" does.
	Verb, Resource string
	// Name is that of the body, for a create.
	Namespace, Name string
	// Selector has the label and field selectors of a list or a watch.
	Selector  string
	UserAgent string
	// Object is the body of a create or an update. It must not be changed.
	Object Object
}

// String is the verb and the resource, such as "delete jobs".
func (r Request) String() string { return r.Verb + " " + r.Resource }

// request is a Request with all that it takes to answer it.
type request struct {
	Request
	ctx         context.Context
	kind        *kind
	subresource string
	query       url.Values
	byLabel     labels.Selector
	byField     []func(Object) bool
	body        []byte
	contentType string
	format      runtime.SerializerInfo // of the answer
}

// route captures the group, version, namespace, resource, name and subresource.
var route = regexp.MustCompile(`/(?:api|apis/([^/]+))/(v[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?$`)

func parseRequest(req *http.Request) (*request, error) {
	path := route.FindStringSubmatch(req.URL.Path)
	if path == nil {
		return nil, notServed(req)
	}
	r := &request{
		Request: Request{Resource: strings.TrimSuffix(path[4]+"/"+path[6], "/"), Namespace: path[3], Name: path[5], UserAgent: req.UserAgent()},
		ctx:     req.Context(), subresource: path[6], query: req.URL.Query(), contentType: req.Header.Get("Content-Type"), format: formatFor(req),
		kind: kinds().byResource[schema.GroupVersionResource{Group: path[1], Version: path[2], Resource: path[4]}],
	}
	if r.kind == nil {
		return nil, notServed(req)
	}
	r.Verb = verbOf(req.Method, r.Name, r.query)
	if err := errors.Join(r.parseSelectors(), r.readBody(req.Body)); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return r, nil
}

func notServed(req *http.Request) error {
	return statusError(http.StatusNotFound, metav1.StatusReasonNotFound, "the cluster in memory does not serve "+req.URL.Path)
}

func verbOf(method, name string, query url.Values) string {
	switch {
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodGet && query.Get("watch") == "true":
		return "watch"
	case method == http.MethodGet && name == "":
		return "list"
	case method == http.MethodDelete && name == "":
		return "deletecollection"
	}
	return strings.ToLower(method)
}

func (r *request) parseSelectors() (err error) {
	byLabel, byField := r.query.Get("labelSelector"), r.query.Get("fieldSelector")
	r.Selector = strings.Trim(byLabel+","+byField, ",")
	if r.byLabel, err = labels.Parse(byLabel); err != nil {
		return err
	}
	selector, err := fields.ParseSelector(byField)
	if err != nil {
		return err
	}
	for _, wanted := range selector.Requirements() {
		read := r.kind.selectable(wanted.Field)
		if read == nil {
			return errors.New("field label not supported: " + wanted.Field)
		}
		r.byField = append(r.byField, func(o Object) bool { return (read(o) == wanted.Value) != (wanted.Operator == selection.NotEquals) })
	}
	return nil
}

func (r *request) readBody(body io.Reader) (err error) {
	if body == nil {
		return nil
	}
	if r.body, err = io.ReadAll(body); err != nil {
		return err
	}
	if r.Verb != "update" && (r.Verb != "create" || r.subresource != "") {
		return nil
	}
	r.Object = r.kind.newObject()
	if err := decodeInto(r.body, r.Object); err != nil {
		return err
	}
	if r.Verb == "create" {
		r.Name = r.Object.GetName()
	}
	if namespace := r.Object.GetNamespace(); r.Object.GetName() != r.Name || r.Namespace != "" && namespace != "" && namespace != r.Namespace {
		return errors.New("the name or namespace of the object does not match that of the request")
	}
	r.Object.SetNamespace(r.Namespace)
	return nil
}

func (r *request) selected(o Object) bool {
	for _, matches := range r.byField {
		if !matches(o) {
			return false
		}
	}
	return (r.Namespace == "" || o.GetNamespace() == r.Namespace) && r.byLabel.Matches(labels.Set(o.GetLabels()))
}

func decodeInto(data []byte, o runtime.Object) error {
	return runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), data, o)
}

// formatFor is protobuf if the client prefers that, and otherwise JSON.
func formatFor(req *http.Request) runtime.SerializerInfo {
	mediaType := runtime.ContentTypeJSON
	if strings.HasPrefix(req.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType = runtime.ContentTypeProtobuf
	}
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	return format
}

func statusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

// replyWithError answers with the status of an API error. Any other is the connection's.
func replyWithError(req *http.Request, err error) (*http.Response, error) {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return nil, err
	}
	response, err := replyWithStatus(formatFor(req), refusal.Status())
	if err == nil {
		response.Request = req
	}
	return response, err
}

func replyWithStatus(format runtime.SerializerInfo, status metav1.Status) (*http.Response, error) {
	status.APIVersion, status.Kind = "v1", "Status"
	return reply(format, int(status.Code), &status)
}

func reply(format runtime.SerializerInfo, code int, o runtime.Object) (*http.Response, error) {
	body, err := runtime.Encode(format.Serializer, o)
	if err != nil {
		return nil, err
	}
	return respond(code, format.MediaType, io.NopCloser(bytes.NewReader(body))), nil
}

func respond(code int, contentType string, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {contentType}}, Body: body}
}
