//! kube-controller-manager and kube-scheduler, for the option that asks for them.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;

use super::process::Process;
use super::{programs, until_ready};
use crate::Error;
use crate::error::{IoContext, Result};

const MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";

pub(super) struct Controllers {
    manager: Mutex<Option<Process>>,
    scheduler: Mutex<Option<Process>>,
    manager_program: PathBuf,
    scheduler_program: PathBuf,
    folder: PathBuf,
}

impl Controllers {
    pub(super) fn find(api_server: &Path, folder: &Path) -> Result<Self> {
        Ok(Self {
            manager: Mutex::default(),
            scheduler: Mutex::default(),
            manager_program: programs::beside(api_server, MANAGER)?,
            scheduler_program: programs::beside(api_server, SCHEDULER)?,
            folder: folder.to_owned(),
        })
    }

    pub(super) fn stop(&self) {
        drop(self.manager.lock().take());
        drop(self.scheduler.lock().take());
    }

    /// Starts the programs anew, and waits until the garbage collector works.
    pub(super) async fn restart(&self, kubeconfig: &Path, client: Client) -> Result<()> {
        self.stop();
        let own_kubeconfig = self.folder.join("controllers.kubeconfig");
        std::fs::copy(kubeconfig, &own_kubeconfig).context("write the controllers' kubeconfig")?;
        let folder = self.folder.display();
        let mut flags = vec![
            format!("--kubeconfig={}", own_kubeconfig.display()),
            "--secure-port=0".into(),
            "--leader-elect=false".into(),
            "--kube-api-qps=500".into(),
            "--kube-api-burst=1000".into(),
        ];
        *self.scheduler.lock() =
            Some(Process::spawn(&self.scheduler_program, &flags, self.folder.join("scheduler.log"))?);
        flags.extend([
            format!("--service-account-private-key-file={folder}/certs/apiserver.key"),
            format!("--root-ca-file={folder}/certs/apiserver.crt"),
            // The manager creates this folder, by default under /usr.
            format!("--flex-volume-plugin-dir={folder}/volume-plugins"),
        ]);
        let log = self.folder.join("controllers.log");
        *self.manager.lock() = Some(Process::spawn(&self.manager_program, &flags, log)?);

        let maps = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        let bait = maps.create(&PostParams::default(), &bait()).await?.metadata.name.unwrap_or_default();
        until_ready(MANAGER, &self.manager, || async {
            match maps.get_opt(&bait).await? {
                Some(_) => Err(Error::Launch("it has collected no garbage".into())),
                None => Ok(()),
            }
        })
        .await?;
        let accounts = Api::<ServiceAccount>::namespaced(client, "default");
        until_ready(MANAGER, &self.manager, || async { Ok(accounts.get("default").await?) }).await?;
        if let Some(scheduler) = self.scheduler.lock().as_mut()
            && scheduler.has_exited()
        {
            return Err(scheduler.failure(&format!("{SCHEDULER} exited")));
        }
        Ok(())
    }
}

/// An object whose owner never was.
fn bait() -> ConfigMap {
    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name: "testkit-no-owner".into(),
        uid: "00000000-0000-4000-a000-000000000000".into(),
        ..OwnerReference::default()
    };
    let metadata = ObjectMeta {
        generate_name: Some("testkit-garbage-".into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, ..ConfigMap::default() }
}
