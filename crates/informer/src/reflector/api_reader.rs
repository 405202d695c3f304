//! Asks the server what a cache cannot tell: whether a key that it lacks has no object or is only late, what an
//! object is like now with all its fields, and which resourceVersion is the present one.

use std::sync::{Arc, OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Resource;
use kube::client::Body;
use kube_informer_connect::Connection;
use kube_informer_model::FieldSelector;
use kube_informer_wire::{Decoder, DecoderOptions, Frame, Framer, ListMeta, Meta, Object};
use serde_json::Value;

use super::collection::Collection;
use super::error::RequestError;
use super::machine::Cause;
use super::report::error_for;
use super::request::Request;
use super::response::{Response, read_whole};
use super::throttle::Throttle;
use crate::coop::yield_if_due;
use crate::error::{Error, ErrorKind};
use crate::key::{Key, KeyRef};
use crate::scope::{WatchOptions, check_key, require};

/// What the server has under a key, within an informer's selectors and in any shard.
pub(crate) enum Answer {
    Nothing,
    /// An object, at this resourceVersion.
    Object(String),
    /// An object that belongs to another shard.
    OtherShard,
    /// No object of this type can have such a key, for this reason.
    Impossible(&'static str),
}

impl Answer {
    pub(crate) const OTHER_SHARD: &str = "it is in another shard";
    pub(crate) const NAMESPACED: &str = "the type is namespaced, so its keys are namespace/name";
    pub(crate) const CLUSTER_SCOPED: &str = "the type is cluster-scoped, so its keys are bare names";
}

/// Gives the collection in one namespace, or with `None` in all.
type CollectionIn = Box<dyn Fn(Option<&str>) -> Collection + Send + Sync>;

/// All that it takes to make a request for an informer's objects.
pub(crate) struct ApiReader {
    pub(crate) connection: Connection,
    pub(crate) options: WatchOptions,
    pub(crate) collection: CollectionIn,
    namespaced: OnceLock<bool>,
    throttle: Throttle,
}

impl ApiReader {
    pub(crate) fn new<K: Resource + 'static>(
        connection: Connection,
        dynamic_type: Arc<K::DynamicType>,
        options: WatchOptions,
    ) -> Self {
        let collection =
            Box::new(move |namespace: Option<&str>| Collection::of::<K>(&dynamic_type, namespace));
        Self { connection, options, collection, namespaced: OnceLock::new(), throttle: Throttle::default() }
    }

    /// Takes any object's key as proof of the type's scope, which saves asking for that.
    pub(crate) fn learn_scope(&self, any_key: impl FnOnce() -> Option<Key>) {
        if self.namespaced.get().is_none()
            && let Some(key) = any_key()
        {
            self.namespaced.get_or_init(|| key.namespace().is_some());
        }
    }

    pub(crate) fn known_scope(&self) -> Option<bool> {
        self.namespaced.get().copied()
    }

    pub(crate) async fn is_namespaced(&self) -> Result<bool, Error> {
        if let Some(known) = self.known_scope() {
            return Ok(known);
        }
        let collection = (self.collection)(None);
        let asked =
            Box::pin(self.throttle.send(&self.connection, || is_namespaced(&self.connection, &collection)))
                .await;
        let answer = asked.map_err(|error| error_for(&Cause { verb: "discover", error }, &collection))?;
        Ok(*self.namespaced.get_or_init(|| answer))
    }

    pub(crate) fn path_of(&self, key: &Key) -> String {
        (self.collection)(key.namespace()).path_of(key.name())
    }

    /// A consistent list by name, which needs no right that an informer lacks. A key that the field selector is known
    /// to leave out is `hidden`: that needs no list, and the rights may not reach that far.
    pub(crate) async fn about(&self, key: &Key, hidden: bool) -> Result<Answer, Error> {
        if let Err(why) = check_key(key) {
            return Ok(Answer::Impossible(why));
        }
        let collection = (self.collection)(key.namespace());
        self.send(&collection, || self.ask(&collection, key, hidden)).await
    }

    /// The object with all its fields, whatever the informer's type and selectors, or `None` if there is none. This too is a
    /// list by name.
    pub(crate) async fn whole(&self, key: &Key) -> Result<Option<Value>, Error> {
        let collection = (self.collection)(key.namespace()).whole_objects();
        let options = WatchOptions::default();
        let decode = |object: &Object<'_>| Decoder::new(DecoderOptions::default()).decode::<Value>(object);
        let reading = || async {
            let decoded = self.find(&collection, options.clone(), key, decode).await?;
            decoded.transpose().map_err(|error| RequestError::new(ErrorKind::Unreadable, error.to_string()))
        };
        self.send(&collection, reading).await
    }

    /// The server's present resourceVersion, from a list of one object. `None` if the answer is of no use for that.
    pub(crate) async fn present_version(&self, namespace: Option<&str>) -> Result<Option<String>, Error> {
        let collection = (self.collection)(namespace);
        let options = WatchOptions { gzip: false, ..self.options.clone() };
        let probing = || async {
            let mut objects: usize = 0;
            let request = collection.http(&Request::Probe, &options, false, false, None);
            // A server that ignores the limit would send everything.
            let page = self.read_list(request, |_| {
                objects += 1;
                objects <= 1
            });
            Ok(page
                .await?
                .map(|page| page.resource_version)
                .filter(|version| !matches!(&**version, "" | "0")))
        };
        self.send(&collection, probing).await
    }

    /// Boxed, since it is seldom needed and would make the future of every read large.
    async fn send<T, R>(&self, collection: &Collection, list: impl Fn() -> R) -> Result<T, Error>
    where
        R: Future<Output = Result<T, RequestError>>,
    {
        let answer = Box::pin(self.throttle.send(&self.connection, list)).await;
        answer.map_err(|error| error_for(&Cause { verb: "list", error }, collection))
    }

    async fn ask(&self, collection: &Collection, key: &Key, hidden: bool) -> Result<Answer, RequestError> {
        let namespaced = match (self.namespaced.get(), key.namespace()) {
            (Some(namespaced), _) => *namespaced,
            (None, None) => is_namespaced(&self.connection, collection).await?,
            (None, Some(_)) if hidden => is_namespaced(&self.connection, collection).await?,
            // A list in a namespace works only for a type that has namespaces.
            (None, Some(_)) => match self.list(collection, key).await {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    is_namespaced(&self.connection, collection).await.ok().filter(|is| !is).ok_or(error)?
                }
                outcome => return outcome,
            },
        };
        self.namespaced.get_or_init(|| namespaced);
        match self.misfit(key) {
            Some(why) => Ok(Answer::Impossible(why)),
            None if hidden => Ok(Answer::Nothing),
            None => self.list(collection, key).await,
        }
    }

    /// Why no object of the type can have this key, as far as its scope is known.
    pub(crate) fn misfit(&self, key: &Key) -> Option<&'static str> {
        match (self.namespaced.get()?, key.namespace()) {
            (true, None) => Some(Answer::NAMESPACED),
            (false, Some(_)) => Some(Answer::CLUSTER_SCOPED),
            _ => None,
        }
    }

    async fn list(&self, collection: &Collection, key: &Key) -> Result<Answer, RequestError> {
        let answer = |object: &Object<'_>| {
            let Meta { namespace, uid, resource_version, .. } = &object.meta;
            match self.options.shard.is_none_or(|shard| shard.holds(namespace, uid)) {
                true => Answer::Object(resource_version.to_string()),
                false => Answer::OtherShard,
            }
        };
        let options = WatchOptions { gzip: false, ..self.options.clone() };
        Ok(self.find(collection, options, key, answer).await?.unwrap_or(Answer::Nothing))
    }

    /// Lists one name, and gives what `look` makes of its object.
    async fn find<T>(
        &self,
        collection: &Collection,
        mut options: WatchOptions,
        key: &Key,
        look: impl Fn(&Object<'_>) -> T,
    ) -> Result<Option<T>, RequestError> {
        require(&mut options.fields, &format!("metadata.name={}", FieldSelector::escape(key.name())));
        let request =
            collection.http(&Request::List { limit: None, token: None }, &options, false, true, None);
        let mut found: Option<T> = None;
        let page = self.read_list(request, |object| {
            // An aggregated server may ignore the field selector.
            if KeyRef::new(Some(&object.meta.namespace), &object.meta.name).is(key) {
                found = Some(look(object));
            }
            true
        });
        if page.await?.is_some_and(|page| !page.continue_token.is_empty()) && found.is_none() {
            return Err(RequestError::protocol("a list without a limit is incomplete"));
        }
        Ok(found)
    }

    /// Gives each object to `goes_on`. If that says false, the rest is not read, and there is no page.
    async fn read_list(
        &self,
        request: Result<http::Request<Body>, http::Error>,
        mut goes_on: impl FnMut(&Object<'_>) -> bool,
    ) -> Result<Option<ListMeta>, RequestError> {
        let mut response = Response::to(&self.connection, request).await?;
        let mut framer = Framer::list(response.encoding, self.options.limits);
        while let Some(chunk) = response.chunk(&self.connection).await? {
            let mut bytes = &chunk[..];
            while let Some(frame) = framer.next(&mut bytes)? {
                match frame {
                    Frame::Object(_, object) if !goes_on(&object) => return Ok(None),
                    Frame::Error(status) => return Err(RequestError::from_status(&status)),
                    Frame::Object(..) | Frame::Bookmark { .. } => {}
                }
                yield_if_due().await;
            }
        }
        Ok(Some(framer.finish()?))
    }
}

/// From discovery, which every authenticated user may read.
pub(super) async fn is_namespaced(
    connection: &Connection,
    collection: &Collection,
) -> Result<bool, RequestError> {
    let request = http::Request::get(&collection.discovery_path).body(Body::empty());
    let bytes = read_whole(connection, request).await?;
    let types: APIResourceList = serde_json::from_slice(&bytes).map_err(RequestError::protocol)?;
    let ours = types.resources.iter().find(|resource| resource.name == collection.plural);
    ours.map(|resource| resource.namespaced)
        .ok_or_else(|| RequestError::new(ErrorKind::NotFound, "the server does not list this type"))
}
