//! The reads behind `Context::apply` and `Context::prune`.

use std::sync::Arc;

use kube::Resource;
use kube_informer_wire::{Encoding, Object};
use smallvec::SmallVec;

use super::applied::Applied;
use super::cache::decode;
use super::form::Arrival;
use super::handle::Informer;
use super::strict_reads::unreadable;
use crate::coop::yield_if_due;
use crate::error::{Error, ErrorKind};
use crate::health::Moment;
use crate::index::Index;
use crate::key::{AsKey, Key};
use crate::table::{Body, Head, Purpose};

/// One version of an object, which may be unreadable: an apply can still repair it, and a prune delete it.
pub(crate) struct Child<K> {
    pub(crate) key: Key,
    pub(super) body: Body<K>,
}

impl<K: Resource> Child<K> {
    pub(crate) fn head(&self) -> Head<'_> {
        self.body.head(K::meta)
    }

    pub(crate) fn applied(&self) -> Option<&Applied> {
        if let Body::Applied(applied) = &self.body { Some(&applied.1) } else { None }
    }
}

impl<K: Resource + Send + Sync + 'static> Informer<K> {
    pub(crate) fn object_of(&self, Child { key, body }: Child<K>, purpose: Purpose) -> Result<Arc<K>, Error> {
        decode(&key, body, purpose).map_err(|reason| unreadable(&self.scope().resource, &key, &reason))
    }

    /// It costs a request only while the store has never had an object.
    pub(crate) async fn is_namespaced(&self, since: Moment) -> Result<bool, Error> {
        if self.0.health.watch(None, |_| ()).is_none() {
            return Ok(true);
        }
        if self.0.server.known_scope().is_none() {
            self.caught_up(None, since).await?;
            self.check_served()?;
        }
        self.0.learn_scope();
        self.0.server.is_namespaced().await
    }

    /// The cached object. That there is none proves nothing.
    pub(crate) async fn child(&self, key: &Key, since: Moment) -> Result<Option<Child<K>>, Error> {
        self.caught_up(key.namespace(), since).await?;
        self.check_served()?;
        match self
            .0
            .store
            .read(|table| (table.body(key.key_ref()).cloned(), table.has_listed(key.namespace())))
        {
            (_, None) => Err(self.unwatched(key.namespace())),
            (body, _) => Ok(body.map(|body| Child { key: key.clone(), body })),
        }
    }

    fn check_served(&self) -> Result<(), Error> {
        let text =
            || format!("the server does not serve {} in {}", self.scope().resource, self.scope().api_version);
        if self.0.health.is_served() { Ok(()) } else { Err(Error::new(ErrorKind::NotFound, text())) }
    }

    /// The object in the answer to a write, as the store would have it.
    pub(crate) fn child_in_answer(&self, key: &Key, answer: &[u8]) -> Result<Child<K>, Error> {
        let (intake, resource) = (&self.0.intake, &self.scope().resource);
        let broken = |why: String| {
            Error::new(
                ErrorKind::Server,
                format!("the answer about {resource} {key} breaks the protocol: {why}"),
            )
        };
        let bytes = Object::parse(Encoding::Json, answer, self.0.server.options.limits)
            .map_err(|error| broken(error.to_string()))?;
        match intake
            .take(&bytes, Arrival::Answered)
            .map_err(|error| error.reason().unwrap_or_else(|_| "it is not JSON".into()))
        {
            Ok((body, _)) => Ok(Child { key: key.clone(), body }),
            Err(reason) => Err(unreadable(resource, key, &reason)),
        }
    }

    /// It is made at the first call, and then lives as long as the informer.
    pub(crate) async fn by_owner(
        &self,
        owner_of: fn(&Head<'_>) -> SmallVec<[String; 1]>,
    ) -> Index<K, String> {
        let (index, filling) = self.0.by_owner.get_or_init(|| {
            let (registration, filling) = self.0.store.begin_index(owner_of);
            (Index::of(registration), filling)
        });
        while !filling.is_complete() {
            match filling.step(&self.0.store) {
                true => yield_if_due().await,
                // Another thread is at the last piece.
                false => tokio::task::yield_now().await,
            }
        }
        index.clone().with_owner(Some(self.0.clone()))
    }
}
