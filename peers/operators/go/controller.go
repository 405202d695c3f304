package main

import (
	"context"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const siteLabel = "example.com/site"

// SiteReconciler keeps a ConfigMap that is named after a Site's page, and a Deployment that mounts it.
type SiteReconciler struct {
	client.Client
	PlantedBug bool
}

func (r *SiteReconciler) SetupWithManager(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&Site{}).
		Owns(&corev1.ConfigMap{}).
		Owns(&appsv1.Deployment{}).
		Complete(r)
}

func (r *SiteReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := &Site{}
	if err := r.Get(ctx, request.NamespacedName, site); err != nil || site.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	hash := sha256.Sum256([]byte(site.Spec.Page))
	page := fmt.Sprintf("%s-%x", site.Name, hash[:4])
	if err := r.keepPage(ctx, site, page); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.keepDeployment(ctx, site, page); err != nil {
		return ctrl.Result{}, err
	}

	old := site.Status.ConfigMap
	if status := (SiteStatus{ConfigMap: page, ObservedGeneration: site.Generation}); site.Status != status {
		site.Status = status
		if err := r.Status().Update(ctx, site); err != nil {
			return ctrl.Result{}, err
		}
	}
	if r.PlantedBug {
		// The status no longer has the old name, so there is no second try.
		if old == "" || old == page {
			return ctrl.Result{}, nil
		}
		return ctrl.Result{}, client.IgnoreNotFound(r.Delete(ctx, &corev1.ConfigMap{ObjectMeta: child(site, old)}))
	}
	return ctrl.Result{}, r.deleteOtherPages(ctx, site, page)
}

func child(site *Site, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: site.Namespace, Name: name}
}

func (r *SiteReconciler) keepPage(ctx context.Context, site *Site, name string) error {
	page := &corev1.ConfigMap{ObjectMeta: child(site, name)}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, page, func() error {
		metav1.SetMetaDataLabel(&page.ObjectMeta, siteLabel, site.Name)
		page.Data = map[string]string{"index.html": site.Spec.Page}
		return ctrl.SetControllerReference(site, page, r.Scheme())
	})
	return err
}

// keepDeployment sets fields one by one, so that the server's defaults stay and an unchanged Deployment is not written.
func (r *SiteReconciler) keepDeployment(ctx context.Context, site *Site, page string) error {
	deployment := &appsv1.Deployment{ObjectMeta: child(site, site.Name)}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, deployment, func() error {
		metav1.SetMetaDataLabel(&deployment.ObjectMeta, siteLabel, site.Name)
		metav1.SetMetaDataLabel(&deployment.Spec.Template.ObjectMeta, siteLabel, site.Name)
		deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{siteLabel: site.Name}}
		deployment.Spec.Replicas = new(site.Spec.Replicas)
		pod := &deployment.Spec.Template.Spec
		pod.Volumes = []corev1.Volume{{Name: "page", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: page},
				DefaultMode:          new(corev1.ConfigMapVolumeSourceDefaultMode),
			},
		}}}
		if len(pod.Containers) != 1 {
			pod.Containers = make([]corev1.Container, 1)
		}
		server := &pod.Containers[0]
		server.Name, server.Image = "server", "nginx:1.27"
		server.VolumeMounts = []corev1.VolumeMount{{Name: "page", MountPath: "/usr/share/nginx/html"}}
		return ctrl.SetControllerReference(site, deployment, r.Scheme())
	})
	return err
}

func (r *SiteReconciler) deleteOtherPages(ctx context.Context, site *Site, keep string) error {
	var pages corev1.ConfigMapList
	if err := r.List(ctx, &pages, client.InNamespace(site.Namespace), client.MatchingLabels{siteLabel: site.Name}); err != nil {
		return err
	}
	for _, page := range pages.Items {
		if page.Name != keep && metav1.IsControlledBy(&page, site) {
			if err := r.Delete(ctx, &page, client.Preconditions{UID: &page.UID}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
