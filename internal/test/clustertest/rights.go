//go:build cluster

package clustertest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// Grant gives a user rights such as "get pods/log" in a namespace, or across
// the cluster if that is empty, and waits until the API server honours them.
func (c *Cluster) Grant(t testing.TB, user, namespace string, rights ...string) {
	t.Helper()
	ctx, rbac := context.Background(), c.RbacV1()
	meta := metav1.ObjectMeta{Name: user + "-" + rand.String(8)}
	role := &rbacv1.ClusterRole{ObjectMeta: meta}
	var checks []authorizationv1.ResourceAttributes
	for _, right := range rights {
		verb, resource, _ := strings.Cut(right, " ")
		check := authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: map[string]string{"jobs": "batch"}[resource]}
		check.Resource, check.Subresource, _ = strings.Cut(resource, "/")
		checks = append(checks, check)
		role.Rules = append(role.Rules, rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{check.Group}, Resources: []string{resource}})
	}
	var options metav1.CreateOptions
	_, err := rbac.ClusterRoles().Create(ctx, role, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rbac.ClusterRoles().Delete(ctx, meta.Name, metav1.DeleteOptions{})) })

	subjects, ref := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}, rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, options)
		t.Cleanup(func() { assert.NoError(t, rbac.ClusterRoleBindings().Delete(ctx, meta.Name, metav1.DeleteOptions{})) })
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}, options)
	}
	require.NoError(t, err)

	for _, check := range checks {
		Eventually(t, Patience, func() error {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &check}}
			review, err := c.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, options)
			if err == nil && !review.Status.Allowed {
				err = fmt.Errorf("%s may not yet %s %s", user, check.Verb, check.Resource)
			}
			return err
		})
	}
}
