//go:build linux

// Package leases keeps a fleet's members as Leases in one namespace of Kubernetes.
package leases

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/waxvm/waxvm/host/internal/fleet"
	"github.com/waxvm/waxvm/proto/errkind"
)

const (
	namePrefix = "waxvm-"
	// key is that of the label on a member's Lease, and of the annotation that describes the member in JSON.
	key = "waxvm-member"
)

// Leases implements [fleet.Registry]. It is not safe for concurrent use.
type Leases struct {
	client    *rest.RESTClient
	namespace string
	versions  map[string]string // the resource version of each Lease, as it was last seen, by name
}

var _ fleet.Registry = (*Leases)(nil)

// Open finds the API server and the namespace as kubectl would, or else as a pod does. It sends no request.
func Open() (*Leases, error) {
	settings := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	config, err := settings.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errkind.Invalid.Errorf("a fleet needs Kubernetes; run the daemon in a pod, or name a kubeconfig in KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	l := &Leases{versions: map[string]string{}}
	if l.namespace, _, err = settings.Namespace(); err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	// The generated client would register the types of every API, in each start of the command line.
	scheme := runtime.NewScheme()
	if err := coordination.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/apis", &coordination.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.QPS = "waxvm", -1 // the fleet paces itself
	l.client, err = rest.RESTClientFor(config)
	return l, err
}

func (l *Leases) at(request *rest.Request) *rest.Request {
	return request.Namespace(l.namespace).Resource("leases")
}

// Renew implements [fleet.Registry].
func (l *Leases) Renew(ctx context.Context, member fleet.Member) error {
	description, err := json.Marshal(member)
	if err != nil {
		return err
	}
	name := namePrefix + member.ID
	lease := &coordination.Lease{
		ObjectMeta: meta.ObjectMeta{
			Name: name, ResourceVersion: l.versions[name],
			Labels: map[string]string{key: "true"}, Annotations: map[string]string{key: string(description)},
		},
		Spec: coordination.LeaseSpec{
			HolderIdentity: &member.Name, LeaseDurationSeconds: new(int32(fleet.LeaseDuration / time.Second)), RenewTime: new(meta.NowMicro()),
		},
	}
	// If the answer to an earlier attempt was lost, this one conflicts. The next List then brings the version up to date.
	request := l.at(l.client.Put()).Name(name)
	if lease.ResourceVersion == "" {
		request = l.at(l.client.Post())
	}
	if err := request.Body(lease).Do(ctx).Into(lease); err != nil {
		return l.explain(err)
	}
	l.versions[name] = lease.ResourceVersion
	return nil
}

// List implements [fleet.Registry].
func (l *Leases) List(ctx context.Context) (leases []fleet.Lease, _ error) {
	var list coordination.LeaseList
	if err := l.at(l.client.Get()).Param("labelSelector", key).Do(ctx).Into(&list); err != nil {
		return nil, l.explain(err)
	}
	clear(l.versions)
	for _, item := range list.Items {
		l.versions[item.Name] = item.ResourceVersion
		var lease fleet.Lease
		if json.Unmarshal([]byte(item.Annotations[key]), &lease.Member) == nil && item.Name == namePrefix+lease.ID && item.Spec.RenewTime != nil {
			lease.Renewed = item.Spec.RenewTime.Time
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

// Delete implements [fleet.Registry].
func (l *Leases) Delete(ctx context.Context, id string) error {
	if err := l.at(l.client.Delete()).Name(namePrefix + id).Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return l.explain(err)
	}
	return nil
}

// explain gives the kind Permission to an error that no retry can cure.
func (l *Leases) explain(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return errkind.Permission.Errorf("%v; the daemon must be allowed to create, list, update and delete Leases in the namespace %s", err, l.namespace)
	}
	return err
}
