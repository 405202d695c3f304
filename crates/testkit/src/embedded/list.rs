//! Lists, in pages that all show one revision.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    State, Store,
    failure::{Failure, Outcome},
    object::Form,
    resource::Resource,
    selector::Selection,
};
use crate::Request;

pub(super) fn list(state: &State, request: &Request, resource: &Resource, form: Form) -> Outcome<String> {
    let (store, selection) = (&state.store, Selection::of(request, resource, state.cuts_shards)?);
    let limit = number(request, "limit")?.filter(|&limit| limit > 0);
    let (revision, after) = position(store, request, limit.is_some())?;
    let mut objects =
        store.at(resource, revision, &after).map_err(|failure| match request.option("continue") {
            Some(_) => expired_token(),
            None => failure,
        })?;
    objects.retain(|object| selection.matches(object));

    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if resource.custom && form == Form::Whole {
        metadata["continue"] = "".into();
    }
    if let Some(selector) = request.option("shardSelector").filter(|_| state.cuts_shards)
        && !resource.custom
        && form == Form::Whole
    {
        metadata["shardInfo"] = json!({"selector": selector});
    }
    // The watch cache answers resourceVersion 0 in one piece, whatever the limit.
    let from_cache = request.option("resourceVersion") == Some("0") && request.option("continue").is_none();
    if let Some(limit) = limit.and_then(|limit| usize::try_from(limit).ok())
        && objects.len() > limit
        && !from_cache
    {
        if !selection.has_selector() {
            metadata["remainingItemCount"] = (objects.len() - limit).into();
        }
        objects.truncate(limit);
        metadata["continue"] =
            URL_SAFE_NO_PAD.encode(format!("{revision} {}", objects[limit - 1].key())).into();
    }
    Ok(envelope(
        resource,
        form,
        &metadata,
        objects.iter().map(|object| object.render_item(resource, form)).collect(),
    ))
}

pub(super) fn envelope(resource: &Resource, form: Form, metadata: &Value, items: Vec<String>) -> String {
    let items = if items.is_empty() && form == Form::Metadata {
        "null".into()
    } else {
        format!("[{}]", items.join(","))
    };
    let (kind, version) = match form {
        Form::Whole => (json!(format!("{}List", resource.kind)), json!(resource.api_version())),
        Form::Metadata => (json!("PartialObjectMetadataList"), json!("meta.k8s.io/v1")),
    };
    if resource.custom && form == Form::Whole {
        // Sorted keys, as from a real server: a client must not count on metadata coming first.
        format!(r#"{{"apiVersion":{version},"items":{items},"kind":{kind},"metadata":{metadata}}}"#)
    } else {
        format!(r#"{{"kind":{kind},"apiVersion":{version},"metadata":{metadata},"items":{items}}}"#)
    }
}

pub(super) fn expired_token() -> Failure {
    Failure::new(410, "the continue token is too old to give a consistent list; start a new list without it")
}

pub(super) fn number(request: &Request, name: &str) -> Outcome<Option<i64>> {
    let parse =
        |text: &str| text.parse().map_err(|_| Failure::new(400, format!("{name} is not a number: {text:?}")));
    request.option(name).map(parse).transpose()
}

/// The revision to list at, and the key to start after.
fn position(store: &Store, request: &Request, paged: bool) -> Outcome<(u64, String)> {
    let (version, token) = (request.option("resourceVersion"), request.option("continue"));
    let matching = request.option("resourceVersionMatch");
    let forbidden = |why| Err(Failure::invalid_option("resourceVersionMatch", why));
    match (matching, version) {
        (Some(_), None) => return forbidden("resourceVersionMatch needs a resourceVersion"),
        (Some(_), _) if token.is_some() => return forbidden("resourceVersionMatch cannot go with continue"),
        (Some("Exact"), Some("0")) => return forbidden("Exact cannot go with resourceVersion 0"),
        (None | Some("Exact" | "NotOlderThan"), _) => {}
        (Some(_), _) => return forbidden("it must be Exact or NotOlderThan"),
    }
    if request.flag("sendInitialEvents").is_some() {
        return Err(Failure::invalid_option("sendInitialEvents", "sendInitialEvents is forbidden for list"));
    }
    let (wanted, exact, after) = match (token, version) {
        (Some(token), None | Some("0")) => {
            let (revision, key) =
                read_token(token).ok_or_else(|| Failure::new(400, "continue key is not valid"))?;
            (revision, true, key)
        }
        (Some(_), Some(_)) => {
            return Err(Failure::new(400, "specifying resource version is not allowed when using continue"));
        }
        (None, None | Some("0")) => (0, false, String::new()),
        (None, Some(text)) => {
            let wanted =
                text.parse().map_err(|_| Failure::new(400, format!("invalid resource version: {text:?}")))?;
            (wanted, matching.map_or(paged, |matching| matching == "Exact"), String::new())
        }
    };
    if wanted > store.revision {
        return Err(Failure::too_large(wanted, store.revision));
    }
    Ok((if exact { wanted } else { store.revision }, after))
}

fn read_token(token: &str) -> Option<(u64, String)> {
    let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (revision, key) = text.split_once(' ')?;
    Some((revision.parse().ok()?, key.to_owned()))
}
