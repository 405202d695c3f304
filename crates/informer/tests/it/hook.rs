//! A type whose `Deserialize` runs a test's own code, to count decodes, slow them down or fail them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de};
use serde_json::json;

type Check = Box<dyn Fn(&ObjectMeta) -> Result<(), &'static str> + Send + Sync>;

/// Tests share the process, so each object names its hook in a label.
static HOOKS: Mutex<Vec<Arc<Hook>>> = Mutex::new(Vec::new());

pub(crate) struct Hook {
    number: usize,
    check: Check,
    decodes: AtomicUsize,
}

impl Hook {
    pub(crate) fn new(
        check: impl Fn(&ObjectMeta) -> Result<(), &'static str> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let mut hooks = HOOKS.lock();
        let hook = Arc::new(Self { number: hooks.len(), check: Box::new(check), decodes: 0.into() });
        hooks.push(hook.clone());
        hook
    }

    /// While the flag is set, a version labelled `dated` does not decode.
    pub(crate) fn expiring() -> (Arc<Self>, Arc<AtomicBool>) {
        let expired = Arc::new(AtomicBool::new(false));
        let now = expired.clone();
        let hook =
            Self::new(move |meta| match now.load(SeqCst) && meta.labels.as_ref().unwrap()["v"] == "dated" {
                true => Err("its date has passed"),
                false => Ok(()),
            });
        (hook, expired)
    }

    /// A ConfigMap in `default` that runs this hook whenever it is decoded. `value` is the label `v`.
    pub(crate) fn map(&self, name: &str, value: &str) -> ConfigMap {
        let labels = json!({ "v": value, "hook": self.number.to_string() });
        let metadata = json!({ "namespace": "default", "name": name, "labels": labels });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    pub(crate) fn decodes(&self) -> usize {
        self.decodes.load(SeqCst)
    }
}

#[derive(Debug, kube::Resource)]
#[resource(inherit = ConfigMap)]
pub(crate) struct Hooked {
    metadata: ObjectMeta,
}

impl<'de> Deserialize<'de> for Hooked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Plain {
            metadata: ObjectMeta,
        }
        let Plain { metadata } = Plain::deserialize(deserializer)?;
        let number = metadata.labels.as_ref().and_then(|labels| labels.get("hook")?.parse::<usize>().ok());
        if let Some(hook) = number.map(|number| HOOKS.lock()[number].clone()) {
            hook.decodes.fetch_add(1, SeqCst);
            (hook.check)(&metadata).map_err(de::Error::custom)?;
        }
        Ok(Self { metadata })
    }
}
