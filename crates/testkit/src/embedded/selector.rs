//! Which objects a list, a watch or a delete of a collection is about.

use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector, ShardRange};

use super::builtin;
use super::failure::{Failure, Outcome};
use super::object::Object;
use super::resource::Resource;
use crate::Request;

pub(super) struct Selection {
    namespace: Option<String>,
    labels: LabelSelector,
    /// Each term, with the path under which its field is stored.
    fields: Vec<(String, FieldTerm)>,
    /// An object must be in one of them, if there are any.
    shards: Vec<ShardRange>,
}

impl Selection {
    pub(super) fn of(request: &Request, resource: &Resource, cuts_shards: bool) -> Outcome<Self> {
        let shards =
            request.option("shardSelector").filter(|_| cuts_shards).map(ShardRange::parse).transpose();
        let shards = shards.map_err(|error| Failure::new(500, format!("invalid shard selector: {error}")))?;
        let labels = LabelSelector::parse(request.option("labelSelector").unwrap_or_default())
            .map_err(|error| Failure::new(400, format!("unable to parse requirement: {:?}", error.term())))?;
        let fields =
            FieldSelector::parse(request.option("fieldSelector").unwrap_or_default()).map_err(|error| {
                Failure::new(400, format!("invalid selector: can't understand {:?}", error.term()))
            })?;
        let fields = fields.terms().map(|term| Ok((stored_path(term.path(), resource)?, term.clone())));
        Ok(Self {
            namespace: request.namespace().map(String::from),
            labels,
            shards: shards.unwrap_or_default(),
            fields: fields.collect::<Outcome<_>>()?,
        })
    }

    pub(super) fn has_selector(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty() || !self.shards.is_empty()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        let field_holds = |(path, term): &(String, FieldTerm)| {
            term.matches(match path.as_str() {
                "metadata.name" => &object.name,
                "metadata.namespace" => &object.namespace,
                _ => object.fields.get(path).map_or(builtin::zero_of(path), String::as_str),
            })
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
            && self.labels.matches(|key| object.labels.get(key).map(String::as_str))
            && self.fields.iter().all(field_holds)
            && (self.shards.is_empty()
                || self.shards.iter().any(|it| it.matches(&object.namespace, &object.uid)))
    }
}

fn stored_path(path: &str, resource: &Resource) -> Outcome<String> {
    let is_selectable = match path {
        "metadata.name" => true,
        "metadata.namespace" => builtin::is_selectable_by_namespace(resource),
        _ => resource.selectable.iter().any(|known| known == path),
    };
    if !is_selectable {
        return Err(Failure::new(400, format!("field label not supported: {path}")));
    }
    Ok(resource.stored_path(path))
}
