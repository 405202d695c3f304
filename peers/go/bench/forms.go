package main

// The two forms in which client-go can hold Pods.

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

type form struct {
	example runtime.Object
	connect func(*rest.Config) *cache.ListWatch
	// What the index goes by, and what the subscriber reads.
	node, state func(object any) string
}

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

var forms = map[string]form{
	"pods": {
		example: &corev1.Pod{},
		connect: func(config *rest.Config) *cache.ListWatch { return listWatch(typed.NewForConfigOrDie(config).Pods("")) },
		node:    func(object any) string { return object.(*corev1.Pod).Spec.NodeName },
		state:   func(object any) string { return string(object.(*corev1.Pod).Status.Phase) },
	},
	// This client reads no protobuf.
	"dynamic": {
		example: &unstructured.Unstructured{},
		connect: func(config *rest.Config) *cache.ListWatch {
			return listWatch(dynamic.NewForConfigOrDie(config).Resource(podResource))
		},
		node:  func(object any) string { return nested(object, "spec", "nodeName") },
		state: func(object any) string { return nested(object, "status", "phase") },
	},
}

func nested(object any, path ...string) string {
	text, _, err := unstructured.NestedString(object.(*unstructured.Unstructured).Object, path...)
	must(err)
	return text
}

type client[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatch[List runtime.Object](c client[List]) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.List(ctx, options)
		},
		WatchFuncWithContext: c.Watch,
	}
}
