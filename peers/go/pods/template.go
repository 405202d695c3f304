package main

// What a team writes: the template of a workload's Pods.

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const nameLabel = "app.kubernetes.io/name"

func (w workload) template(d dice) corev1.PodTemplateSpec {
	tag := oneOf(d, "v"+d.version(), d.version()+"-"+d.hex(8), "sha-"+d.hex(40))
	spec := corev1.PodSpec{
		ServiceAccountName: w.name, DeprecatedServiceAccount: w.name, SchedulerName: corev1.DefaultSchedulerName,
		RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst,
		TerminationGracePeriodSeconds: new(oneOf[int64](d, 30, 30, 30, 60, 120)), SecurityContext: &corev1.PodSecurityContext{},
	}
	if w.kind == cronJob || w.kind == pipeline {
		spec.RestartPolicy = corev1.RestartPolicyNever
	}
	if d.percent(50) {
		spec.SecurityContext.FSGroup = new(oneOf[int64](d, 1000, 2000, 65534))
		spec.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	if d.percent(25) {
		spec.ImagePullSecrets = []corev1.LocalObjectReference{named(w.team.name + "-registry")}
	}
	w.addApplication(d, &spec, tag)
	for range oneOf(d, 0, 0, 0, 0, 0, 1, 1, 2) {
		w.addHelper(d, &spec)
	}
	w.place(d, &spec)
	return corev1.PodTemplateSpec{ObjectMeta: w.describe(d, tag), Spec: spec}
}

func (w workload) describe(d dice, tag string) metav1.ObjectMeta {
	labels := map[string]string{nameLabel: w.name, "example.net/owner": w.team.name}
	notes := map[string]string{}
	if d.percent(55) {
		labels["app.kubernetes.io/instance"], labels["app.kubernetes.io/version"] = w.name, tag
		labels["app.kubernetes.io/managed-by"], labels["helm.sh/chart"] = "Helm", d.noun()+"-"+d.version()
		for range d.within(1, 2) {
			notes["checksum/"+oneOf(d, "configmap", "secrets", "values")] = d.hex(64)
		}
	}
	for range d.IntN(4) {
		labels[oneOf(d, "", "example.net/")+d.noun()] = oneOf(d, d.noun(), d.noun(), strconv.Itoa(d.IntN(10_000)))
	}
	if d.percent(45) {
		notes["prometheus.io/scrape"], notes["prometheus.io/port"] = "true", fmt.Sprint(d.port())
	}
	if d.percent(20) {
		notes["kubectl.kubernetes.io/restartedAt"] = d.past().Format(time.RFC3339)
	}
	if d.percent(15) {
		notes["example.net/built-from"] = fmt.Sprintf("https://git.example.net/%s/%s/commit/%s", w.team.name, w.name, d.hex(40))
	}
	if d.percent(9) {
		settings := map[string]string{}
		for _, variable := range d.variables(d.mostlySmall(5, 100), w.name) {
			settings[strings.ToLower(variable.Name)] = variable.Value
		}
		notes["agent.example.net/"+d.noun()] = string(must(json.Marshal(settings)))
	}
	return metav1.ObjectMeta{Labels: labels, Annotations: notes}
}

func (w workload) addApplication(d dice, spec *corev1.PodSpec, tag string) {
	app := newContainer(oneOf(d, w.name, "main", d.noun()), w.team.registry+"/"+w.team.name+"/"+w.name+":"+tag)
	app.Env = append(d.variables(d.mostlySmall(2, 48), w.name), w.team.env...)
	if d.percent(60) {
		app.Env = append(app.Env, fromField("POD_NAME", "metadata.name"))
	}
	if d.percent(20) {
		options := fmt.Sprintf("-XX:MaxRAMPercentage=%d -XX:+Use%sGC -D%s.%s=%s", d.within(50, 85), oneOf(d, "G1", "Z"), d.noun(), d.noun(), d.noun())
		app.Env = append(app.Env, corev1.EnvVar{Name: "JAVA_TOOL_OPTIONS", Value: options})
	}
	app.Args, app.Resources = d.flags(oneOf(d, 0, 0, 1, 2, d.within(3, 12))), d.resources()
	if spec.RestartPolicy == corev1.RestartPolicyAlways {
		port := corev1.ContainerPort{Name: oneOf(d, "http", "web", "grpc"), ContainerPort: d.port(), Protocol: corev1.ProtocolTCP}
		app.Ports = []corev1.ContainerPort{port}
		if d.percent(85) {
			app.ReadinessProbe = d.probe(port, "/readyz", "/-/ready", "/status", "/"+d.noun()+"/health")
			app.LivenessProbe = d.probe(port, "/livez", "/-/healthy", "/status", "/internal/alive")
		}
	}
	if d.percent(50) {
		app.SecurityContext = unprivileged(oneOf[int64](d, 1000, 10001, 65534))
	}
	w.addVolumes(d, spec, &app, oneOf(d, 0, 1, 1, 2, 3, 4))
	if w.kind == daemonSet {
		for _, path := range []string{"/var/log", "/run", "/sys/fs", "/etc/cni", "/lib/modules"}[d.IntN(4):] {
			host := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectory)}}
			attach(spec, &app, "host"+strings.ReplaceAll(path, "/", "-"), "/rootfs"+path, host)
		}
	}
	spec.Containers = append(spec.Containers, app)

	if d.percent(15) {
		setup := newContainer("prepare-"+d.noun(), app.Image)
		script := fmt.Sprintf("set -e\n/app/bin/wait-for %s:%d\nexec /app/bin/%s upgrade\n", d.noun(), d.port(), d.noun())
		setup.Command, setup.Env, setup.Resources = []string{"/bin/sh", "-c", script}, app.Env, app.Resources
		spec.InitContainers = append(spec.InitContainers, setup)
	}
}

