"""An operator for Sites on kopf, for `kubectl deltas sweep` to judge. See ../README.md."""

import argparse
import hashlib
import threading
import time

import kopf
from kubernetes import client, config
from urllib3.exceptions import HTTPError

SITES = ("example.com", "v1", "sites")
LABEL = "example.com/site"
APPLY = {"field_manager": "site-operator", "force": True, "_content_type": "application/apply-patch+yaml"}

# The handlers of a Site and of its children run side by side.
lock = threading.Lock()


@kopf.on.startup()
def configure(settings, **_):
    # The default also writes to the status, where the CRD has no field for it.
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()


@kopf.on.resume(*SITES, backoff=1)
@kopf.on.create(*SITES, backoff=1)
@kopf.on.update(*SITES, backoff=1)
def site_changed(namespace, name, memo, **_):
    reconcile(namespace, name, memo.planted_bug)


@kopf.on.event("v1", "configmaps", labels={LABEL: kopf.PRESENT})
@kopf.on.event("apps", "v1", "deployments", labels={LABEL: kopf.PRESENT})
def child_changed(namespace, labels, memo, logger, **_):
    # kopf does not retry a handler of events.
    while True:
        try:
            return reconcile(namespace, labels[LABEL], memo.planted_bug)
        except (client.ApiException, HTTPError) as error:
            logger.warning("Will try again: %s", error)
            time.sleep(1)


def reconcile(namespace, name, planted_bug):
    """Keeps a ConfigMap that is named after the Site's page, and a Deployment that mounts it."""
    core, apps, custom = client.CoreV1Api(), client.AppsV1Api(), client.CustomObjectsApi()
    address = ("example.com", "v1", namespace, "sites", name)
    with lock:
        try:
            site = custom.get_namespaced_custom_object(*address)
        except client.ApiException as error:
            if error.status == 404:
                return
            raise
        if "deletionTimestamp" in site["metadata"]:
            return

        page = f"{name}-{hashlib.sha256(site['spec']['page'].encode()).hexdigest()[:8]}"
        existing = core.list_namespaced_config_map(namespace, label_selector=f"{LABEL}={name}").items
        if planted_bug and any(old.metadata.name == page for old in existing):
            return  # Takes the first write for a sign that all were done.

        core.patch_namespaced_config_map(page, namespace, config_map(site, page), **APPLY)
        apps.patch_namespaced_deployment(name, namespace, deployment(site, page), **APPLY)
        for old in existing:
            owners = [owner.uid for owner in old.metadata.owner_references or []]
            if old.metadata.name != page and site["metadata"]["uid"] in owners:
                core.delete_namespaced_config_map(old.metadata.name, namespace)

        status = {"configMap": page, "observedGeneration": site["metadata"]["generation"]}
        if site.get("status") != status:
            patch = {"metadata": {"uid": site["metadata"]["uid"]}, "status": status}
            custom.patch_namespaced_custom_object_status(*address, patch)


def child(site, name, body):
    body["metadata"] = {"name": name, "labels": {LABEL: site["metadata"]["name"]}}
    kopf.append_owner_reference(body, owner=site)
    return body


def config_map(site, page):
    return child(site, page, {"apiVersion": "v1", "kind": "ConfigMap", "data": {"index.html": site["spec"]["page"]}})


def deployment(site, page):
    name = site["metadata"]["name"]
    mount = {"name": "page", "mountPath": "/usr/share/nginx/html"}
    pod = {
        "containers": [{"name": "server", "image": "nginx:1.27", "volumeMounts": [mount]}],
        "volumes": [{"name": "page", "configMap": {"name": page}}],
    }
    spec = {
        "replicas": site["spec"]["replicas"],
        "selector": {"matchLabels": {LABEL: name}},
        "template": {"metadata": {"labels": {LABEL: name}}, "spec": pod},
    }
    return child(site, name, {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planted-bug", action="store_true", help="do nothing once the page's ConfigMap exists")
    memo = kopf.Memo(planted_bug=parser.parse_args().planted_bug)
    config.load_kube_config()
    kopf.configure()
    kopf.run(clusterwide=True, standalone=True, memo=memo)
