package simcluster

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

var errNoDryRun = apierrors.NewBadRequest("the cluster in memory has no dry run")

// RoundTrip is the API server. It has no discovery, no RBAC, no dry run and no server-side apply.
func (c *Cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	r, err := parseRequest(req)
	if err != nil {
		return replyWithError(req, err)
	}
	if !sleep(r.ctx, c.pace.Request) {
		return nil, r.ctx.Err()
	}
	var response *http.Response
	err = c.interceptor()(r.ctx, r.Request, func() (err error) {
		response, err = c.serve(r)
		return err
	})
	switch {
	case err == nil && response == nil:
		return nil, errors.New("the interceptor gave no error for a request that was not served")
	case err == nil:
		response.Request = req
		return response, nil
	case response != nil:
		response.Body.Close()
	}
	return replyWithError(req, err)
}

func (c *Cluster) serve(r *request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.receive(r); err != nil {
		return nil, err
	}
	old := c.store.get(r.kind, r.Namespace, r.Name)
	switch {
	case r.query.Has("dryRun"):
		return nil, errNoDryRun
	case r.Verb == "list":
		return c.list(r)
	case r.Verb == "watch":
		return c.watch(r)
	case r.Verb == "deletecollection":
		return c.deleteAll(r, c.store.list(r.kind, r.selected)...)
	case r.Verb == "create" && r.Object != nil:
		created, err := c.store.create(r.Object.DeepCopyObject().(Object))
		return r.answer(http.StatusCreated, created, err)
	case old == nil && r.contentType != string(types.ApplyPatchType):
		return nil, apierrors.NewNotFound(r.kind.resource.GroupResource(), r.Name)
	case r.String() == "get pods/log":
		return c.controllers.logs.serve(old.(*corev1.Pod), r.query)
	case r.subresource != "" && r.subresource != "status":
	case r.Verb == "get":
		return r.answer(http.StatusOK, old, nil)
	case r.Verb == "update":
		updated, err := c.store.update(r.Object.DeepCopyObject().(Object), r.subresource)
		return r.answer(http.StatusOK, updated, err)
	case r.Verb == "patch":
		patched, err := r.patch(old)
		if err == nil {
			patched, err = c.store.update(patched, r.subresource)
		}
		return r.answer(http.StatusOK, patched, err)
	case r.Verb == "delete":
		return c.deleteAll(r, old)
	}
	return nil, apierrors.NewMethodNotSupported(r.kind.resource.GroupResource(), r.String())
}

func (r *request) answer(code int, o Object, err error) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	return reply(r.format, code, o)
}

// list ignores a limit, as a server may.
func (c *Cluster) list(r *request) (*http.Response, error) {
	var items []runtime.Object
	for _, o := range c.store.list(r.kind, r.selected) {
		items = append(items, o)
	}
	list := r.kind.newList()
	if err := meta.SetList(list, items); err != nil {
		return nil, err
	}
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(c.store.version))
	return reply(r.format, http.StatusOK, list)
}

func (c *Cluster) deleteAll(r *request, objects ...Object) (*http.Response, error) {
	var options metav1.DeleteOptions
	if len(r.body) > 0 {
		if err := decodeInto(r.body, &options); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	if len(options.DryRun) > 0 {
		return nil, errNoDryRun
	}
	for _, o := range objects {
		if err := c.store.delete(o, options); err != nil {
			return nil, err
		}
	}
	return replyWithStatus(r.format, metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusOK})
}

// patch returns a copy of old with the request's patch applied.
func (r *request) patch(old Object) (Object, error) {
	data, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	switch types.PatchType(r.contentType) {
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, r.body)
	case types.StrategicMergePatchType:
		data, err = strategicpatch.StrategicMergePatch(data, r.body, old)
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(r.body); err == nil {
			data, err = operations.Apply(data)
		}
	default:
		return nil, statusError(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"the cluster in memory takes no patch of type "+r.contentType+"; use Attach and a real API server")
	}
	patched := r.kind.newObject()
	if err == nil {
		err = decodeInto(data, patched)
	}
	if err != nil {
		return nil, statusError(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, err.Error())
	}
	return patched, nil
}
