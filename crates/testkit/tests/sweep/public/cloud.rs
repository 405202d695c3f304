//! A cloud that outlives the operator. It chooses the ids, and a resource has one tag by which it can be found.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::objects::random_word;

#[derive(Clone, Default)]
pub(super) struct Cloud(Arc<Mutex<BTreeMap<String, String>>>);

impl Cloud {
    pub(super) async fn create(&self, tag: &str) -> String {
        let id = random_word();
        self.0.lock().insert(id.clone(), tag.into());
        // The resource exists before its caller knows of it.
        tokio::time::sleep(Duration::from_millis(200)).await;
        id
    }

    pub(super) fn find(&self, tag: &str) -> Option<String> {
        self.0.lock().iter().find(|(_, other)| *other == tag).map(|(id, _)| id.clone())
    }

    pub(super) async fn find_or_create(&self, tag: &str) -> String {
        match self.find(tag) {
            Some(id) => id,
            None => self.create(tag).await,
        }
    }

    pub(super) fn delete(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub(super) fn delete_tagged(&self, tag: &str) {
        self.0.lock().retain(|_, other| other != tag);
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn reset(&self) {
        self.0.lock().clear();
    }
}
