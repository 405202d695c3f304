package main

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const (
	// As many as kube-informer has by default.
	workers     = 4
	finalizer   = "example.com/cleanup"
	secretIndex = "spec.secretName"
)

type reconciler struct {
	client.Client
	events events.EventRecorder
}

func (r *reconciler) setUp(ctx context.Context, manager ctrl.Manager) error {
	secretName := func(app client.Object) []string { return []string{app.(*WebApp).Spec.SecretName} }
	if err := manager.GetFieldIndexer().IndexField(ctx, &WebApp{}, secretIndex, secretName); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&WebApp{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1.Service{}).
		WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.usersOf)).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(r)
}

func (r *reconciler) usersOf(ctx context.Context, secret client.Object) (requests []ctrl.Request) {
	var apps WebAppList
	err := r.List(ctx, &apps, client.InNamespace(secret.GetNamespace()), client.MatchingFields{secretIndex: secret.GetName()})
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the users of a Secret")
	}
	for i := range apps.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&apps.Items[i])})
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	app := &WebApp{}
	if err := r.Get(ctx, request.NamespacedName, app); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := r.reconcile(ctx, app)
	if isStale(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	return ctrl.Result{}, err
}

// isStale says whether a write failed only because the cache was behind.
func isStale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (r *reconciler) reconcile(ctx context.Context, app *WebApp) error {
	if app.DeletionTimestamp != nil {
		if !controllerutil.RemoveFinalizer(app, finalizer) {
			return nil
		}
		r.events.Eventf(app, nil, corev1.EventTypeNormal, "Deleted", "Reconcile", "the WebApp is cleaned up")
		return r.Update(ctx, app)
	}
	if controllerutil.AddFinalizer(app, finalizer) {
		if err := r.Update(ctx, app); err != nil {
			return err
		}
	}
	reason, message, err := r.deploy(ctx, app)
	if isStale(err) {
		return err
	} else if err != nil {
		reason, message = "Failed", err.Error()
	}
	return errors.Join(err, r.setReady(ctx, app, reason, message))
}

func (r *reconciler) setReady(ctx context.Context, app *WebApp, reason, message string) error {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: reason, Message: message, ObservedGeneration: app.Generation}
	if reason == "Available" {
		ready.Status = metav1.ConditionTrue
	}
	if !meta.SetStatusCondition(&app.Status.Conditions, ready) {
		return nil
	}
	if err := r.Status().Update(ctx, app); err != nil {
		return err
	}
	severity := corev1.EventTypeWarning
	if reason == "Available" || reason == "RollingOut" {
		severity = corev1.EventTypeNormal
	}
	r.events.Eventf(app, nil, severity, reason, "Reconcile", "%s", message)
	return nil
}

// deploy gives the reason and the message of the Ready condition.
func (r *reconciler) deploy(ctx context.Context, app *WebApp) (reason, message string, err error) {
	version, err := r.secretVersion(ctx, app)
	if err != nil {
		return "", "", err
	}
	deployment, err := r.keepDeployment(ctx, app, version)
	if err != nil {
		return "", "", err
	}
	if err := r.keepService(ctx, app); err != nil {
		return "", "", err
	}
	status, wanted := deployment.Status, app.Spec.Replicas
	isRolledOut := status.ObservedGeneration == deployment.Generation &&
		status.Replicas == wanted && status.UpdatedReplicas == wanted && status.AvailableReplicas == wanted
	switch {
	case version == "missing":
		return "SecretMissing", "there is no Secret " + app.Spec.SecretName, nil
	case isRolledOut:
		return "Available", "all Pods run " + app.Spec.Image, nil
	default:
		return "RollingOut", "waiting for the Pods to run " + app.Spec.Image, nil
	}
}

func (r *reconciler) secretVersion(ctx context.Context, app *WebApp) (string, error) {
	if app.Spec.SecretName == "" {
		return "none", nil
	}
	secret := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
	err := r.Get(ctx, client.ObjectKey{Namespace: app.Namespace, Name: app.Spec.SecretName}, secret)
	if apierrors.IsNotFound(err) {
		return "missing", nil
	}
	return secret.ResourceVersion, err
}

func podLabels(app *WebApp) map[string]string {
	return map[string]string{"example.com/webapp": app.Name}
}

// keepDeployment leaves the server's defaults in place, so that an unchanged Deployment is not written.
func (r *reconciler) keepDeployment(ctx context.Context, app *WebApp, secretVersion string) (*appsv1.Deployment, error) {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, deployment, func() error {
		spec, pod := &deployment.Spec, &deployment.Spec.Template
		spec.Replicas, spec.Selector = new(app.Spec.Replicas), &metav1.LabelSelector{MatchLabels: podLabels(app)}
		pod.Labels = podLabels(app)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "example.com/secret-version", secretVersion)
		if len(pod.Spec.Containers) == 0 {
			pod.Spec.Containers = []corev1.Container{{Name: "app"}}
		}
		container := &pod.Spec.Containers[0]
		container.Image, container.EnvFrom = app.Spec.Image, nil
		if name := app.Spec.SecretName; name != "" {
			secret := &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}
			container.EnvFrom = []corev1.EnvFromSource{{SecretRef: secret}}
		}
		return ctrl.SetControllerReference(app, deployment, r.Scheme())
	})
	return deployment, err
}

func (r *reconciler) keepService(ctx context.Context, app *WebApp) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, service, func() error {
		service.Spec.Selector = podLabels(app)
		service.Spec.Ports = []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(80), Protocol: corev1.ProtocolTCP}}
		return ctrl.SetControllerReference(app, service, r.Scheme())
	})
	return err
}
