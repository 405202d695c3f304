package main

// What the scheduler, the network plugin and the kubelet write.

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (w workload) start(d dice, pod *corev1.Pod, host node) {
	address := fmt.Sprintf("100.%d.%d.%d", d.within(64, 127), d.IntN(256), d.within(2, 254))
	pod.Spec.NodeName = host.name
	pod.Annotations["network.example.net/sandbox"] = d.hex(64)
	pod.Annotations["network.example.net/address"], pod.Annotations["network.example.net/addresses"] = address+"/32", address+"/32"
	if w.team.secondNetwork {
		pod.Annotations["network.example.net/interfaces"] = fmt.Sprintf(
			`[{"name":"default","interface":"eth0","ips":[%q],"mac":"%s","default":true,"dns":{},"gateway":["169.254.1.1"]}]`,
			address, strings.Join([]string{d.hex(2), d.hex(2), d.hex(2), d.hex(2), d.hex(2), d.hex(2)}, ":"))
	}

	scheduled := pod.CreationTimestamp
	sandboxed := d.after(scheduled, 4)
	started := d.after(sandboxed, 20)
	settled := d.after(started, 120)
	finished := pod.Spec.RestartPolicy == corev1.RestartPolicyNever && d.percent(75)
	condition := func(name corev1.PodConditionType, since metav1.Time) corev1.PodCondition {
		if finished && since == settled {
			return corev1.PodCondition{Type: name, ObservedGeneration: 1, LastTransitionTime: since, Status: corev1.ConditionFalse, Reason: "PodCompleted"}
		}
		return corev1.PodCondition{Type: name, ObservedGeneration: 1, LastTransitionTime: since, Status: corev1.ConditionTrue}
	}
	pod.Status = corev1.PodStatus{
		ObservedGeneration: 1, Phase: corev1.PodRunning, QOSClass: corev1.PodQOSBurstable, StartTime: &scheduled,
		HostIP: host.address, HostIPs: []corev1.HostIP{{IP: host.address}}, PodIP: address, PodIPs: []corev1.PodIP{{IP: address}},
		Conditions: []corev1.PodCondition{
			condition(corev1.PodReadyToStartContainers, sandboxed), condition(corev1.PodInitialized, started),
			condition(corev1.PodReady, settled), condition(corev1.ContainersReady, settled), condition(corev1.PodScheduled, scheduled),
		},
	}
	if finished {
		pod.Status.Phase = corev1.PodSucceeded
	}
	for at := range pod.Spec.InitContainers {
		status := running(d, &pod.Spec.InitContainers[at], sandboxed)
		complete(&status, started)
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, status)
	}
	for at := range pod.Spec.Containers {
		status := running(d, &pod.Spec.Containers[at], started)
		if finished {
			complete(&status, settled)
		} else if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && d.percent(7) {
			crash(d, &status, d.after(settled, 3000))
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	pod.ManagedFields = append(pod.ManagedFields, kubeletFields())
	pod.ManagedFields[0].Time, pod.ManagedFields[1].Time = &scheduled, &settled
}

func containerID(d dice) string { return "containerd://" + d.hex(64) }

func running(d dice, container *corev1.Container, since metav1.Time) corev1.ContainerStatus {
	repository, _, _ := strings.Cut(container.Image, ":")
	digest, user := sha256.Sum256([]byte(container.Image)), int64(0)
	if security := container.SecurityContext; security != nil && security.RunAsUser != nil {
		user = *security.RunAsUser
	}
	status := corev1.ContainerStatus{
		Name: container.Name, Image: container.Image, ImageID: repository + "@sha256:" + hex.EncodeToString(digest[:]),
		ContainerID: containerID(d), Ready: true, Started: new(true),
		State:     corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: since}},
		Resources: &container.Resources, AllocatedResources: container.Resources.Requests,
		User: &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: user, GID: user, SupplementalGroups: []int64{user}}},
	}
	status.VolumeMounts = make([]corev1.VolumeMountStatus, len(container.VolumeMounts))
	for at, mount := range container.VolumeMounts {
		status.VolumeMounts[at] = corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.ReadOnly {
			status.VolumeMounts[at].RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
	}
	return status
}

func ended(status *corev1.ContainerStatus, when metav1.Time, code int32, reason string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ContainerID: status.ContainerID, StartedAt: status.State.Running.StartedAt, FinishedAt: when, ExitCode: code, Reason: reason,
	}}
}

func complete(status *corev1.ContainerStatus, when metav1.Time) {
	status.State, status.Ready, status.Started = ended(status, when, 0, "Completed"), false, new(false)
}

// crash replaces a running container with a new one.
func crash(d dice, status *corev1.ContainerStatus, when metav1.Time) {
	status.LastTerminationState = oneOf(d, ended(status, when, 137, "OOMKilled"), ended(status, when, int32(d.within(1, 2)), "Error"))
	status.State.Running = &corev1.ContainerStateRunning{StartedAt: d.after(when, 10)}
	status.ContainerID, status.RestartCount = containerID(d), status.RestartCount+1
}

// restart is the benchmark's status update: a running Pod's first container has crashed, and is ready again.
func restart(d dice, pod *corev1.Pod, when metav1.Time) {
	crash(d, &pod.Status.ContainerStatuses[0], when)
	ready := d.after(pod.Status.ContainerStatuses[0].State.Running.StartedAt, 30)
	for at := range pod.Status.Conditions {
		if condition := &pod.Status.Conditions[at]; condition.Type == corev1.PodReady || condition.Type == corev1.ContainersReady {
			condition.LastTransitionTime = ready
		}
	}
	pod.ManagedFields[1].Time = &ready
}

// The kubelet owns the same fields of every Pod.
var kubeletFields = sync.OnceValue(func() metav1.ManagedFieldsEntry {
	status := corev1.PodStatus{
		ObservedGeneration: 1, Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: present}, HostIP: "-", PodIP: "-",
		ContainerStatuses: make([]corev1.ContainerStatus, 1),
	}
	for _, name := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodInitialized, corev1.PodReadyToStartContainers, corev1.PodScheduled, corev1.PodReady} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: name, Status: corev1.ConditionTrue, ObservedGeneration: 1, LastProbeTime: *status.StartTime, LastTransitionTime: *status.StartTime,
		})
	}
	entry := managedBy("kubelet", "v1", &corev1.Pod{Status: status})
	entry.Subresource = "status"
	return entry
})
