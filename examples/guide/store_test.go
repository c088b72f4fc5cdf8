//go:build go1.25

package guide_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

// maxReport keeps a record, whose report is in base64, within a ConfigMap's 1 MiB.
const maxReport = 700 << 10

// record is all that is stored of one key.
type record struct {
	Key            string
	Report         []byte
	ReportRevision string
	ReportTime     time.Time
	Failures       failures
	Attempts       int
	LastJob        types.UID
}

type failures struct {
	Revision string
	Count    int
	GivenUp  bool
	Due      time.Time
}

// store keeps each record in a ConfigMap.
type store struct {
	configMaps corev1client.ConfigMapInterface
}

// nameOf is needed because a key is any text.
func nameOf(key string) string { return fmt.Sprintf("sbom-%x", sha256.Sum256([]byte(key))) }

// read returns an empty record, and a ConfigMap with no resource version, for a key that has none.
func (s store) read(ctx context.Context, key string) (*corev1.ConfigMap, record, error) {
	r := record{Key: key}
	cm, err := s.configMaps.Get(ctx, nameOf(key), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: nameOf(key)}}, r, nil
	}
	if err == nil {
		err = json.Unmarshal([]byte(cm.Data["record"]), &r)
	}
	return cm, r, err
}

func (s store) get(ctx context.Context, key string) (record, error) {
	_, r, err := s.read(ctx, key)
	return r, err
}

// update writes only a change, and starts again if another hook of the key wrote first.
func (s store) update(ctx context.Context, key string, change func(*record)) error {
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultRetry, lostRace, func() error {
		cm, r, err := s.read(ctx, key)
		if err != nil {
			return err
		}
		change(&r)
		data, err := json.Marshal(r)
		if err != nil || string(data) == cm.Data["record"] {
			return err
		}
		cm.Data = map[string]string{"record": string(data)}
		if cm.ResourceVersion == "" {
			_, err = s.configMaps.Create(ctx, cm, metav1.CreateOptions{})
		} else {
			_, err = s.configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		}
		return err
	})
}

func (s store) delete(ctx context.Context, key string) error {
	if err := s.configMaps.Delete(ctx, nameOf(key), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
