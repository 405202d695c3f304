package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// WebApp is a Deployment, and a Service on its port 80. The example prints its schema.
type WebApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   WebAppSpec   `json:"spec"`
	Status WebAppStatus `json:"status,omitzero"`
}

type WebAppSpec struct {
	Image      string `json:"image"`
	Replicas   int32  `json:"replicas"`
	SecretName string `json:"secretName,omitempty"`
}

type WebAppStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

type WebAppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []WebApp `json:"items"`
}

func (a *WebApp) DeepCopyInto(out *WebApp) {
	*out = *a
	a.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(a.Status.Conditions)
}

func (a *WebApp) DeepCopy() *WebApp {
	out := &WebApp{}
	a.DeepCopyInto(out)
	return out
}

func (a *WebApp) DeepCopyObject() runtime.Object { return a.DeepCopy() }

func (l *WebAppList) DeepCopyObject() runtime.Object {
	out := WebAppList{TypeMeta: l.TypeMeta, Items: make([]WebApp, len(l.Items))}
	l.ListMeta.DeepCopyInto(&out.ListMeta)
	for i := range l.Items {
		l.Items[i].DeepCopyInto(&out.Items[i])
	}
	return &out
}

func addWebApps(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &WebApp{}, &WebAppList{})
	metav1.AddToGroupVersion(scheme, version)
}
