//! The two versions of the custom resource.
//!
//! Every field is optional, because server-side apply has parts of objects converted. The webhook requires the size.

pub(crate) mod v1 {
    use kube::CustomResource;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    /// A piece of storage.
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Volume", namespaced)]
    pub(crate) struct VolumeSpec {
        /// Its size, which is at least 1.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) gigabytes: Option<i64>,
        /// Its class of storage. The default is `standard`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) class: Option<String>,
    }
}

pub(crate) mod v2 {
    use kube::CustomResource;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    /// A piece of storage.
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v2", kind = "Volume", namespaced)]
    pub(crate) struct VolumeSpec {
        /// Its size in whole gigabytes, such as `2Gi`. It is at least `1Gi`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) size: Option<String>,
        /// Its class of storage. The default is `standard`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) class: Option<String>,
    }
}
