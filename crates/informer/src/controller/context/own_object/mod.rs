//! The writes to a reconcile's own object that every operator needs: its finalizer and its conditions.
//!
//! Others write to the same lists, and the cache may be behind, or hold only a part of the object. So no list is ever
//! replaced on the cache's word:
//!
//! 1. The helper plans a JSON patch from what it knows of the object. The patch first tests all that the plan relies on.
//! 2. If the server refuses it, the object is read, and the helper plans again.
//! 3. If that gives the very patch that was refused, the refusal is the answer.
//!
//! No resourceVersion is sent, so an edit of any other field is no conflict. Only the read says that the object is gone:
//! a 404 may also mean that its version is not served, or that it has no such subresource.

mod conditions;
mod finalizer;

use kube::Resource;
use serde_json::Value;

pub use self::finalizer::Phase;
use super::Context;
use crate::controller::json_patch::{self, add, test};
use crate::error::{Error, ErrorKind};

/// How often a patch is sent while others keep changing what it tests.
const MOST_TRIES: usize = 8;

/// What came of an edit.
enum Edited {
    /// The object is deleted, and its name may be another's by now.
    Gone,
    /// The plan had no steps for this state.
    Unneeded(Value),
    Patched {
        before: Value,
        after: Value,
    },
}

impl<K: Resource> Context<K> {
    /// Patches the object, or one of its subresources, with the steps that `plan` gives for it. It begins with the
    /// `known` state, or else with a read.
    async fn edit(
        &self,
        subresource: &str,
        mut known: Option<Value>,
        plan: impl Fn(&Value) -> Vec<Value>,
    ) -> Result<Edited, kube::Error> {
        let (key, server) = (&self.call.key, self.call.services.primary.server());
        let mut refused: Option<(Vec<Value>, kube::Error)> = None;
        let mut tries: usize = 0;
        loop {
            if known.is_none() {
                known = self.read_from_server().await?;
            }
            let Some(before) = known.take() else { return Ok(Edited::Gone) };
            let mut steps = plan(&before);
            if steps.is_empty() {
                return Ok(Edited::Unneeded(before));
            }
            steps.insert(0, test("/metadata/uid", &before["metadata"]["uid"]));
            if let Some((_, refusal)) = refused.take().filter(|(earlier, _)| *earlier == steps) {
                return Err(refusal);
            }
            if tries == MOST_TRIES {
                let text = format!("others have changed the object before each of {tries} tries to patch it");
                return Err(kube::Error::Service(Error::new(ErrorKind::Busy, text).into()));
            }
            tries += 1;
            let error = match json_patch::send(self.call.sender(), server, key, subresource, &steps).await {
                Ok(after) => return Ok(Edited::Patched { before, after }),
                Err(error) => error,
            };
            match status_code(&error) {
                // A test that fails is a 422.
                Some(404 | 422) => refused = Some((steps, error)),
                Some(409) if tries < MOST_TRIES => {}
                _ => return Err(error),
            }
        }
    }

    /// The whole object as it is now, or `None` if it is gone.
    pub(super) async fn read_from_server(&self) -> Result<Option<Value>, kube::Error> {
        let server = self.call.services.primary.server();
        let found = server.whole(&self.call.key).await.map_err(|error| kube::Error::Service(error.into()))?;
        Ok(found.filter(|object| self.is_same_object(object)))
    }

    /// The whole object, as this reconcile's last write to it was answered.
    fn last_answer(&self) -> Option<Value> {
        let answer = self.call.writes.latest(&*self.call.services.primary, &self.call.key);
        answer.filter(|object| self.is_same_object(object))
    }

    /// False for a successor of the object that is being reconciled.
    fn is_same_object(&self, object: &Value) -> bool {
        let uid = self.object.as_ref().and_then(|ours| ours.meta().uid.as_deref());
        uid.is_none_or(|uid| object["metadata"]["uid"] == uid)
    }
}

fn invalid(text: String) -> kube::Error {
    kube::Error::Service(Error::new(ErrorKind::Invalid, text).into())
}

fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}
