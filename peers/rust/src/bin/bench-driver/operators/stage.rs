//! A new server for an operator: the CRD, the example's own rights, an audit log, and a Secret for each WebApp to come.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::audit::Audit;
use super::objects::{self, NAMESPACES};
use crate::contender::program;
use crate::control_plane::{Assets, ControlPlane};
use crate::plan::Workload;

const MANIFEST: &str = include_str!("../../../../../../crates/informer/examples/webapp/manifest.yaml");
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

pub(super) struct Stage {
    pub(super) plane: ControlPlane,
    pub(super) audit: Audit,
    pub(super) apps: usize,
    /// That of the example's service account.
    pub(super) kubeconfig: PathBuf,
    _folder: TempDir,
}

impl Stage {
    pub(super) fn start(assets: &Assets, Workload { apps, seed, .. }: Workload) -> Result<Self> {
        let folder = TempDir::with_prefix("bench-")?;
        let (audit, flags) = Audit::new(folder.path(), "system:serviceaccount:default:webapp")?;
        let plane = ControlPlane::start(assets, &flags)?;
        let crd = serde_json::from_slice(&Command::new(program("webapp")?).arg("crd").output()?.stdout)?;
        plane.runtime.block_on(plane.server.install_crd(&crd))?;
        plane.send_all(Method::POST, rights()?)?;
        plane.send_all(Method::POST, (0..NAMESPACES).map(objects::namespace))?;
        plane.send_all(Method::POST, (0..apps).map(|number| objects::secret(number, seed)))?;
        plane.await_cache("/apis/example.com/v1/webapps", 0)?;

        let for_a_day = json!({"spec": {"expirationSeconds": 86_400}});
        let answer: Value = serde_json::from_str(&plane.text(
            Method::POST,
            &format!("{ACCOUNTS}/webapp/token"),
            &for_a_day,
        )?)?;
        let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(plane.server.kubeconfig())?)?;
        config["users"][0]["user"] = json!({"token": answer["status"]["token"]});
        let kubeconfig = folder.path().join("kubeconfig");
        fs::write(&kubeconfig, config.to_string())?;
        Ok(Self { plane, audit, apps, kubeconfig, _folder: folder })
    }

    /// So that the next process need not wait for that of one that was killed.
    pub(super) fn free_lease(&self) -> Result<()> {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
        self.plane.send_all(Method::DELETE, [(leases.into(), json!({}))])
    }
}

/// The example's, and the writes that controller-runtime makes in other ways. No right to read is added.
fn rights() -> Result<Vec<(String, Value)>> {
    let mut rights = Vec::new();
    for mut object in serde_saphyr::from_multiple::<Value>(MANIFEST)? {
        let path = match object["kind"].as_str().unwrap_or_default() {
            "ServiceAccount" => ACCOUNTS.to_owned(),
            kind @ ("ClusterRole" | "ClusterRoleBinding") => format!("{RBAC}/{}s", kind.to_lowercase()),
            kind @ ("Role" | "RoleBinding") => format!("{RBAC}/namespaces/default/{}s", kind.to_lowercase()),
            _ => continue,
        };
        if object["kind"] == "ClusterRole"
            && let Some(rules) = object["rules"].as_array_mut()
        {
            let updated = ["webapps", "webapps/status", "deployments", "services"];
            rules.push(json!({"apiGroups": ["*"], "resources": updated, "verbs": ["update"]}));
            rules.push(json!({"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}));
        }
        rights.push((path, object));
    }
    Ok(rights)
}
