//! A cluster is known by the uid of its namespace `kube-system`, and failing that by its address and authority.

use serde::{Deserialize, Serialize};

/// What tells one cluster from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId {
    /// That of the namespace `kube-system`, if the user may read it.
    pub uid: Option<String>,
    /// The server's URL.
    pub address: String,
    /// A hash of the certificate authority, or empty.
    pub authority: String,
}

impl ClusterId {
    /// Why a file from this cluster does not belong to the cluster `now`. `None` if it does.
    pub fn mismatch(&self, now: &Self) -> Option<String> {
        let why = match (&self.uid, &now.uid) {
            (Some(was), Some(is)) if was == is => return None,
            (Some(was), Some(is)) => format!("the uid of kube-system was {was} and is {is}"),
            _ if (&self.address, &self.authority) == (&now.address, &now.authority) => return None,
            _ => "the address or the certificate authority differs, \
                  and only the right to get the namespace kube-system could show that it is the same one"
                .to_owned(),
        };
        Some(format!("it is from another cluster, at {}: {why}", self.address))
    }
}
