package main

// The parts of a container, each with the defaults that the API server fills in.

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func newContainer(name, image string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
		TerminationMessagePath: corev1.TerminationMessagePathDefault, TerminationMessagePolicy: corev1.TerminationMessageReadFile,
	}
}

func named(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }

func podField(path string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: podField(path)}}
}

func (d dice) variables(count int, app string) []corev1.EnvVar {
	env := make([]corev1.EnvVar, count)
	for at := range env {
		env[at] = d.variable(app)
	}
	return env
}

func (d dice) variable(app string) corev1.EnvVar {
	subject := d.noun()
	if d.percent(75) {
		subject += "_" + d.noun()
	}
	plain := func(value string, endings ...string) corev1.EnvVar {
		return corev1.EnvVar{Name: strings.ToUpper(subject) + "_" + oneOf(d, endings...), Value: value}
	}
	switch d.IntN(12) {
	case 0, 1:
		address := fmt.Sprintf("%s://%s-%s.%s.svc:%d", oneOf(d, "http", "https", "grpc"), d.noun(), oneOf(d, roles...), d.noun(), d.port())
		return plain(address+oneOf(d, "", "/v1", "/api/"+d.noun()), "ADDR", "BASE_URL", "UPSTREAM")
	case 2:
		host := fmt.Sprintf("%s-%s.%s.db.example.net", d.noun(), d.generated(6), oneOf(d, "eu", "us"))
		return plain(oneOf(d, "postgres://", "redis://", "amqps://")+host+"/"+d.noun(), "DSN", "URI")
	case 3:
		variable := plain("", "PASSWORD", "SECRET", "TOKEN")
		key := &corev1.SecretKeySelector{LocalObjectReference: named(oneOf(d, app, d.noun()+"-credentials")), Key: d.noun()}
		variable.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: key}
		return variable
	case 4:
		return plain(oneOf(d, string(d.uid()), d.hex(d.within(10, 32))), "CLIENT_ID", "PROJECT", "TENANT")
	case 5, 6:
		return plain(d.noun()+oneOf(d, ".", "-", "_")+d.noun()+"."+d.generated(3), "QUEUE", "TABLE", "GROUP", "PREFIX")
	case 7:
		return plain(oneOf(d, "true", "false", "1", "off"), "ACTIVE", "DEBUG", "DRY_RUN")
	case 8:
		return plain(strconv.Itoa(d.mostlySmall(1, 900))+oneOf(d, "ms", "s", "m"), "DEADLINE", "INTERVAL", "MAX_AGE")
	default:
		return plain(strconv.Itoa(d.mostlySmall(1, 100_000)), "LIMIT", "BATCH_SIZE", "WORKERS", "THRESHOLD")
	}
}

func (d dice) port() int32 {
	return int32(oneOf(d, 8080, 8080, 5000, 9000, 50051, d.within(2000, 9999)))
}

func (d dice) flags(count int) (flags []string) {
	for range count {
		flags = append(flags, "--"+d.noun()+"."+d.noun()+"="+oneOf(d, d.noun(), strconv.Itoa(d.mostlySmall(1, 5000))))
	}
	return flags
}

func resources(millicores, mebibytes int) corev1.ResourceRequirements {
	memory := func(amount int) resource.Quantity { return *resource.NewQuantity(int64(amount)<<20, resource.BinarySI) }
	cpu := *resource.NewMilliQuantity(int64(millicores), resource.DecimalSI)
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory(mebibytes)},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: memory(mebibytes * 3 / 2)},
	}
}

func (d dice) resources() corev1.ResourceRequirements {
	needs := resources(5*d.mostlySmall(1, 800), 16*d.mostlySmall(2, 500))
	if d.percent(25) {
		needs.Limits[corev1.ResourceCPU] = *resource.NewQuantity(int64(d.within(4, 8)), resource.DecimalSI)
	}
	return needs
}

func httpProbe(path string, port intstr.IntOrString, period int) *corev1.Probe {
	probe := &corev1.Probe{PeriodSeconds: int32(period), TimeoutSeconds: 1, SuccessThreshold: 1, FailureThreshold: 3}
	probe.HTTPGet = &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTP, Port: port, Path: path}
	return probe
}

func (d dice) probe(port corev1.ContainerPort, paths ...string) *corev1.Probe {
	target := oneOf(d, intstr.FromString(port.Name), intstr.FromInt32(port.ContainerPort))
	probe := httpProbe(oneOf(d, paths...), target, d.within(3, 30))
	probe.InitialDelaySeconds, probe.TimeoutSeconds = int32(5*d.IntN(13)), int32(d.within(1, 5))
	if d.percent(15) {
		probe.ProbeHandler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: target}}
	}
	return probe
}

func unprivileged(user int64) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: &user, RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

const fileMode int32 = 0o644

func (d dice) volumeSource(name string) corev1.VolumeSource {
	switch d.IntN(3) {
	case 0:
		return corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name, DefaultMode: new(fileMode)}}
	case 1:
		// Kustomize names a ConfigMap after its content.
		reference := named(name + oneOf(d, "", "-"+d.generated(10)))
		return corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: reference, DefaultMode: new(fileMode)}}
	default:
		return scratch()
	}
}

func scratch() corev1.VolumeSource {
	return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
}

// attach adds a volume to a Pod, and mounts it in one of its containers.
func attach(spec *corev1.PodSpec, to *corev1.Container, name, path string, source corev1.VolumeSource) {
	readOnly := source.Secret != nil || source.ConfigMap != nil || source.Projected != nil
	to.VolumeMounts = append(to.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: readOnly})
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
}
