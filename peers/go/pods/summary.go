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
	// Sums of a hash for each Pod, as the contenders compute them from whole Pods and from their metadata.
	Digest         uint32 `json:"digest"`
	MetadataDigest uint32 `json:"metadata_digest"`
	// How many Pods the last command wrote, and how many ReplicaSets own one of those.
	Written int `json:"written"`
	Owners  int `json:"owners"`
	// The resourceVersion of the last write.
	Version int `json:"version"`
}

func (s *summary) add(pod *corev1.Pod) {
	text := []byte(pod.Namespace + pod.Name + string(pod.UID) + pod.ResourceVersion)
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		text = append(text, pod.Labels[key]...)
	}
	hash := func(indexed, read string) uint32 {
		state := fnv.New32a()
		state.Write(append(text, indexed+read...))
		return state.Sum32()
	}
	s.Pods++
	s.Digest += hash(pod.Spec.NodeName, string(pod.Status.Phase))
	s.MetadataDigest += hash(pod.Namespace, pod.Name)
}

func (s *summary) merge(other summary) {
	s.Pods, s.Digest, s.MetadataDigest = s.Pods+other.Pods, s.Digest+other.Digest, s.MetadataDigest+other.MetadataDigest
}
