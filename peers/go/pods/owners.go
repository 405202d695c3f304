package main

// What the controllers make of a template.

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const controllerManager = "kube-controller-manager"

// pods gives the same Pods at every call, in the order of their names.
func (w workload) pods() []*corev1.Pod {
	d := newDice(w.seed, 0)
	template := w.template(d)
	var pods []*corev1.Pod
	switch w.kind {
	case deployment:
		pods = w.replicas(d, w.model(d, template, w.replicaSetOf(d, &template)), w.size, nil)
	case daemonSet:
		template.Labels["controller-revision-hash"], template.Labels["pod-template-generation"] = d.generated(10), strconv.Itoa(d.within(1, 40))
		pods = w.replicas(d, w.model(d, template, owner(d, "apps/v1", "DaemonSet", w.name)), w.size, pinToNode)
	case statefulSet:
		template.Labels["controller-revision-hash"] = w.name + "-" + d.generated(10)
		pods = w.replicas(d, w.model(d, template, owner(d, "apps/v1", "StatefulSet", w.name)), w.size, w.giveOrdinal)
	case cronJob:
		pods = w.jobs(d, template)
	case pipeline:
		pods = w.replicas(d, w.model(d, template, nil), w.size, func(pod *corev1.Pod, _ int, _ node) { w.giveTask(d, pod) })
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

func owner(d dice, apiVersion, kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: d.uid(), Controller: new(true), BlockOwnerDeletion: new(true)}}
}

func (w workload) replicaSetOf(d dice, template *corev1.PodTemplateSpec) []metav1.OwnerReference {
	hash := d.generated(d.within(9, 10))
	template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	return owner(d, "apps/v1", "ReplicaSet", w.name+"-"+hash)
}

// model is what all Pods of one owner have in common.
func (w workload) model(d dice, template corev1.PodTemplateSpec, owners []metav1.OwnerReference) *corev1.Pod {
	pod := fork(&corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
	manager := "pipeline-runner"
	if owners != nil {
		pod.OwnerReferences, pod.GenerateName, manager = owners, owners[0].Name+"-", controllerManager
	}
	pod.ManagedFields = []metav1.ManagedFieldsEntry{managedBy(manager, "v1", pod)}
	pod.Namespace, pod.Generation = w.team.namespace, 1
	w.admit(d, pod)
	return pod
}

// fork copies a Pod just deeply enough for the changes that this program makes. DeepCopy would double its time.
func fork(original *corev1.Pod) *corev1.Pod {
	pod := *original
	pod.Labels, pod.Annotations, pod.ManagedFields = maps.Clone(pod.Labels), maps.Clone(pod.Annotations), slices.Clone(pod.ManagedFields)
	pod.Spec.Volumes, pod.Spec.Tolerations = slices.Clip(pod.Spec.Volumes), slices.Clip(pod.Spec.Tolerations)
	for _, containers := range []*[]corev1.Container{&pod.Spec.InitContainers, &pod.Spec.Containers} {
		*containers = slices.Clone(*containers)
		for at := range *containers {
			container := &(*containers)[at]
			container.Env, container.VolumeMounts = slices.Clip(container.Env), slices.Clip(container.VolumeMounts)
		}
	}
	return &pod
}

func (w workload) replicas(d dice, model *corev1.Pod, count int, adapt func(*corev1.Pod, int, node)) []*corev1.Pod {
	pods, taken := make([]*corev1.Pod, count), map[string]bool{"": true}
	for number := range pods {
		pod, host := fork(model), oneOf(d, w.cluster.nodes...)
		if w.kind == daemonSet {
			host = w.cluster.nodes[number]
		}
		for taken[pod.Name] {
			pod.Name = pod.GenerateName + d.generated(5)
		}
		taken[pod.Name] = true
		if adapt != nil {
			adapt(pod, number, host)
		}
		pod.UID, pod.CreationTimestamp, pod.ResourceVersion = d.uid(), d.past(), strconv.Itoa(d.within(firstVersion, listVersion-1))
		mountAPIAccess(d, &pod.Spec)
		w.start(d, pod, host)
		pods[number] = pod
	}
	return pods
}

func pinToNode(pod *corev1.Pod, _ int, host node) {
	only := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{host.name}}
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{only}}}}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
}

func (w workload) giveOrdinal(pod *corev1.Pod, number int, _ node) {
	pod.Name = pod.GenerateName + strconv.Itoa(number)
	pod.Labels[appsv1.StatefulSetPodNameLabel], pod.Labels[appsv1.PodIndexLabel] = pod.Name, strconv.Itoa(number)
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, w.name+"-headless"
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "storage-" + pod.Name}}
	attach(&pod.Spec, &pod.Spec.Containers[0], "storage", "/var/lib/"+w.team.name, claim)
}

// jobs gives a CronJob's last few runs, of one Pod each, or else one run of many indexed Pods.
func (w workload) jobs(d dice, template corev1.PodTemplateSpec) (pods []*corev1.Pod) {
	runs, each := w.size, 1
	if w.size > 4 {
		runs, each = 1, w.size
	}
	minute, period := d.past().Unix()/60, oneOf[int64](d, 5, 15, 60, 1440)
	for run := range int64(runs) {
		job := owner(d, "batch/v1", "Job", fmt.Sprint(w.name, "-", minute+run*period))
		for label, value := range map[string]string{"job-name": job[0].Name, "controller-uid": string(job[0].UID)} {
			template.Labels[label], template.Labels["batch.kubernetes.io/"+label] = value, value
		}
		pods = append(pods, w.replicas(d, w.model(d, template, job), each, func(pod *corev1.Pod, number int, _ node) {
			if each > 1 {
				const label = "batch.kubernetes.io/job-completion-index"
				index, app := strconv.Itoa(number), &pod.Spec.Containers[0]
				pod.GenerateName += index + "-"
				pod.Name, pod.Spec.Hostname = pod.GenerateName+d.generated(5), job[0].Name+"-"+index
				pod.Labels[label], pod.Annotations[label] = index, index
				app.Env = append(app.Env, fromField("JOB_COMPLETION_INDEX", "metadata.labels['"+label+"']"))
			}
		})...)
	}
	return pods
}

// giveTask makes a pipeline's Pod unlike the others. The runner notes in an annotation what it asked for.
func (w workload) giveTask(d dice, pod *corev1.Pod) {
	app := &pod.Spec.Containers[0]
	pod.Name, pod.Labels["pipelines.example.net/run"] = w.name+"-"+d.noun()+"-"+d.hex(10), string(d.uid())
	app.Env = append(app.Env, d.variables(d.within(4, 16), w.name)...)
	pod.Annotations["pipelines.example.net/task"] = string(must(json.Marshal(pod.Spec)))
}