func (w workload) addHelper(d dice, spec *corev1.PodSpec) {
	tool := oneOf(d, "log-shipper", "sql-proxy", "config-reloader", "metrics-bridge", "oauth-gate", "cache")
	helper := newContainer(fmt.Sprint(tool, "-", len(spec.Containers)), fmt.Sprintf("docker.io/example/%s:%d.%d", tool, d.IntN(3), d.IntN(6)))
	helper.Env, helper.Args = d.variables(d.mostlySmall(1, 10), w.name), d.flags(d.IntN(5))
	helper.Resources = d.resources()
	if d.percent(50) {
		helper.SecurityContext = unprivileged(65534)
	}
	w.addVolumes(d, spec, &helper, d.IntN(3))
	spec.Containers = append(spec.Containers, helper)
}

func (w workload) addVolumes(d dice, spec *corev1.PodSpec, to *corev1.Container, count int) {
	for range count {
		name := fmt.Sprint(d.noun(), "-", len(spec.Volumes))
		attach(spec, to, name, oneOf(d, "/etc/", "/app/", "/mnt/")+name, d.volumeSource(w.name+"-"+name))
	}
}

func (w workload) place(d dice, spec *corev1.PodSpec) {
	if w.kind == daemonSet {
		for _, taint := range []string{corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable} {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		}
		return
	}
	siblings := &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: w.name}}
	if d.percent(35) {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			LabelSelector: siblings, MaxSkew: int32(d.within(1, 3)), TopologyKey: oneOf(d, corev1.LabelTopologyZone, corev1.LabelHostname),
			WhenUnsatisfiable: oneOf(d, corev1.ScheduleAnyway, corev1.DoNotSchedule),
		}}
	}
	if d.percent(25) {
		apart := []corev1.PodAffinityTerm{{LabelSelector: siblings, TopologyKey: corev1.LabelHostname}}
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart}}
	}
	if d.percent(40) {
		pool := oneOf(d, w.team.name, "spot", "highmem")
		spec.NodeSelector = map[string]string{"example.net/node-pool": pool}
		spec.Tolerations = []corev1.Toleration{{Key: "example.net/reserved", Operator: corev1.TolerationOpEqual, Value: pool, Effect: corev1.TaintEffectNoSchedule}}
	}
}
