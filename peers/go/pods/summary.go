package main

import (
	"hash/fnv"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A summary is what every contender's store must agree with.
type summary struct {
	Pods int `json:"pods"`
	// The sum of a hash for each Pod, as the contenders compute it.
	Digest uint32 `json:"digest"`
	// How many Pods the last command wrote.
	Written int `json:"written"`
	// The resourceVersion of the last write.
	Version int `json:"version"`
}

func (s *summary) add(pod *corev1.Pod) {
	text := []byte(pod.Namespace + pod.Name + string(pod.UID) + pod.ResourceVersion)
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		text = append(text, pod.Labels[key]...)
	}
	hash := fnv.New32a()
	hash.Write(append(text, pod.Spec.NodeName+string(pod.Status.Phase)...))
	s.Pods++
	s.Digest += hash.Sum32()
}

func (s *summary) merge(other summary) {
	s.Pods, s.Digest = s.Pods+other.Pods, s.Digest+other.Digest
}
